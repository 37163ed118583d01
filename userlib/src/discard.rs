//! Throwing away messages that nobody waits for any more.

use std::fmt;
use std::sync::Arc;

use crate::shared::Shared;
use crate::{Endpoint, Match};

/// While this lives, certain messages are dropped rather than kept. See [`Endpoint::discard`].
#[must_use = "discarding ends when this is dropped"]
pub struct Discarding {
    shared: Arc<Shared>,
    rule: usize,
}

impl Endpoint {
    /// Drops the messages that `unwanted` accepts and that no receive is posted for: those that wait
    /// now, and those that come until the result is dropped. They take no memory, the bytes of a
    /// rendezvous never travel, and their senders see them as received.
    ///
    /// This is for the late replies to calls that have timed out. Discard the tags of all replies
    /// once, and post each call's receive before sending its request.
    ///
    /// ```
    /// # use tagwire::{Endpoint, Match};
    /// # let (client, server) = (Endpoint::open()?, Endpoint::open()?);
    /// # let to_client = server.connect(client.address())?;
    /// const REPLY: u64 = 1 << 63;
    /// let _late_replies = client.discard(Match::masked(REPLY, REPLY));
    ///
    /// let awaited = client.irecv(REPLY | 2, vec![0; 8]);
    /// server.send(to_client, REPLY | 1, b"late")?;
    /// server.send(to_client, REPLY | 2, b"in time")?;
    /// assert_eq!(awaited.wait()?.bytes(), b"in time");
    /// assert_eq!(client.probe(Match::any())?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn discard(&self, unwanted: impl Into<Match>) -> Discarding {
        let pattern = unwanted.into().pattern();
        let rule = self.shared.with(|engine| {
            let parts = &mut engine.parts;
            parts.mq.discard_matching(&mut parts.transport, None, pattern);
            let rule = parts.discards.add(pattern);
            engine.work_if_any();
            rule
        });
        Discarding { shared: Arc::clone(&self.shared), rule }
    }
}

impl Drop for Discarding {
    fn drop(&mut self) {
        self.shared.clean_up(|engine| engine.parts.discards.remove(self.rule));
    }
}

impl fmt::Debug for Discarding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Discarding(at {})", self.shared.address)
    }
}
