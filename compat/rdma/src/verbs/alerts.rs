//! Asynchronous events.

use std::ffi::{c_char, c_int};
use std::os::fd::AsRawFd;
use std::ptr::without_provenance;

use tagwire::Error;
use tagwire::connection::{Alert, EventKind};

use super::device::device_of;
use super::pair::PAIRS;
use super::shared::SHARED;
use crate::abi::verbs::*;
use crate::call::*;

/// Does something to the count of an event's object, if that is still there.
fn with_tally<R>(event: AsyncEvent, action: impl FnOnce(&Unacknowledged) -> R) -> Option<R> {
    match event.event_type {
        IBV_EVENT_SRQ_LIMIT_REACHED => {
            SHARED.get(without_provenance(event.element)).map(|it| action(&it.events))
        }
        _ => PAIRS.get(without_provenance(event.element)).map(|it| action(&it.events)),
    }
}

fn translate(event: tagwire::connection::Event) -> Option<AsyncEvent> {
    let EventKind::Alert(alert) = event.kind else { return None };
    let event_type = match alert {
        Alert::Refused(Error::Misaligned) => IBV_EVENT_QP_REQ_ERR,
        Alert::Refused(_) => IBV_EVENT_QP_ACCESS_ERR,
        Alert::Drained => IBV_EVENT_QP_LAST_WQE_REACHED,
        Alert::FewReceives => IBV_EVENT_SRQ_LIMIT_REACHED,
        _ => return None,
    };
    let event = AsyncEvent { element: event.context as usize, event_type };
    with_tally(event, Unacknowledged::add)?.then_some(event)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ibv_get_async_event(
    context: *mut Context,
    out: *mut AsyncEvent,
) -> c_int {
    blocking(|| {
        let channel = &device_of(context)?.async_events;
        require(!out.is_null())?;
        while let Step::Done(event) = next_event(channel)? {
            if let Some(event) = translate(event) {
                // SAFETY: the caller gives a place for it.
                unsafe { out.write(event) };
                return Ok(Step::Done(()));
            }
        }
        Ok(Step::Sleep(channel.as_raw_fd()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_async_event(event: Option<&AsyncEvent>) {
    event.and_then(|&event| with_tally(event, |tally| tally.acknowledge(1)));
}

#[unsafe(no_mangle)]
extern "C" fn ibv_event_type_str(kind: u32) -> *const c_char {
    match kind {
        IBV_EVENT_QP_REQ_ERR => c"invalid request on a queue pair",
        IBV_EVENT_QP_ACCESS_ERR => c"access violation on a queue pair",
        IBV_EVENT_SRQ_LIMIT_REACHED => c"SRQ limit reached",
        IBV_EVENT_QP_LAST_WQE_REACHED => c"last WQE reached",
        _ => c"unknown",
    }
    .as_ptr()
}
