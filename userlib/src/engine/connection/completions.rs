//! The records in a completion queue of queue pairs, and whom to notify of them.

use super::Connections;
use super::channels::{Notice, Route, Subject};
use super::pair::{DATAGRAM, FLAGS, WRITTEN};
use crate::arena::Id;
use crate::arithmetic::Vector;
use crate::connection::work::{Done, Notify};
use crate::engine::operation::Operation;
use crate::{Buffer, Kind};

#[derive(Clone, Copy, Debug, Default)]
pub struct Notification {
    pub route: Option<Route>,
    pub armed: Option<Notify>,
}

impl Done {
    /// Empties the record of a queue pair's work.
    #[inline]
    pub(crate) fn from_record(record: &mut Operation) -> Self {
        let (error, (buffer, more)) = (record.error(), record.take_buffers());
        let plain = Self::from_plain_record(record);
        Self { error, source: plain.source.filter(|_| error.is_none()), buffer, more, ..plain }
    }

    /// The same, as if it had no options.
    #[inline(always)]
    pub(crate) fn from_plain_record(record: &mut Operation) -> Self {
        let tag = record.packet.subject();
        let is_write = tag & WRITTEN != 0;
        Self {
            kind: if is_write { Kind::RemoteWrite } else { record.kind },
            context: record.context,
            error: None,
            len: if is_write { (tag & !FLAGS) as usize } else { record.len },
            data: record.packet.data(),
            atomic: (record.kind == Kind::Atomic)
                .then(|| Some(Vector::from_word(record.packet.value())?.atomic.op))
                .flatten(),
            number: record.packet.channel().0,
            source: (tag & DATAGRAM != 0).then_some((record.peer.address, tag as u32)),
            buffer: Buffer(std::mem::take(&mut record.buffer)),
            more: Vec::new(),
        }
    }
}

impl Connections {
    pub fn notification(&mut self, queue: Id) -> &mut Notification {
        let index = queue.index() as usize;
        self.notifications.resize(self.notifications.len().max(index + 1), Notification::default());
        &mut self.notifications[index]
    }

    /// Call when a queue has been given a record.
    #[inline]
    pub(super) fn notify(&mut self, queue: Id, is_urgent: bool) {
        if let Some(state) = self.notifications.get_mut(queue.index() as usize)
            && state.armed.take_if(|armed| *armed == Notify::Any || is_urgent).is_some()
        {
            let route = state.route;
            self.publish(route, Subject::Queue(queue), Notice::Completions);
        }
    }
}
