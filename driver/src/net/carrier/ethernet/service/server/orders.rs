//! What the service's two threads tell each other.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, mpsc};

use tagwire_os::{Channel, Event, Mapping, OsError};

use super::round::User;
use crate::Error;

/// What a client and the service share. The admitting thread makes it, and is the last to drop it.
#[derive(Clone, Debug)]
pub struct Shared {
    pub channel: Arc<Channel>,
    pub memory: Arc<Mapping>,
    pub doorbell: Arc<Event>,
    pub user: User,
}

/// To the forwarding thread. A client goes by its slot, which is not used again until it is
/// [`Closed`](Reply::Closed) or has failed to open.
#[derive(Debug)]
pub enum Order {
    /// Give it this port, and cut off any client that has it.
    Open { slot: usize, port: u16, shared: Shared },
    /// It has hung up.
    Close { slot: usize },
    /// These are the ports that wait for their owners.
    Keep(BTreeSet<u16>),
}

/// From the forwarding thread.
#[derive(Debug)]
pub enum Reply {
    Opened {
        slot: usize,
        outcome: Result<(), Error>,
    },
    Closed {
        slot: usize,
    },
    /// The service is over.
    Stop,
}

/// One thread's end of a two-way queue. It is readable while something may have come.
#[derive(Debug)]
pub struct Mailbox<Out, In> {
    to: (mpsc::Sender<Out>, Arc<Event>),
    from: (mpsc::Receiver<In>, Arc<Event>),
}

impl<Out, In> Mailbox<Out, In> {
    pub fn pair() -> Result<(Self, Mailbox<In, Out>), OsError> {
        let (there, back) = (Arc::new(Event::new()?), Arc::new(Event::new()?));
        let ((to_other, from_this), (to_this, from_other)) = (mpsc::channel(), mpsc::channel());
        let this = Self { to: (to_other, there.clone()), from: (from_other, back.clone()) };
        Ok((this, Mailbox { to: (to_this, back), from: (from_this, there) }))
    }

    pub fn send(&self, message: Out) {
        // It fails only once the service is ending.
        let _ = self.to.0.send(message);
        self.to.1.raise();
    }

    pub fn take(&self) -> Vec<In> {
        self.from.1.lower();
        self.from.0.try_iter().collect()
    }
}

impl<Out, In> AsFd for Mailbox<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.from.1.as_fd()
    }
}
