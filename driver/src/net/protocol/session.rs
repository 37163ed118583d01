//! What a handshake leaves behind. Every packet of a link is sealed and opened here.

use zerocopy::{FromBytes, IntoBytes};

use super::cipher::Cipher;
use super::migration::FormerPort;
use super::replay::ReplayWindow;
use super::wire::{self, Envelope, Kind, Prefix, Quote, Tag};
use crate::Locator;

/// Just short of where the low 32 bits wrap and the keys change, so that all but the briefest
/// links do both.
const FIRST_NUMBER: u64 = (1 << 32) - 100;

/// How many of the latest packets' tags are remembered.
const TAGS: usize = 8;

/// Word that a path is narrow counts if it quotes one of this many latest packets.
const RECENT: u64 = 4096;

/// How a link's packets are protected.
#[derive(Debug)]
pub enum Keys {
    /// The handshake is not over: nothing is sent, and nothing accepted.
    Pending,
    /// Security is off, and a checksum stands in for the tag.
    Off,
    On {
        sending: Cipher,
        receiving: Cipher,
    },
}

impl Keys {
    pub fn new(sending: [u8; 32], receiving: [u8; 32]) -> Self {
        Self::On { sending: Cipher::new(sending), receiving: Cipher::new(receiving) }
    }
}

/// Why a packet was not opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejected {
    /// Its number has been used, or is too old to tell.
    Replayed,
    /// It was damaged or forged.
    Changed,
}

/// One side of a link, as the wire sees it. It cannot be cloned, so no nonce is used twice.
#[derive(Debug)]
pub struct Session {
    /// Where packets go. Behind NAT, its port can change.
    pub to: Locator,
    pub former: Option<FormerPort>,
    /// The [name](super::credentials::name) of the address that the peer knows itself by.
    pub peer_name: u64,
    /// What the peer's packets carry, and ours.
    pub stamp_in: u64,
    pub stamp_out: u64,
    keys: Keys,
    /// The number of the next packet.
    next: u64,
    /// The first that was sent since the peer, or its host, was last heard from.
    unanswered: u64,
    tags: [u32; TAGS],
    window: ReplayWindow,
}

/// The sender's token is in it because one call may have been answered twice.
pub fn stamp(receiver: u64, sender: u64) -> u64 {
    receiver ^ sender.rotate_left(1)
}

impl Session {
    /// The session of a link that is still to come up.
    pub fn pending(to: Locator) -> Self {
        Self::new(to, 0, (0, 0), Keys::Pending)
    }

    pub fn new(to: Locator, peer_name: u64, (ours, theirs): (u64, u64), keys: Keys) -> Self {
        Self {
            to,
            former: None,
            peer_name,
            stamp_in: stamp(ours, theirs),
            stamp_out: stamp(theirs, ours),
            keys,
            next: FIRST_NUMBER,
            unanswered: FIRST_NUMBER,
            tags: [0; TAGS],
            window: ReplayWindow::starting_at(FIRST_NUMBER),
        }
    }

    #[inline]
    pub fn is_pending(&self) -> bool {
        matches!(self.keys, Keys::Pending)
    }

    /// What a packet starts with until it is sealed.
    #[inline]
    pub fn envelope(&self, kind: Kind, flags: u8) -> Envelope {
        Envelope { prefix: Prefix::new(kind, flags, self.stamp_out), tag: Tag::default() }
    }

    /// Numbers and encrypts a packet that starts with an [`envelope`](Self::envelope).
    #[inline]
    pub fn seal(&mut self, packet: &mut [u8]) {
        let (envelope, body) = Envelope::mut_from_prefix(packet).expect("it has an envelope");
        let number = self.next;
        self.next += 1;
        envelope.prefix.check.set(number as u32);
        envelope.tag = match &mut self.keys {
            Keys::On { sending, .. } => sending.seal(number, envelope.prefix.as_bytes(), body),
            Keys::Off => wire::plain_tag(&envelope.prefix, body),
            Keys::Pending => unreachable!("a link that is not up sends only its call"),
        };
        self.tags[number as usize % TAGS] = envelope.quote().tag.get();
    }

    /// Checks a packet, decrypts it in place and uses up its number. Tells whether it is the newest
    /// so far. A packet that is rejected is left unfit for use.
    #[inline]
    pub fn open(&mut self, packet: &mut [u8]) -> Result<bool, Rejected> {
        let (envelope, body) = Envelope::mut_from_prefix(packet).or(Err(Rejected::Changed))?;
        let Envelope { prefix, tag } = &*envelope;
        let number = self.window.widen(prefix.check.get());
        if !self.window.is_new(number) {
            return Err(Rejected::Replayed);
        }
        let is_genuine = match &mut self.keys {
            Keys::On { receiving, .. } => receiving.open(number, prefix.as_bytes(), *tag, body),
            Keys::Off => *tag == wire::plain_tag(prefix, body),
            Keys::Pending => false,
        };
        if !is_genuine {
            return Err(Rejected::Changed);
        }
        self.unanswered = self.next;
        Ok(self.window.accept(number))
    }

    /// How many packets have followed the quoted one, unless it is known not to be ours.
    fn age(&self, quote: &Quote) -> Option<u64> {
        let age = u64::from(((self.next - 1) as u32).wrapping_sub(quote.number.get()));
        let is_sent = age < self.next - FIRST_NUMBER;
        let tag = self.tags[quote.number.get() as usize % TAGS];
        (is_sent && (age >= TAGS as u64 || tag == quote.tag.get())).then_some(age)
    }

    /// Whether the quote could only have been made after one of our last few packets was sent.
    pub fn has_just_sent(&self, quote: &Quote) -> bool {
        self.age(quote).is_some_and(|age| age < TAGS as u64)
    }

    pub fn has_recently_sent(&self, quote: &Quote) -> bool {
        self.age(quote).is_some_and(|age| age < RECENT)
    }

    /// Whether the quoted packet left after the last word from the peer or its host. If so, the
    /// quote is that word, and cannot be used again.
    pub fn take_as_answer(&mut self, quote: &Quote) -> bool {
        let is_fresh = self.age(quote).is_some_and(|age| age < self.next - self.unanswered);
        if is_fresh {
            self.unanswered = self.next;
        }
        is_fresh
    }

    /// Frees what an idle link can do without.
    pub fn shrink(&mut self) {
        if let Keys::On { sending, receiving } = &mut self.keys {
            sending.shrink();
            receiving.shrink();
        }
    }
}
