//! Active messages: each runs a handler at its target.

use std::any::Any;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use crate::engine::Engine;
use crate::engine::completion::inbox::{Batch, Handler, Task};
use crate::header::{self, Packet};
use crate::{Endpoint, Error, Peer};

/// Handlers are numbered from zero to one below this.
pub const MAX_HANDLERS: usize = 1024;
/// The most arguments in an active message.
pub const MAX_ARGUMENTS: usize = 16;
/// The most payload bytes in an active message.
pub const MAX_ACTIVE_PAYLOAD: usize = 16_000;

#[inline]
pub(crate) fn check(handler: u16, arguments: usize, payload: usize) -> Result<(), Error> {
    Error::check("the handler's number", handler.into(), MAX_HANDLERS - 1)?;
    Error::check("the number of arguments", arguments, MAX_ARGUMENTS)?;
    Error::check("an active message's length", payload, MAX_ACTIVE_PAYLOAD)
}

thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

/// The arguments and the payload as one.
struct Joined<'a> {
    payload: &'a [u8],
    /// Both, if there are arguments. A handler that runs meanwhile gets scratch space of its own.
    both: Option<Vec<u8>>,
}

impl<'a> Joined<'a> {
    #[inline(always)]
    fn new(arguments: &[u64], payload: &'a [u8]) -> Self {
        let join = || {
            let mut both = SCRATCH.try_with(Cell::take).unwrap_or_default();
            both.clear();
            both.extend(arguments.iter().flat_map(|argument| argument.to_le_bytes()));
            both.extend_from_slice(payload);
            both
        };
        Self { payload, both: (!arguments.is_empty()).then(join) }
    }

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        self.both.as_deref().unwrap_or(self.payload)
    }
}

impl Drop for Joined<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(both) = self.both.take() {
            let _ = SCRATCH.try_with(|scratch| scratch.set(both));
        }
    }
}

/// What a handler is given.
#[derive(Debug)]
pub struct ActiveMessage<'a> {
    endpoint: &'a Endpoint,
    source: Peer,
    is_request: bool,
    arguments: &'a [u64],
    payload: &'a [u8],
}

impl<'a> ActiveMessage<'a> {
    /// The endpoint that it came to. A handler may call it.
    #[inline]
    pub fn endpoint(&self) -> &'a Endpoint {
        self.endpoint
    }

    /// Who sent it.
    #[inline]
    pub fn source(&self) -> Peer {
        self.source
    }

    /// Whether it is a request, which may be replied to, rather than a reply.
    #[inline]
    pub fn is_request(&self) -> bool {
        self.is_request
    }

    /// The arguments.
    #[inline]
    pub fn arguments(&self) -> &'a [u64] {
        self.arguments
    }

    /// The payload.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// Runs `handler` at the source of a request. It never waits, so it cannot deadlock. A reply
    /// may overtake what was sent to that peer before it.
    #[inline]
    pub fn reply(self, handler: u16, arguments: &[u64], payload: &[u8]) -> Result<(), Error> {
        if !self.is_request {
            return Err(Error::Invalid("a reply cannot be replied to"));
        }
        check(handler, arguments.len(), payload.len())?;
        let packet = Packet::new(header::REPLY, handler.into(), arguments.len() as u64);
        let joined = Joined::new(arguments, payload);
        // Only an error goes through memory, for the reason given at `Shared::enter`.
        let (source, bytes, mut error) = (self.source, joined.bytes().into(), None);
        self.endpoint.shared.with(
            #[inline(always)]
            |engine| {
                let Engine { port, parts, .. } = engine;
                if let Err(failure) = parts.transport.reply(port, source, packet, bytes) {
                    error = Some(failure);
                }
                engine.work_if_any();
            },
        );
        error.map_or(Ok(()), Err)
    }
}

