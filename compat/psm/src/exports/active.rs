//! Active messages.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use tagwire::{ActiveMessage, MAX_ARGUMENTS};
use tagwire_compat::{lock, memory};

use super::{call, required};
use crate::abi::{AmParameters, Code};
use crate::endpoint::Ep;
use crate::fault::{Fault, Outcome};
use crate::handle::{EpHandle, EpPointer};
use crate::library;
use crate::peers::Epaddr;

/// What a `psm2_am_token_t` points to, while its handler runs.
struct Token<'a> {
    source: &'a Epaddr,
    /// `None` once it has been replied to.
    message: Option<ActiveMessage<'a>>,
}

type PsmHandler =
    extern "C" fn(*mut Token, *const Epaddr, *mut u64, c_int, *const u8, u32) -> c_int;
type Psm2Handler = extern "C" fn(*mut Token, *mut u64, c_int, *const u8, u32) -> c_int;
type HandlerWithContext =
    extern "C" fn(*mut Token, *mut u64, c_int, *const u8, u32, *mut c_void) -> c_int;
type CompletionFn = extern "C" fn(*mut c_void);

#[derive(Clone, Copy)]
enum Handler {
    Psm(PsmHandler),
    Psm2(Psm2Handler),
    WithContext(HandlerWithContext, usize),
}

impl Handler {
    fn run(self, source: &Epaddr, message: ActiveMessage<'_>) {
        // A copy, because handlers reuse their arguments for the reply.
        let (mut arguments, count) = ([0; MAX_ARGUMENTS], message.arguments().len());
        arguments[..count].copy_from_slice(message.arguments());
        let (arguments, count) = (arguments.as_mut_ptr(), count as c_int);
        let (start, len) = (message.payload().as_ptr(), message.payload().len() as u32);
        let token = &mut Token { source, message: Some(message) };
        match self {
            Self::Psm(handler) => handler(token, source, arguments, count, start, len),
            Self::Psm2(handler) => handler(token, arguments, count, start, len),
            Self::WithContext(handler, context) => {
                let context = std::ptr::with_exposed_provenance_mut(context);
                handler(token, arguments, count, start, len, context)
            }
        };
    }
}

/// Gives the handlers the next free numbers: all of them, or none.
///
/// # Safety
/// `functions` and `numbers` must each be null or point to `count` elements, and not overlap.
unsafe fn register<F: Copy>(
    handle: EpHandle,
    (functions, count): (*const Option<F>, c_int),
    numbers: *mut c_int,
    wrap: impl Fn(usize, F) -> Handler,
) -> Outcome {
    let ep = library::endpoint(handle)?;
    // SAFETY: each is null or has `count` elements, and they do not overlap.
    let (functions, numbers) =
        unsafe { (memory::slice(functions, count), memory::slice_mut(numbers, count)) };
    let functions = required(functions, "handlers")?.iter().copied().collect::<Option<Vec<F>>>();
    let (functions, numbers) =
        (required(functions, "a handler")?, required(numbers, "handlers_idx")?);
    let (mut next, most) = (lock(&ep.active_handlers), ep.interface.active_limits().max_handlers);
    if usize::from(*next) + functions.len() > most as usize {
        return Err(Fault::new(Code::EP_NO_RESOURCES, format_args!("at most {most} handlers fit")));
    }
    for (index, function) in functions.into_iter().enumerate() {
        let (handler, peers) = (wrap(index, function), Arc::clone(&ep.peers));
        ep.endpoint
            .set_handler(*next, move |message| handler.run(peers.entry(message.source()), message))
            .map_err(|error| ep.fault(error))?;
        numbers[index] = (*next).into();
        *next += 1;
    }
    Ok(Code::OK)
}

/// A request's or a reply's handler, arguments and payload, checked against the limits.
///
/// # Safety
/// Each pointer must be null, or point to that many elements, which nothing changes during `'a`.
unsafe fn contents<'a>(
    ep: &Ep,
    handler: u32,
    (arguments, count): (*const u64, c_int),
    (start, len): (*const u8, usize),
) -> Outcome<(u16, &'a [u64], &'a [u8])> {
    let limits = ep.interface.active_limits();
    for (name, value, most) in [
        ("the handler's number", handler as usize, limits.max_handlers - 1),
        ("the number of arguments", count as usize, limits.max_nargs),
        ("an active message's length", len, limits.max_request_short),
    ] {
        if value > most as usize {
            return Err(Fault::parameter(format_args!("{name} is not within 0 to {most}")));
        }
    }
    // SAFETY: each is null or as long as is said, and stays unchanged during `'a`.
    let (arguments, payload) =
        unsafe { (memory::slice(arguments, count), memory::slice(start, len)) };
    Ok((handler as u16, required(arguments, "args")?, required(payload, "src")?))
}

