//! Following a peer to another port, as NAT needs, after RFC 9000, section 9.3.
//!
//! A packet from a new port may be a copy that somebody has raced. So both ports are pinged, and
//! the old one is kept until the peer shows that it hears us at the new.

use super::batch::NoOutlet;
use super::sequence::Sequence;
use super::wire::{self, Contents};
use super::{Engine, Nanos};
use crate::Locator;
use crate::context::Link;

/// The last port that is known to be the peer's, and the last packet that went there.
#[derive(Clone, Copy, Debug)]
pub struct FormerPort {
    port: u16,
    ping: Sequence,
}

impl Engine {
    /// Learns where the peer is from its newest packet.
    #[cold]
    pub(super) fn follow(&mut self, link: Link, from: Locator, opened: &[u8], now: Nanos) {
        let connection = &mut self.table[link];
        let (to, former) = (connection.session.to, connection.session.former);
        if former.is_some_and(|former| former.port == from.port()) {
            self.turn_back(link);
        } else if from != to {
            log!(DEBUG, "{} now sends from {from}", connection.peer);
            let port = former.map_or(to.port(), |former| former.port);
            (connection.session.to, connection.owed.ping) = (to.with_port(port), true);
            connection.write_ack(
                (&mut self.batch, &mut NoOutlet),
                self.credit.grant(connection.max_packet),
                now,
            );
            connection.session.former = Some(FormerPort { port, ping: connection.serial });
            (connection.session.to, connection.owed.ping) = (from, true);
        } else if let Some(FormerPort { ping, .. }) = former
            && let Ok(Contents::Link(_, status, _)) = wire::parse_opened(opened)
        {
            match Sequence(status.echo.get()) {
                echo if echo == ping => _ = self.turn_back(link),
                echo if echo.is_after(ping) => connection.session.former = None,
                _ => {}
            }
        }
    }

    /// Goes back to the former port, and tells whether there was one.
    pub(super) fn turn_back(&mut self, link: Link) -> bool {
        let session = &mut self.table[link].session;
        let former = session.former.take();
        former.inspect(|former| session.to = session.to.with_port(former.port)).is_some()
    }
}