impl Endpoint {
    /// Has `handler` run for each active message that names `number`, in place of any other.
    ///
    /// Handlers and callbacks run one at a time, in order, on the program's own threads, within
    /// the calls that poll or wait. So one must not wait for another, nor for a peer, which may be
    /// holding requests back until its own handlers have run: use
    /// [`submit_then`](Self::submit_then) rather than `read`, `write` or `send_active`. A handler
    /// that owns a clone of the endpoint keeps it open until [`close`](Self::close): use
    /// [`ActiveMessage::endpoint`] instead.
    pub fn set_handler(
        &self,
        number: u16,
        mut handler: impl FnMut(ActiveMessage<'_>) + Send + 'static,
    ) -> Result<(), Error> {
        check(number, 0, 0)?;
        let call = move |endpoint: &dyn Any, &(source, packet): &(Peer, Packet), bytes: &[u8]| {
            let (words, payload) = bytes.split_at(8 * packet.detail() as usize);
            let mut arguments = [0; MAX_ARGUMENTS];
            for (argument, word) in arguments.iter_mut().zip(words.as_chunks().0) {
                *argument = u64::from_le_bytes(*word);
            }
            let (endpoint, is_request) =
                (Self::from_any(endpoint), packet.kind() == header::REQUEST);
            let arguments = &arguments[..words.len() / 8];
            handler(ActiveMessage { endpoint, source, is_request, arguments, payload });
        };
        self.replace_handler(number, Some(Box::new(call)));
        Ok(())
    }

    /// Removes a handler, if there is one.
    pub fn remove_handler(&self, number: u16) {
        self.replace_handler(number, None);
    }

    fn replace_handler(&self, number: u16, handler: Option<Handler>) {
        self.shared.with(|engine| {
            self.shared.has_new_handlers.store(true, Relaxed);
            engine.done().inbox.register(number.into(), handler)
        });
    }

    /// Runs `handler` at `peer`, with copies of `arguments` and `payload`. It waits only if the
    /// bounce buffer is full, or to run handlers that have many messages waiting, such as replies.
    ///
    /// If the peer has no such handler, [`take_error`](Self::take_error) will say so. To hear of
    /// the outcome, use [`Op::active`](crate::Op::active).
    #[inline]
    pub fn send_active(
        &self,
        peer: Peer,
        handler: u16,
        arguments: &[u64],
        payload: &[u8],
    ) -> Result<(), Error> {
        self.request(peer, handler, arguments, payload, true)
    }

    /// Like [`send_active`](Self::send_active), but fails with [`Error::Busy`] rather than wait.
    #[inline]
    pub fn try_send_active(
        &self,
        peer: Peer,
        handler: u16,
        arguments: &[u64],
        payload: &[u8],
    ) -> Result<(), Error> {
        self.request(peer, handler, arguments, payload, false)
    }

    #[inline(always)]
    fn request(
        &self,
        peer: Peer,
        handler: u16,
        arguments: &[u64],
        payload: &[u8],
        may_wait: bool,
    ) -> Result<(), Error> {
        check(handler, arguments.len(), payload.len())?;
        let packet = Packet::new(header::REQUEST, handler.into(), arguments.len() as u64);
        self.inject_packet(peer, packet, Joined::new(arguments, payload).bytes(), may_wait)
    }

    /// Runs a batch of what is in the inbox, outside the lock.
    #[inline(never)]
    pub(crate) fn run_tasks(&self) {
        let batch = self.shared.with(|engine| {
            let batch = engine.done().inbox.begin_batch()?;
            self.shared.has_new_handlers.store(false, Relaxed);
            Some(batch)
        });
        let mut running = Running { endpoint: self, batch, unanswered: None };
        let Some(Batch { tasks, handlers }) = running.batch.as_deref_mut() else { return };
        while !self.shared.has_new_handlers.load(Relaxed) {
            match tasks.queue.pop_front() {
                None => break,
                Some(Task::Callback(finished)) => (finished.0)(self, finished.1),
                Some(Task::Message(header @ (source, packet), len)) => {
                    let bytes = &tasks.bytes[tasks.consumed..][..len];
                    tasks.consumed += len;
                    let handler =
                        handlers.get_mut(packet.subject() as usize).and_then(Option::as_mut);
                    if handler.is_none() || packet.operation().is_some() {
                        running.unanswered = Some((source, packet, handler.is_some()));
                    }
                    handler.into_iter().for_each(|handler| handler(self, &header, bytes));
                    if running.unanswered.is_some() {
                        self.answer_active(running.unanswered.take());
                    }
                }
            }
        }
    }

    /// The endpoint that the engine passes on to a handler or callback without knowing its type.
    #[inline]
    pub(crate) fn from_any(endpoint: &dyn Any) -> &Self {
        endpoint.downcast_ref().expect("tasks are run with their endpoint")
    }

    /// Tells the sender of an active message that it has been handled, or had no handler.
    #[cold]
    fn answer_active(&self, message: Option<(Peer, Packet, bool)>) {
        if let Some((source, packet, had_handler)) = message {
            let error = (!had_handler).then_some(Error::UnknownHandler(packet.subject() as u16));
            self.shared.clean_up(|engine| {
                engine.transport().answer(source, packet.ack(error), Vec::new());
                engine.work_if_any();
            });
        }
    }
}

/// Ends a batch when dropped, so that a handler that panics leaves the endpoint working.
struct Running<'a> {
    endpoint: &'a Endpoint,
    batch: Option<Box<Batch>>,
    /// The message being run if its sender waits for that, and whether it has a handler.
    unanswered: Option<(Peer, Packet, bool)>,
}

impl Drop for Running<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.unanswered.is_some() {
            self.endpoint.answer_active(self.unanswered.take());
        }
        if let Some(batch) = self.batch.take() {
            self.endpoint.shared.clean_up(|engine| {
                let replaced = engine.done().inbox.end_batch(batch);
                engine.done().events += 1;
                engine.transport().ease();
                engine.work_if_any();
                replaced
            });
        }
    }
}
