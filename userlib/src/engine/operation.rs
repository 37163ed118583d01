//! An operation: a request while it is under way, and its completion record once it is done.

use std::any::Any;
use std::num::NonZeroU8;

use tagwire_driver::context::Ticket;
use tagwire_driver::{Loan, OsError};

use crate::arena::Id;
use crate::arithmetic::Vector;
use crate::header::{Channel, Packet};
use crate::matching::Pattern;
use crate::{Buffer, Completion, Error, Failure, Kind, Outcome, Peer, Plain, Status, Tag};

/// It is given the endpoint, of which the engine knows nothing.
pub type Callback = Box<dyn FnOnce(&dyn Any, Outcome) + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Not started; perhaps waiting for a counter.
    Deferred,
    /// A receive in the posted queue.
    Posted,
    /// In its peer's backlog.
    Queued,
    /// Sent, and waiting for the peer's answer.
    Sent,
    /// Waiting for a free entry in the device's table of expected receives.
    Expecting,
    /// Its bytes are on their way.
    Moving,
    /// Finished, and waiting to be collected.
    Done,
}

/// Where the completion record goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// To a [`Request`](crate::Request), which collects it.
    Request,
    /// To a blocking call. Its buffer is borrowed, so no id may lead anyone else to it.
    Caller,
    /// To the operation's queue.
    Queue,
    /// To its callback if it has one. Otherwise only a failure is told.
    Detached,
    /// Nowhere: the send was reported complete when its bytes were copied to the bounce buffer.
    Bounced,
    /// To whichever receive matches the message that this one holds for the unexpected queue.
    Held,
    /// To the queue pair that stands in the place of its queue, and that passes it on in its turn.
    Pair,
}

/// What few operations need.
#[derive(Default)]
pub struct Options {
    pub error: Option<Error>,
    /// With an error, the length of the message.
    pub message_len: usize,
    pub callback: Option<Callback>,
    /// The counter and threshold that it starts at.
    pub trigger: Option<(Id, u64)>,
    pub second_counter: Option<Id>,
    /// The caller's buffers, for which the operation's own is a contiguous stand-in.
    pub segments: Vec<Buffer>,
    /// The stand-in has the whole of a message that is too long for them.
    pub has_whole: bool,
    pub allocator: Option<Allocator>,
    /// An active message's, or an atomic's [operands](Operation::operands).
    pub arguments: Vec<u64>,
    /// A write's, for its report at the target.
    pub label: u32,
    /// The claimed message that a receive is for.
    pub claim: Option<Id>,
    /// A long read's rendezvous key, once it has one.
    pub ticket: Option<Ticket>,
    /// Where its bytes lie in a multi-receive or region; for a multi-receive, where its first does.
    pub offset: usize,
    pub multi: Multi,
    /// The multi-receive whose buffer this one is a part of.
    pub parent: Option<Id>,
    /// Joins a [held](Target::Held) receive and the one that waits for its bytes, both ways.
    pub relay: Option<Id>,
    /// The program takes it for done, so it must leave before the endpoint or the process ends.
    pub is_injected: bool,
    /// A queue pair's message has left without its bytes.
    pub is_announced: bool,
    /// Not even its failure is reported.
    pub is_forsaken: bool,
}

/// Makes a receive's buffer once its message has matched.
#[derive(Clone, Copy, Debug)]
pub struct Allocator {
    /// Gives at least so many bytes.
    allocate: fn(usize) -> Option<Loan>,
    limit: usize,
}

