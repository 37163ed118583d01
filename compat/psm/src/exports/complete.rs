//! Waiting for, testing and cancelling requests.

use tagwire::{Error, Record, RequestId};

use super::status::Form;
use super::{call, required};
use crate::abi::{Code, Status, Status2};
use crate::endpoint::Ep;
use crate::fault::{Fault, Outcome, code_of};
use crate::handle::{EpHandle, RequestHandle};
use crate::library;

/// Runs `body` on a request that is not null. For a null one, the call gives `if_null`.
#[inline(always)]
fn on_request(
    request: Option<&mut RequestHandle>,
    if_null: Code,
    body: impl FnOnce(&mut RequestHandle) -> Outcome,
) -> Code {
    let owner = request.as_deref().map_or(EpHandle::NULL, |request| request.owner());
    call(owner, || match required(request, "req")? {
        &mut RequestHandle::NULL => Ok(if_null),
        request => body(request),
    })
}

/// Ends a request that has succeeded.
///
/// # Safety
/// The request's endpoint must stay open until this returns.
#[inline(always)]
unsafe fn try_finish<S: Form>(
    request: &mut Option<&mut RequestHandle>,
    status: &mut Option<&mut S>,
) -> bool {
    // SAFETY: the caller promises this.
    let Some((request, (ep, id))) =
        request.as_deref_mut().and_then(|it| unsafe { it.find() }.map(|found| (it, found)))
    else {
        return false;
    };
    ep.endpoint.try_collect(
        id,
        #[inline(always)]
        |record| report_success(ep, record, request, status),
    )
}

#[inline(always)]
fn report_success<S: Form>(
    ep: &Ep,
    record: &Record<'_>,
    request: &mut RequestHandle,
    status: &mut Option<&mut S>,
) {
    *request = RequestHandle::NULL;
    if let Some(status) = status {
        describe(ep, *record, *status);
    }
}

/// Out of line, or every caller would save the registers that this needs.
#[inline(never)]
fn describe<S: Form>(ep: &Ep, record: Record<'_>, status: &mut S) {
    *status = S::of(ep, &record);
}

/// Ends a request with any outcome. The call succeeds, unless there is no status to carry an error
/// other than truncation.
fn finish<S: Form>(
    ep: &Ep,
    id: RequestId,
    request: &mut RequestHandle,
    status: Option<&mut S>,
) -> Option<Code> {
    let outcome = ep.endpoint.collect(id)?;
    *request = RequestHandle::NULL;
    let (done, error) = match &outcome {
        Ok(done) => (done, None),
        Err(failure) => (failure.completion(), Some(failure.error())),
    };
    let verdict = error.map_or(Code::OK, |error| tell_handler(ep, error));
    let Some(status) = status else { return Some(verdict) };
    *status = S::new(ep, &done.status, done.context, error.map_or(Code::OK, code_of));
    Some(Code::OK)
}

/// Truncation and cancellation are no business of the error handler.
pub fn tell_handler(ep: &Ep, error: Error) -> Code {
    match code_of(error) {
        Code::OK | Code::MQ_TRUNCATION => Code::OK,
        _ => library::report(ep.handle, ep.fault(error)),
    }
}

/// # Safety
/// As for [`try_finish`], here and in the functions below.
#[inline(always)]
unsafe fn wait<S: Form>(
    mut request: Option<&mut RequestHandle>,
    mut status: Option<&mut S>,
) -> Code {
    // SAFETY: the caller promises that the endpoint stays open.
    unsafe {
        if try_finish(&mut request, &mut status) { Code::OK } else { wait_in_full(request, status) }
    }
}

/// As a C function it cannot unwind, so a jump to it needs no stack frame.
#[inline(never)]
unsafe extern "C" fn wait_in_full<S: Form>(
    request: Option<&mut RequestHandle>,
    mut status: Option<&mut S>,
) -> Code {
    on_request(request, Code::OK, |request| {
        // SAFETY: the caller promises that the endpoint stays open.
        let (ep, id) = unsafe { request.get() }?;
        if ep.endpoint.wait_and_try_collect(
            id,
            #[inline(always)]
            |record| report_success(ep, record, request, &mut status),
        ) {
            return Ok(Code::OK);
        }
        finish(ep, id, request, status).ok_or_else(Fault::stale_request)
    })
}

#[inline(always)]
unsafe fn test<S: Form>(
    mut request: Option<&mut RequestHandle>,
    mut status: Option<&mut S>,
) -> Code {
    // SAFETY: the caller promises that the endpoint stays open.
    unsafe {
        if try_finish(&mut request, &mut status) { Code::OK } else { test_in_full(request, status) }
    }
}

#[inline(never)]
unsafe extern "C" fn test_in_full<S: Form>(
    request: Option<&mut RequestHandle>,
    status: Option<&mut S>,
) -> Code {
    on_request(request, Code::OK, |request| {
        // SAFETY: the caller promises that the endpoint stays open.
        let (ep, id) = unsafe { request.get() }?;
        Ok(finish(ep, id, request, status).unwrap_or(Code::MQ_NO_COMPLETIONS))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn psm2_mq_wait2(
    request: Option<&mut RequestHandle>,
    status: Option<&mut Status2>,
) -> Code {
    // SAFETY: no thread may close the request's endpoint during this call.
    unsafe { wait(request, status) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn psm2_mq_test2(
    request: Option<&mut RequestHandle>,
    status: Option<&mut Status2>,
) -> Code {
    // SAFETY: no thread may close the request's endpoint during this call.
    unsafe { test(request, status) }
}

twins! {
    fn psm2_mq_wait / psm_mq_wait(
        request: Option<&mut RequestHandle>, status: Option<&mut Status>,
    ) -> Code {
        // SAFETY: no thread may close the request's endpoint during this call.
        unsafe { wait(request, status) }
    }

    fn psm2_mq_test / psm_mq_test(
        request: Option<&mut RequestHandle>, status: Option<&mut Status>,
    ) -> Code {
        // SAFETY: no thread may close the request's endpoint during this call.
        unsafe { test(request, status) }
    }

    fn psm2_mq_cancel / psm_mq_cancel(request: Option<&mut RequestHandle>) -> Code {
        on_request(request, Code::MQ_NO_COMPLETIONS, |request| {
            // SAFETY: no thread may close the request's endpoint during this call.
            let (ep, id) = unsafe { request.get() }?;
            if request.is_send() {
                return Err(Fault::parameter("a send cannot be cancelled"));
            }
            Ok(if ep.endpoint.cancel(id) { Code::OK } else { Code::MQ_NO_COMPLETIONS })
        })
    }
}
