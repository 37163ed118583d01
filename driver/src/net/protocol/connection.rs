//! All that an endpoint knows about one link.

use super::flight::Flight;
use super::handshake::Call;
use super::path_mtu::Search;
use super::pool::PacketPool;
use super::reassembly::Reassembly;
use super::send_queue::SendQueue;
use super::sequence::Sequence;
use super::session::Session;
use super::wire::LINK_HEADER;
use super::{NEVER, Nanos};
use crate::Address;
use crate::context::Cause;
use crate::net::carrier::MAX_PAYLOAD;

/// Where a link is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The user asked for it, and the peer has not confirmed.
    Calling,
    Up,
    /// The user has closed it, and its last packets are on the way.
    Closing,
    /// It has ended, and waits for the user to close it.
    Down,
}

/// What the user is yet to hear about a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    Up,
    Down(Cause),
}

/// Whether the peer's host has said that nothing has the port. Such word can be stale, or come from
/// a firewall that is being reloaded, so it counts only when it comes again for a later packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    None,
    /// A packet that leaves from this time on will settle it.
    Raised(Nanos),
    Checking,
}

/// What the peer is owed.
#[derive(Debug)]
pub struct Owed {
    /// A `Hello`.
    pub hello: bool,
    /// A packet that asks for an answer.
    pub ping: bool,
    /// An acknowledgement by this time, unless other packets carry it.
    pub ack_at: Nanos,
    /// Unacknowledged packets, and their bytes.
    pub packets: u32,
    pub bytes: u32,
}

impl Owed {
    pub const NOTHING: Self =
        Self { hello: false, ping: false, ack_at: NEVER, packets: 0, bytes: 0 };
}

/// The state of one link.
#[derive(Debug)]
pub struct Connection {
    pub phase: Phase,
    pub peer: Address,
    pub token: u64,
    pub peer_token: u64,
    /// The handshake while it lasts, and what it leads to.
    pub call: Option<Box<Call>>,
    pub session: Session,
    /// The longest packet that both sides and the path take.
    pub max_packet: usize,
    /// The carrier has been asked about the path.
    pub measured: bool,
    /// Set while the path may take longer packets than that.
    pub search: Option<Box<Search>>,

    pub send_queue: SendQueue,
    pub flight: Flight,
    pub reassembly: Reassembly,
    pub owed: Owed,
    /// The serial number of our latest packet.
    pub serial: Sequence,
    /// The peer's latest serial number whose status we have taken in, and whose body.
    pub newest: Sequence,
    pub echo: Sequence,
    /// Counts the peer's packets that routers have marked, and wraps.
    pub marks: u8,

    pub signal: u8,
    pub peer_signal: u8,
    pub signal_unread: bool,
    /// It has ended with messages that were accepted and never left.
    pub was_left_unread: bool,
    pub news: Option<News>,
    /// The user asked who has the port, and hears of this link again if the peer answers.
    pub asked: bool,

    /// The poll after which the user last sent, and until when queued messages wait for more.
    pub last_send: u64,
    pub held_until: Nanos,

    /// When the peer last sent anything, and last a numbered packet.
    pub heard_at: Nanos,
    pub received_at: Nanos,
    /// When the last `Hello` or ping left, and how many `Hello`s have.
    pub called_at: Nanos,
    pub hellos: u8,
    /// When the first ping left that the peer has not answered.
    pub pinged_at: Nanos,
    pub doubt: Doubt,

    /// Its place in the table's lists.
    pub timer: Nanos,
    pub ready: bool,
    pub noticed: bool,
}

impl Connection {
    pub fn new(peer: Address, token: u64, now: Nanos) -> Self {
        Self {
            phase: Phase::Calling,
            peer,
            token,
            peer_token: 0,
            call: None,
            session: Session::pending(peer.locator()),
            max_packet: MAX_PAYLOAD,
            measured: false,
            search: None,
            send_queue: SendQueue::default(),
            flight: Flight::default(),
            reassembly: Reassembly::default(),
            owed: Owed::NOTHING,
            serial: Sequence::NONE,
            newest: Sequence::NONE,
            echo: Sequence::NONE,
            marks: 0,
            signal: 0,
            peer_signal: 0,
            signal_unread: false,
            was_left_unread: false,
            news: None,
            asked: false,
            last_send: 0,
            held_until: 0,
            heard_at: now,
            received_at: 0,
            called_at: now,
            hellos: 0,
            pinged_at: NEVER,
            doubt: Doubt::None,
            timer: NEVER,
            ready: false,
            noticed: false,
        }
    }

    #[inline]
    pub fn is_shaking_hands(&self) -> bool {
        self.phase == Phase::Calling
    }

    #[inline]
    pub fn is_established(&self) -> bool {
        matches!(self.phase, Phase::Up | Phase::Closing)
    }

    /// The longest body of a packet.
    #[inline]
    pub fn max_body(&self) -> usize {
        self.max_packet - LINK_HEADER
    }

    /// Whether another message fits.
    #[inline]
    pub fn has_room(&self, pool: &PacketPool) -> bool {
        self.send_queue.has_room(pool)
            || self.send_queue.has_room_on_path(self.flight.long_window(), self.max_packet, pool)
    }

    /// Whether a packet could go now.
    #[inline]
    pub fn has_output(&self, now: Nanos) -> bool {
        self.has_duty(now) || self.send_queue.has_cargo() && self.flight.is_open()
    }

    /// Whether a packet could go now that should not wait for more messages.
    #[inline]
    pub fn has_duty(&self, now: Nanos) -> bool {
        self.owed.hello || self.owed.ping || self.owed.ack_at <= now || self.flight.has_due()
    }
}
