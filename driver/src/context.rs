//! Send and receive contexts: what every device offers upward.
//!
//! A [`Link`] is a pair of contexts to one peer. It carries messages, each a [`Header`] and a
//! payload, reliably and in order, and bulk transfers beside them:
//!
//! | Path | Calls | The payload goes |
//! |---|---|---|
//! | PIO | [`send_pio`] | with the header, written by the CPU |
//! | Eager | [`send_eager`] | through eager buffers, which the header names |
//! | Rendezvous | [`expect`], [`send_expected`] | straight into a buffer that the receiver named |
//!
//! Contexts only move bytes. What a header means, and how a [`Ticket`] gets to the sender, is
//! the business of the layer above.
//!
//! [`send_pio`]: Contexts::send_pio
//! [`send_eager`]: Contexts::send_eager
//! [`expect`]: Contexts::expect
//! [`send_expected`]: Contexts::send_expected

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use crate::{Address, Error, Loan, OsError, View};

/// The longest payload that [`Contexts::send_pio`] takes.
pub const MAX_PIO: usize = 1024;

/// The longest payload that [`Contexts::send_eager`] takes.
pub const MAX_EAGER: usize = 64 << 10;

/// The 32 bytes that go ahead of a payload. Contexts do not look at them.
pub type Header = [u64; 4];

/// Names a link. Numbers are small and dense, and are used again after [`Contexts::close`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link(pub u32);

/// The receiver's permission for one bulk transfer. Only the device can read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub [u64; 2]);

/// The link cannot take this now. Nothing was sent; poll, and try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the link has no room now")]
pub struct Full;

/// Why a link ended, or never came up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The peer closed its endpoint or this link, or its process ended.
    #[error("it closed the connection or died")]
    Closed,
    /// This side closed the link.
    #[error("this endpoint disconnected from it")]
    Disconnected,
    /// The peer ended abruptly while it may have held messages whose sends had completed.
    #[error("it ended abruptly, and the last messages that it sent may be lost")]
    Lost,
    /// The peer was silent for too long.
    #[error("it did not answer in time")]
    Silent,
    /// No endpoint on this host has the address, and no network device could reach it.
    #[error(
        "no endpoint of this job has that address on this host; \
         to reach another host, set TAGWIRE_DEVICE to a network device on both"
    )]
    NotOnThisHost,
    /// The peer's host answered that no endpoint of this job has the address.
    #[error("no endpoint of this job has that address")]
    Refused,
    /// No route or neighbour leads to the peer's host.
    #[error("its host is unreachable")]
    Unreachable,
    /// The peer's address is IPv6 and the network device's IPv4, or the other way round.
    #[error(
        "one of its address and this endpoint's is IPv4 and the other IPv6; \
         give TAGWIRE_DEVICE an address of the same family on both"
    )]
    OtherFamily,
    /// The address was made from the 64 bits, or the IPv4 socket, of an IPv6 address.
    #[error("an IPv6 address does not fit in 64 bits; pass it as text or as bytes")]
    TruncatedAddress,
    /// The peer's process belongs to another user.
    #[error("it belongs to another user")]
    OtherUser,
    /// The peer speaks another version of the wire format.
    #[error("it speaks wire version {theirs}, and this endpoint version {ours}")]
    Version {
        /// This endpoint's version.
        ours: u16,
        /// The peer's version.
        theirs: u16,
    },
    /// The peer has another network key.
    #[error(
        "it has a different key; compare `tagwire key` on both hosts, and copy one with \
         `tagwire key print | ssh HOST tagwire key install --force`"
    )]
    OtherKey,
    /// This endpoint has security off, and the peer has not.
    #[error("it needs a key, and TAGWIRE_SECURITY is off here; unset that, or set it on both")]
    SecurityOffHere,
    /// The peer has security off, and this endpoint has not.
    #[error("it has TAGWIRE_SECURITY=off, and this endpoint needs a key; unset it there")]
    SecurityOffThere,
    /// The peer sent something that the protocol rules out.
    #[error("it broke the protocol")]
    Protocol,
    /// Our own device stopped working.
    #[error("the device failed")]
    Device,
    /// The service through which this endpoint uses its NIC was away for longer than the timeout.
    #[error("`tagwire serve`, which drives this endpoint's NIC, has ended or is stopped")]
    Service,
    /// This process ran out of something.
    #[error(transparent)]
    Os(OsError),
}