/// Has `completion` called once the handler of the message that was just sent has returned.
#[inline]
fn complete_later(
    ep: &Ep,
    to: &Epaddr,
    completion: Option<CompletionFn>,
    context: *mut c_void,
) -> Outcome {
    if let Some(completion) = completion {
        let context = context.expose_provenance();
        ep.after_handlers(to.peer, move || {
            completion(std::ptr::with_exposed_provenance_mut(context));
        });
    }
    Ok(Code::OK)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn psm_am_register_handlers(
    ep: EpPointer,
    handlers: *const Option<PsmHandler>,
    count: c_int,
    numbers: *mut c_int,
) -> Code {
    let ep = ep.handle();
    // SAFETY: the handlers and the numbers are distinct arrays of `count` elements.
    call(ep, || unsafe { register(ep, (handlers, count), numbers, |_, it| Handler::Psm(it)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn psm2_am_register_handlers(
    ep: EpPointer,
    handlers: *const Option<Psm2Handler>,
    count: c_int,
    numbers: *mut c_int,
) -> Code {
    let ep = ep.handle();
    // SAFETY: the handlers and the numbers are distinct arrays of `count` elements.
    call(ep, || unsafe { register(ep, (handlers, count), numbers, |_, it| Handler::Psm2(it)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn psm2_am_register_handlers_2(
    ep: EpPointer,
    handlers: *const Option<HandlerWithContext>,
    count: c_int,
    contexts: *const *mut c_void,
    numbers: *mut c_int,
) -> Code {
    let ep = ep.handle();
    call(ep, || {
        // SAFETY: there is a context for each of the `count` handlers.
        let contexts = required(unsafe { memory::slice(contexts, count) }, "hctx")?;
        let wrap = |at: usize, it| Handler::WithContext(it, contexts[at].expose_provenance());
        // SAFETY: the handlers and the numbers are distinct arrays of `count` elements.
        unsafe { register(ep, (handlers, count), numbers, wrap) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn psm2_am_unregister_handlers(ep: EpPointer) {
    let handle = ep.handle();
    call(handle, || {
        let ep = library::endpoint(handle)?;
        let mut next = lock(&ep.active_handlers);
        (0..std::mem::take(&mut *next)).for_each(|number| ep.endpoint.remove_handler(number));
        Ok(Code::OK)
    });
}

#[unsafe(no_mangle)]
extern "C" fn psm2_am_get_source(
    token: Option<&Token>,
    source: Option<&mut *const Epaddr>,
) -> Code {
    call(EpHandle::NULL, || {
        *required(source, "epaddr_out")? = required(token, "the token")?.source;
        Ok(Code::OK)
    })
}

twins! {
    fn psm2_am_request_short / psm_am_request_short(
        to: Option<&Epaddr>, handler: u32, arguments: *const u64, count: c_int,
        start: *const u8, len: usize, _flags: c_int,
        completion: Option<CompletionFn>, context: *mut c_void,
    ) -> Code {
        call(to.map_or(EpHandle::NULL, |to| to.ep), || {
            let to = required(to, "epaddr")?;
            // SAFETY: no thread closes an endpoint while another moves messages on it.
            let ep = unsafe { to.ep.get() }?;
            // SAFETY: the program has `count` arguments and `len` bytes there, which are copied
            // before this returns.
            let (handler, arguments, payload) =
                unsafe { contents(ep, handler, (arguments, count), (start, len)) }?;
            let sent = ep.endpoint.send_active(to.peer, handler, arguments, payload);
            sent.map_err(|error| ep.fault(error))?;
            complete_later(ep, to, completion, context)
        })
    }

    fn psm2_am_reply_short / psm_am_reply_short(
        token: Option<&mut Token>, handler: u32, arguments: *const u64, count: c_int,
        start: *const u8, len: usize, _flags: c_int,
        completion: Option<CompletionFn>, context: *mut c_void,
    ) -> Code {
        call(token.as_ref().map_or(EpHandle::NULL, |token| token.source.ep), || {
            let token = required(token, "the token")?;
            // SAFETY: a token lasts only while its handler runs, within a call that keeps the
            // endpoint open.
            let ep = unsafe { token.source.ep.get() }?;
            // SAFETY: the program has `count` arguments and `len` bytes there, which are copied
            // before this returns.
            let (handler, arguments, payload) =
                unsafe { contents(ep, handler, (arguments, count), (start, len)) }?;
            let request = token.message.take().filter(ActiveMessage::is_request).ok_or_else(|| {
                Fault::new(Code::AM_INVALID_REPLY, "only a request has a reply, and only one")
            })?;
            request.reply(handler, arguments, payload).map_err(|error| ep.fault(error))?;
            complete_later(ep, token.source, completion, context)
        })
    }

    /// Fills in as much as the caller's version of the structure has.
    fn psm2_am_get_parameters / psm_am_get_parameters(
        ep: EpPointer, parameters: *mut u8, room: usize, filled: Option<&mut usize>,
    ) -> Code {
        let ep = ep.handle();
        call(ep, || {
            let limits = library::endpoint(ep)?.interface.active_limits();
            // SAFETY: the program's structure has `room` bytes.
            let parameters = required(unsafe { memory::slice_mut(parameters, room) }, "parameters")?;
            let len = room.min(size_of::<AmParameters>());
            parameters.fill(0);
            // SAFETY: `limits` is made of plain numbers, and both sides have `len` bytes.
            unsafe { parameters.as_mut_ptr().copy_from((&raw const limits).cast(), len) };
            *required(filled, "sizeof_parameters_out")? = len;
            Ok(Code::OK)
        })
    }
}
