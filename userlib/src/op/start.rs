//! Hands an operation to the engine.

use std::mem::ManuallyDrop;

use tagwire_os::{Entered, likely};

use super::Op;
use crate::arena::Id;
use crate::engine::Engine;
use crate::engine::operation::{Operation, Target};
use crate::error::READ_ONLY;
use crate::messages::Hold;
use crate::{Endpoint, Error, Kind, Outcome, Request, RequestId};

impl Op<'_> {
    #[inline(always)]
    fn is_foreign_to(&self, endpoint: &Endpoint) -> bool {
        self.has_two_owners || self.owner.is_some_and(|owner| !owner.is(endpoint))
    }

    /// With no target, the outcome goes to the operation's queue or callback.
    #[inline(always)]
    pub(crate) fn start(self, endpoint: &Endpoint, target: Option<Target>) -> Id {
        let is_foreign = self.is_foreign_to(endpoint);
        // With no destructor to run on unwinding, the fields can stay in registers.
        let (mut operation, claim) =
            (ManuallyDrop::new(self.operation), ManuallyDrop::new(self.claim));
        operation.target = target.unwrap_or(operation.target_if_submitted());
        let kind = operation.kind;
        if operation.may_be_plain()
            && !is_foreign
            && kind != Kind::Active
            && (!operation.is_inbound() || operation.buffer.is_writable())
            && let Some(mut entered) = endpoint.shared.enter()
            && likely(entered.get().has_room())
        {
            let (id, is_started) = entered.get().try_start(operation);
            return match kind {
                // Only posting a receive wakes nobody, so there is no need to `leave`.
                Kind::Receive if is_started => id,
                Kind::Receive => launch_receive(entered, endpoint, id),
                _ if is_started => {
                    endpoint.shared.leave(entered);
                    id
                }
                _ => launch(entered, endpoint, id),
            };
        }
        let operation = ManuallyDrop::into_inner(operation).rebuilt();
        start_request(operation, endpoint, ManuallyDrop::into_inner(claim), is_foreign)
    }
}

#[inline(never)]
fn launch(mut entered: Entered<'_, Engine>, endpoint: &Endpoint, id: Id) -> Id {
    entered.get().launch_new(id);
    endpoint.shared.leave(entered);
    id
}

#[inline(never)]
fn launch_receive(mut entered: Entered<'_, Engine>, endpoint: &Endpoint, id: Id) -> Id {
    entered.get().launch_receive(id);
    endpoint.shared.leave(entered);
    id
}

/// Starts any operation, or has it fail with what is wrong with it.
#[cold]
#[inline(never)]
fn start_request(
    mut operation: Operation,
    endpoint: &Endpoint,
    claim: Option<Hold<'_>>,
    is_foreign: bool,
) -> Id {
    let is_writable =
        operation.buffer.is_writable() && operation.segments().iter().all(|it| it.0.is_writable());
    let (handler, arguments) =
        (operation.packet.subject() as u16, operation.packet.detail() as usize);
    let refusal = match operation.kind {
        _ if is_foreign => Some(FOREIGN),
        _ if operation.is_inbound() && !is_writable => Some(READ_ONLY),
        Kind::Active => crate::active::check(handler, arguments, operation.len).err(),
        _ => None,
    };
    if let Some(error) = refusal {
        operation.options().error.get_or_insert(error);
    }
    if is_foreign {
        (operation.queue, operation.counter, operation.options().claim) = (None, None, None);
    } else {
        // From here on, the engine has it to discard.
        std::mem::forget(claim);
    }
    endpoint.shared.with(move |engine| engine.start(operation))
}

const FOREIGN: Error =
    Error::Invalid("the counter, queue or claimed message belongs to another endpoint");

impl Endpoint {
    /// Starts an operation whose outcome the request collects.
    #[inline(always)]
    pub fn post(&self, op: Op<'_>) -> Request<'_> {
        Request::new(self, op.start(self, Some(Target::Request)))
    }

    /// Starts an operation whose outcome goes to its [queue](Op::queue), if it has one. The id is
    /// only for [`cancel`](Self::cancel).
    #[inline(always)]
    pub fn submit(&self, op: Op<'_>) -> RequestId {
        RequestId(op.start(self, None))
    }

    /// Starts an operation whose outcome goes to `callback`. That runs as handlers do: on a thread
    /// that is making progress.
    pub fn submit_then(
        &self,
        mut op: Op<'_>,
        callback: impl FnOnce(&Self, Outcome) + Send + 'static,
    ) -> RequestId {
        op.operation.options().callback =
            Some(Box::new(move |endpoint, outcome| callback(Self::from_any(endpoint), outcome)));
        self.submit(op)
    }
}