/// Whom the user of a device waits for, besides the peers that it lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// Nobody.
    Nobody,
    /// Whoever comes, as a receive from any source does. Quiet peers are probed in turn.
    Anyone,
    /// Each peer.
    Everyone,
}

/// The handler of [`Contexts::poll`]. Payloads are lent for the call only.
pub trait Events {
    /// A link can carry messages. Either side may have asked for it. It can come again for a
    /// link that is up, after a [`Contexts::connect`] to incarnation zero.
    fn up(&mut self, link: Link, peer: Address);

    /// A link has ended. All that arrived on it has been delivered, and each of its transfers
    /// has been reported. Its number stays taken until [`Contexts::close`].
    fn down(&mut self, link: Link, cause: Cause);

    /// A message of `len` bytes begins. If `first` is shorter, [`fragment`](Self::fragment)s
    /// bring the rest before the link's next message.
    fn message(&mut self, link: Link, header: &Header, len: usize, first: View<'_>);

    /// The next bytes of the link's current message; never more than it lacks.
    fn fragment(&mut self, link: Link, bytes: View<'_>);

    /// A [`Contexts::send_expected`] has ended. It is `whole` unless the link went down.
    fn sent(&mut self, link: Link, cookie: u64, source: Loan, whole: bool);

    /// A [`Contexts::expect`] has ended. It is `whole` unless the link went down or the sender
    /// withdrew.
    fn placed(&mut self, link: Link, cookie: u64, sink: Loan, whole: bool);

    /// Lists the links whose peers something waits for, so that a network device probes them and
    /// soon notices a death. It asks about once a second, and probes other peers rarely.
    fn awaited(&mut self, _list: &mut impl FnMut(Link)) -> Awaited {
        Awaited::Everyone
    }

    /// Whether the caller has what it was waiting for. A device may then leave a link's further
    /// packets for the next poll.
    #[inline]
    fn is_satisfied(&self) -> bool {
        false
    }
}

/// Messages and payload bytes that one path has carried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Messages, or transfers.
    pub messages: u64,
    /// Payload bytes.
    pub bytes: u64,
}

impl Traffic {
    /// Counts one message of `bytes`.
    #[doc(hidden)]
    #[inline]
    pub fn count(&mut self, bytes: usize) {
        self.messages += 1;
        // Or the compiler makes one vector addition of the two, at over twice the instructions.
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::Release);
        self.bytes += bytes as u64;
    }
}

/// What a device has sent on each path, and what it had to send again or drop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceStats {
    /// Sent by PIO.
    pub pio: Traffic,
    /// Sent eagerly.
    pub eager: Traffic,
    /// Sent by rendezvous.
    pub rendezvous: Traffic,
    /// Packets sent again.
    pub retransmitted: u64,
    /// Packets dropped for a wrong tag, checksum or layout.
    pub dropped_corrupt: u64,
    /// Packets dropped as another job's, key's or version's, or an earlier life's or link's.
    pub dropped_foreign: u64,
    /// Packets dropped because they had come before.
    pub dropped_duplicate: u64,
    /// Packets dropped to keep memory bounded. Their senders repeat them.
    pub dropped_for_room: u64,
}

/// One endpoint's links on one device.
///
/// No call blocks on a peer. A call on a link that is not up sends nothing: messages get
/// [`Full`], and buffers come straight back.
pub trait Contexts: Send + crate::sealed::Sealed {
    /// This endpoint's address.
    fn address(&self) -> Address;

    /// Asks for a link to `peer`, or returns the one that is up or coming up. Two connects that
    /// cross make one link.
    ///
    /// [`Events::up`] or [`Events::down`] follows, unless the link is up already: then nothing
    /// does. The exception is incarnation zero on a network, where the port may have changed
    /// hands: a link that is up is checked, and is reported up once more, or down.
    fn connect(&mut self, peer: Address) -> Result<Link, Cause>;

    /// Has a link that is coming up wait at least this long for a silent peer, even if the
    /// device's timeout is shorter.
    fn keep_calling(&mut self, _link: Link, _patience: Duration) {}

