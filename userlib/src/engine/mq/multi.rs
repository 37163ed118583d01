//! Multi-receive: one buffer, carved into a receive for each message.

use super::{Mq, patterns};
use crate::Kind;
use crate::arena::Id;
use crate::engine::operation::{self, Operation, Stage, Target};
use crate::engine::transport::Transport;

impl Mq {
    pub fn receive_many(&mut self, transport: &mut Transport, id: Id) {
        // Counts as a child, so that the buffer is not released under this loop.
        transport.done.operations[id].options().multi.children += 1;
        while transport.done.operations[id].stage == Stage::Deferred {
            if let Some(place) = self.unexpected.find(transport.done.operations[id].pattern()) {
                let arrival = self.take_unexpected(transport, place);
                self.deliver(transport, id, arrival);
            } else if self.may_post(transport, id) {
                self.posted.push_staying(id.index(), patterns(&transport.done.operations));
            }
        }
        transport.done.end_child(id);
    }

    /// Makes a receive of the next `len` bytes, or of what is left.
    #[allow(unsafe_code)]
    pub(super) fn carve(&mut self, transport: &mut Transport, id: Id, len: usize) -> Id {
        let parent = &mut transport.done.operations[id];
        let (room, options) = (parent.len, parent.options());
        let (base, offset) = (options.offset, options.multi.used);
        let len = len.min(room - offset);
        options.multi.used += len;
        options.multi.children += 1;
        let is_full = room - options.multi.used < options.multi.minimum.max(1);
        // SAFETY: a multi-receive completes only after its children, each of which lets go of its
        // part as it completes, and only copies to and from it.
        let part = unsafe { operation::part(&parent.buffer, offset, len) };
        let Operation { is_quiet, group, context, queue, counter, stage, .. } = *parent;
        let mut child = Operation {
            target: Target::Detached,
            is_quiet,
            group,
            context,
            queue,
            counter,
            ..Operation::new(Kind::Receive, parent.peer, parent.packet, part)
        };
        let options = child.options();
        (options.parent, options.offset) = (Some(id), base.wrapping_add(offset));
        if is_full {
            parent.stage = Stage::Moving;
            if stage == Stage::Posted {
                self.unpost(transport, id);
            }
        }
        transport.done.operations.insert(child)
    }
}