impl Allocator {
    /// For a `Vec<T>` of up to `limit` bytes.
    pub fn of<T: Plain>(limit: usize) -> Self {
        Self { allocate: |len| Loan::zeroed::<T>(len.div_ceil(size_of::<T>())), limit }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Multi {
    /// The least room with which it stays posted.
    pub minimum: usize,
    pub used: usize,
    /// Its unfinished messages.
    pub children: usize,
}

/// In this order, so that the small fields are written as one word, and the zeros together.
#[repr(C)]
pub struct Operation {
    pub stage: Stage,
    pub target: Target,
    /// It is known to have no options or counter, and a request or queue for its target.
    pub is_plain: bool,
    pub kind: Kind,
    /// Its queue hears only of failure.
    pub is_quiet: bool,
    /// It is not complete until the peer has answered.
    pub awaits_ack: bool,
    /// The device has a part of its buffer.
    pub is_lent: bool,
    pub group: Option<NonZeroU8>,
    pub peer: Peer,
    /// What to send. A receive has what it [wants](Packet::wanted), and then what came.
    pub packet: Packet,
    /// How much of the buffer is in play; in the end, how much was moved.
    pub len: usize,
    pub buffer: Loan,
    pub context: u64,
    pub queue: Option<Id>,
    pub counter: Option<Id>,
    pub options: Option<Box<Options>>,
    /// Counts of events: when a receive's message came, or zero, and when the operation finished.
    pub arrived_at: u64,
    pub finished_at: u64,
}

impl Default for Operation {
    #[inline]
    fn default() -> Self {
        Self::new(Kind::Fence, Peer::ANY, Packet::default(), Loan::default())
    }
}

impl Operation {
    #[inline(always)]
    pub fn new(kind: Kind, peer: Peer, packet: Packet, buffer: Loan) -> Self {
        Self {
            stage: Stage::Deferred,
            target: Target::Detached,
            kind,
            is_quiet: false,
            awaits_ack: false,
            is_lent: false,
            is_plain: false,
            group: None,
            peer,
            packet,
            len: buffer.len(),
            buffer,
            context: 0,
            queue: None,
            counter: None,
            options: None,
            arrived_at: 0,
            finished_at: 0,
        }
    }

    /// The same operation, copied field by field. Passing the original to a call would keep it in
    /// memory even on the paths that make no such call.
    #[inline(always)]
    pub fn rebuilt(self) -> Self {
        let Packet([a, b, c, d]) = self.packet;
        Self { packet: Packet([a, b, c, d]), ..self }
    }

    /// Takes the box by value, so that the rest of an operation can stay in registers.
    #[inline(always)]
    pub fn options(&mut self) -> &mut Options {
        #[inline(never)]
        fn or_new(options: Option<Box<Options>>) -> Box<Options> {
            options.unwrap_or_default()
        }
        self.is_plain = false;
        let options = or_new(self.options.take());
        self.options.insert(options)
    }

    /// Gives an atomic its description, and a copy of its operands. One word of them takes no
    /// options: it lies where the packet will have the operation's id.
    #[inline]
    pub fn set_atomic(&mut self, vector: Vector, operands: &[u8]) {
        self.packet = self.packet.with_value(vector.to_word());
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        match <[u8; 8]>::try_from(operands) {
            Ok(bytes) => self.packet.0[3] = u64::from_le_bytes(bytes),
            Err(_) if operands.len() < 8 => self.packet.0[3] = word(operands),
            Err(_) => self.options().arguments = operands.chunks(8).map(word).collect(),
        }
    }

    /// An atomic's operands, in at least one word.
    #[inline]
    pub fn operands(&self) -> &[u64] {
        let many = self.options.as_ref().filter(|it| !it.arguments.is_empty());
        many.map_or(&self.packet.0[3..], |it| &it.arguments)
    }

    #[inline]
    pub fn error(&self) -> Option<Error> {
        self.options.as_ref()?.error
    }

    pub fn is_injected(&self) -> bool {
        self.options.as_ref().is_some_and(|options| options.is_injected)
    }

    #[inline]
    pub fn is_announced(&self) -> bool {
        self.options.as_ref().is_some_and(|options| options.is_announced)
    }

    /// Whether it has no options or counter, and somebody is to read its record.
    #[inline(always)]
    pub fn may_be_plain(&self) -> bool {
        self.options.is_none() && self.counter.is_none() && self.target != Target::Detached
    }

    /// Counts its end among the `events`.
    #[inline(always)]
    pub fn set_done(&mut self, events: &mut u64) {
        *events += 1;
        (self.stage, self.finished_at) = (Stage::Done, *events);
    }

    /// The target of an operation that nobody waits for by id.
    #[inline(always)]
    pub fn target_if_submitted(&self) -> Target {
        let has_callback = self.options.as_ref().is_some_and(|it| it.callback.is_some());
        match self.queue {
            Some(_) if !self.is_quiet && !has_callback => Target::Queue,
            _ => Target::Detached,
        }
    }

    /// The messages that a receive accepts, until one has matched it.
    #[inline]
    pub fn pattern(&self) -> Pattern {
        Pattern::new(self.packet.0, self.peer.address.id())
    }

    /// Whether it is a read, a write or an atomic of a peer's memory.
    #[inline(always)]
    pub fn is_access(&self) -> bool {
        matches!(self.kind, Kind::Read | Kind::Write | Kind::Atomic)
    }

    /// Whether bytes go into its buffer.
    #[inline(always)]
    pub fn is_inbound(&self) -> bool {
        matches!(
            self.kind,
            Kind::Receive | Kind::MultiReceive | Kind::Read | Kind::Atomic | Kind::RemoteWrite
        )
    }

    #[inline(always)]
    pub fn segments(&self) -> &[Buffer] {
        self.options.as_ref().map_or(&[], |options| &options.segments)
    }

    /// Whether freeing its slot has to free more.
    #[inline(always)]
    pub fn needs_emptying(&self) -> bool {
        self.options.is_some() || self.buffer.is_owned()
    }

    /// Whether all of the caller's memory lives as long as the operation does.
    pub fn owns_its_memory(&self) -> bool {
        let is_own = |buffer: &Loan| buffer.is_owned() || buffer.is_empty();
        is_own(&self.buffer) && self.segments().iter().all(|segment| is_own(&segment.0))
    }

    #[inline]
    pub fn message_len(&self) -> usize {
        self.options.as_ref().filter(|it| it.error.is_some()).map_or(self.len, |it| it.message_len)
    }

    #[inline]
    pub fn offset(&self) -> usize {
        self.options.as_ref().filter(|_| self.kind != Kind::MultiReceive).map_or(0, |it| it.offset)
    }

    #[inline]
    fn is_message(&self) -> bool {
        matches!(self.kind, Kind::Send | Kind::Receive | Kind::MultiReceive | Kind::Probe)
    }

    #[inline]
    pub fn status(&self) -> Status {
        Status { message_len: self.message_len(), ..self.plain_status() }
    }

    #[inline(always)]
    fn plain_status(&self) -> Status {
        let has_tag = self.is_message() || self.kind == Kind::RemoteWrite;
        Status {
            peer: self.peer,
            tag: if has_tag { self.packet.tag() } else { Tag::default() },
            len: self.len,
            message_len: self.len,
            data: self.packet.data(),
        }
    }

    /// Takes the caller's buffers: the first, and those that followed it.
    #[inline]
    pub fn take_buffers(&mut self) -> (Buffer, Vec<Buffer>) {
        match self.options.as_mut().filter(|options| !options.segments.is_empty()) {
            Some(options) => (options.segments.remove(0), std::mem::take(&mut options.segments)),
            None => (Buffer(std::mem::take(&mut self.buffer)), Vec::new()),
        }
    }

    /// Empties a finished operation into its completion, as if it had no options.
    #[inline(always)]
    pub fn plain_completion(&mut self) -> Completion {
        Completion {
            kind: self.kind,
            status: self.plain_status(),
            context: self.context,
            offset: 0,
            untagged: self.is_message() && self.packet.channel() != Channel::TAGGED,
            buffer: Buffer(std::mem::take(&mut self.buffer)),
            more: Vec::new(),
        }
    }

    /// Empties any finished operation into its outcome.
    #[inline]
    pub fn outcome(&mut self) -> Outcome {
        let (buffer, more) = self.take_buffers();
        let (status, offset) = (self.status(), self.offset());
        let completion = Completion { status, offset, buffer, more, ..self.plain_completion() };
        match self.error() {
            None => Ok(completion),
            Some(error) => Err(Failure::new(error, completion)),
        }
    }

    /// Notes the error that it will end with, having moved nothing.
    #[cold]
    pub fn set_error(&mut self, error: Error) {
        let is_unmatched = self.kind == Kind::Receive && self.arrived_at == 0;
        let message_len = if is_unmatched { 0 } else { self.message_len() };
        let options = self.options();
        (options.error, options.message_len) = (Some(error), message_len);
        self.len = 0;
    }

    /// Gives a receive the header of its message, and leaves in `len` how many bytes to place.
    ///
    /// A request that could yet be dropped gets a message of up to `spare` bytes whole even if its
    /// buffer is too short, so that the next receive would lose nothing.
    pub fn set_matched(&mut self, peer: Peer, packet: Packet, message_len: usize, spare: usize) {
        (self.stage, self.peer, self.packet) = (Stage::Moving, peer, packet);
        if let Some(Allocator { allocate, limit }) =
            self.options.as_ref().and_then(|it| it.allocator)
            && let Some(buffer) = allocate(message_len.min(limit))
        {
            (self.buffer, self.len) = (buffer, message_len.min(limit));
        }
        let len = self.len;
        self.len = len.min(message_len);
        // An unfit receive keeps its own error.
        if len >= message_len || self.error().is_some() {
            return;
        }
        let may_be_dropped = self.target == Target::Request && self.owns_its_memory();
        let options = self.options();
        (options.error, options.message_len) =
            (Some(Error::Truncated { len, message_len }), message_len);
        if let Some(whole) =
            (may_be_dropped && message_len <= spare).then(|| zeros(message_len).ok()).flatten()
        {
            let own = Buffer(std::mem::replace(&mut self.buffer, whole.into()));
            if self.segments().is_empty() {
                self.options().segments.push(own);
            }
            (self.len, self.options().has_whole) = (message_len, true);
        }
    }

    /// Makes one contiguous buffer stand in for a vectored operation's.
    #[inline]
    pub fn join_segments(&mut self) -> Result<(), Error> {
        if self.segments().is_empty() {
            return Ok(());
        }
        let mut joined = zeros(self.segments().iter().map(|segment| segment.0.len()).sum())?;
        if !self.is_inbound() {
            self.segments()
                .iter()
                .fold(0, |at, segment| at + segment.0.view().copy_to(&mut joined[at..]));
        }
        self.buffer = joined.into();
        Ok(())
    }

    /// Copies what came to a stand-in on to the caller's buffers.
    pub fn scatter(&mut self) {
        let is_inbound = self.is_inbound();
        let Some(options) = self.options.as_mut().filter(|_| is_inbound) else { return };
        if let Some(Error::Truncated { len, .. }) = options.error {
            self.len = self.len.min(len);
        }
        let mut rest = self.buffer.view().take(self.len);
        for segment in &mut options.segments {
            let copied = segment.0.region().fill(rest);
            rest = rest.get(copied, rest.len() - copied).unwrap_or(rest);
        }
    }
}

fn zeros(len: usize) -> Result<Vec<u8>, OsError> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).map_err(|_| OsError::out_of_memory("join a vector of buffers"))?;
    bytes.resize(len, 0);
    Ok(bytes)
}

/// `len` bytes of `buffer` from `offset`, to lend on.
///
/// # Safety
/// The part must not be used once `buffer` has been dropped or given back to the program, and no
/// Rust reference to its bytes may be made.
#[allow(unsafe_code)]
pub(super) unsafe fn part(buffer: &Loan, offset: usize, len: usize) -> Loan {
    let start = buffer.view().get(offset, len).expect("the part lies within").as_ptr();
    // SAFETY: the range lies within the buffer, which by the caller's promise outlasts its use.
    unsafe {
        if buffer.is_writable() {
            Loan::writable(start.cast_mut(), len)
        } else {
            Loan::readable(start, len)
        }
    }
}