    /// Ends a link and frees its number. Messages that were accepted are still delivered. Its
    /// transfers' buffers are dropped and never touched again, and no event for it follows.
    fn close(&mut self, link: Link);

    /// Sends a message of at most [`MAX_PIO`] bytes, whole or not at all.
    ///
    /// # Panics
    ///
    /// If the payload is longer.
    fn send_pio(&mut self, link: Link, header: &Header, payload: View<'_>) -> Result<(), Full>;

    /// Sends a message of at most [`MAX_EAGER`] bytes, whole or not at all.
    ///
    /// # Panics
    ///
    /// If the payload is longer.
    fn send_eager(&mut self, link: Link, header: &Header, payload: View<'_>) -> Result<(), Full>;

    /// Opens `sink`, which is not empty, to one transfer of exactly its length.
    /// [`Events::placed`] follows. Gives it back while the link has too many open.
    fn expect(&mut self, link: Link, sink: Loan, cookie: u64) -> Result<Ticket, Loan>;

    /// Takes back the sink of an open transfer, for good: no event follows, and the rest of the
    /// data is discarded as it comes.
    fn revoke(&mut self, link: Link, cookie: u64) -> Option<Loan>;

    /// Starts moving `source` into the sink that `ticket` names. [`Events::sent`] follows. A
    /// link's transfers end in the order in which they started.
    fn send_expected(
        &mut self,
        link: Link,
        ticket: Ticket,
        source: Loan,
        cookie: u64,
    ) -> Result<(), Loan>;

    /// Takes back the source of a transfer, for good: no event follows here, and unless it had
    /// all gone, the receiver learns that the transfer is not whole.
    fn withdraw(&mut self, link: Link, cookie: u64) -> Option<Loan>;

    /// Sets a byte that the peer reads with [`signal`](Self::signal). It rides on returned
    /// credit, so the peer learns of it within one window of messages even if it never polls.
    fn set_signal(&mut self, link: Link, signal: u8);

    /// The peer's signal as last heard; zero at first. It stays readable after [`Events::down`].
    /// From hearing a new value until it has been
    /// read here, sends return [`Full`]. So a caller need only ask after that, or while it is
    /// not zero. A new value wakes an armed device, and counts as something happening in a poll.
    fn signal(&mut self, link: Link) -> u8;

    /// Delivers what has arrived and moves transfers on, a bounded amount of each. Tells whether
    /// anything happened. On a device that needs no system call to move data, it makes none for
    /// a link that is busy.
    fn poll(&mut self, events: &mut impl Events) -> bool;

    /// Does the slow work that made [`descriptor`](Self::descriptor) readable, such as
    /// handshakes and timers, and quiets it. Call [`poll`](Self::poll) next.
    fn service(&mut self);

    /// Readable when [`service`](Self::service) is due. Traffic alone does not make it so
    /// unless the device is armed.
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Until [`disarm`](Self::disarm), makes the descriptor readable whenever a poll would find
    /// work: arrivals, returned credit, and timers, those of later sends too. Poll once more
    /// after this, and sleep only if nothing happened. After a wake-up, arm again.
    fn arm(&mut self);

    /// Goes back to polling.
    fn disarm(&mut self);

    /// How long the device may go unpolled while it is not armed.
    fn patience(&self) -> Duration;

    /// Whether all that was accepted would still reach live peers if the device closed now.
    fn is_drained(&self) -> bool;

    /// A number that changes whenever the link's outgoing transfers move on, and not while a
    /// stopped peer stalls them; zero if there are none. Only compare it with an earlier one.
    #[doc(hidden)]
    fn transfer_progress(&self, link: Link) -> u64;

    /// The counters.
    fn stats(&self) -> DeviceStats;
}

/// Sums up how far transfers have got, for [`Contexts::transfer_progress`]. Never zero.
pub(crate) fn progress_mark(position: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(position).max(1)
}

impl Cause {
    /// What a failure of our own device means for a link.
    pub(crate) fn of(error: Error) -> Self {
        match error {
            Error::Os(error) => Self::Os(error),
            _ => Self::Device,
        }
    }
}
