//! What an endpoint does with the shared key: the Noise handshake, and signing the packets that
//! belong to no session.
//!
//! With security off the same steps are taken with a key that everybody knows, and the terms travel
//! in place of Noise's messages.

use std::fmt;

use ring::{digest, hmac};
use snow::resolvers::{DefaultResolver, FallbackResolver, RingResolver};
use snow::{Builder, HandshakeState};
use subtle::ConstantTimeEq;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::session::Keys;
use super::wire::{self, Kind, Prefix, Tag, Terms, flag};
use crate::{Key, Locator};

const PATTERN: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";

/// An ephemeral public key, the terms, and their tag.
const MESSAGE: usize = 32 + size_of::<Terms>() + size_of::<Tag>();

/// Stands for an address on the wire, in either family.
pub fn name(locator: Locator) -> u64 {
    first_word(digest::digest(&digest::SHA256, &locator.to_bytes()).as_ref())
}

fn first_word(hash: &[u8]) -> u64 {
    u64::read_from_prefix(hash).expect("a hash is longer").0.to_le()
}

/// The secrets of one endpoint.
pub struct Credentials {
    /// Noise's pre-shared key, unless security is off.
    psk: Option<[u8; 32]>,
    signing: hmac::Key,
    /// Only this endpoint has it.
    own: hmac::Key,
    tokens: u64,
}

impl Credentials {
    /// `seed` is random. No key of a link depends on it.
    pub fn new(key: Option<&Key>, seed: u64) -> Self {
        let derive = |purpose| key.map_or([0; 32], |key| key.derive(purpose));
        Self {
            psk: key.map(|key| key.derive("handshake")),
            signing: hmac::Key::new(hmac::HMAC_SHA256, &derive("signing")),
            own: hmac::Key::new(hmac::HMAC_SHA256, &[&derive("own"), seed.as_bytes()].concat()),
            tokens: 0,
        }
    }

    /// [`flag::PLAIN`] if security is off.
    pub fn mode(&self) -> u8 {
        if self.psk.is_some() { 0 } else { flag::PLAIN }
    }

    /// A number that a stranger cannot foresee.
    pub fn token(&mut self) -> u64 {
        self.tokens += 1;
        first_word(hmac::sign(&self.own, self.tokens.as_bytes()).as_ref())
    }

    /// What a caller must repeat to show that its call was made in this `period`.
    pub fn cookie(&self, token: u64, period: u64) -> u64 {
        first_word(hmac::sign(&self.own, [token, period].as_bytes()).as_ref())
    }

    /// What a caller must put in its stamp to show that it was answered at the address `from`.
    pub fn postmark(&self, token: u64, from: Locator) -> u32 {
        let signed = [token.as_bytes(), &from.to_bytes()].concat();
        first_word(hmac::sign(&self.own, &signed).as_ref()) as u32
    }

    /// A whole packet, with its signature and checksum.
    pub fn sign(&self, kind: Kind, token: u64, body: &[&[u8]]) -> Vec<u8> {
        let mut packet =
            [Prefix::new(kind, self.mode(), token).as_bytes(), &body.concat()].concat();
        let signature = hmac::sign(&self.signing, wire::checked_part(&packet));
        packet.extend_from_slice(&signature.as_ref()[..size_of::<Tag>()]);
        wire::set_checksum(&mut packet);
        packet
    }

    /// What lies between a packet's prefix and its signature, if that is right.
    pub fn verify<'a>(&self, packet: &'a [u8]) -> Option<&'a [u8]> {
        let (signed, signature) = <Tag>::ref_from_suffix(packet).ok()?;
        let body = signed.get(size_of::<Prefix>()..)?;
        let expected = hmac::sign(&self.signing, wire::checked_part(signed));
        bool::from(expected.as_ref()[..signature.len()].ct_eq(signature)).then_some(body)
    }

    /// Begins the handshake of the call with this `token`.
    pub fn handshake(&self, token: u64, is_caller: bool) -> Handshake {
        Handshake(self.psk.as_ref().map(|psk| {
            let resolver = FallbackResolver::new(Box::new(RingResolver), Box::new(DefaultResolver));
            let prologue = [&b"tagwire 2"[..], &token.to_le_bytes()].concat();
            let build = || {
                let builder = Builder::with_resolver(PATTERN.parse()?, Box::new(resolver));
                let builder = builder.psk(0, psk)?.prologue(&prologue)?;
                if is_caller { builder.build_initiator() } else { builder.build_responder() }
            };
            Box::new(build().expect("snow has every part of the pattern"))
        }))
    }

    /// Keys for a link from this endpoint to itself.
    pub fn keys_to_self(&self) -> Option<Keys> {
        if self.psk.is_none() {
            return Some(Keys::Off);
        }
        let secret = Key::random().ok()?.derive("self");
        Some(Keys::new(secret, secret))
    }
}

/// One side of one handshake. Each side writes once, and repeats those bytes if they are lost.
pub struct Handshake(Option<Box<HandshakeState>>);

impl Handshake {
    /// It fails only if the kernel gives no random numbers.
    pub fn write(&mut self, terms: &Terms) -> Option<Vec<u8>> {
        let Some(noise) = &mut self.0 else { return Some(terms.as_bytes().to_vec()) };
        let mut message = vec![0; MESSAGE];
        noise.write_message(terms.as_bytes(), &mut message).ok().map(|_| message)
    }

    /// A message that is not genuine leaves the handshake as it was.
    pub fn read(&mut self, message: &[u8]) -> Option<Terms> {
        let Some(noise) = &mut self.0 else { return Terms::read_from_bytes(message).ok() };
        let mut terms = Terms::new_zeroed();
        (message.len() == MESSAGE && noise.read_message(message, terms.as_mut_bytes()).is_ok())
            .then_some(terms)
    }

    /// The keys, once both messages have passed.
    pub fn finish(self) -> Keys {
        let Some(mut noise) = self.0 else { return Keys::Off };
        assert!(noise.is_handshake_finished());
        let (callers, callees) = noise.dangerously_get_raw_split();
        if noise.is_initiator() { Keys::new(callers, callees) } else { Keys::new(callees, callers) }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials")
    }
}

impl fmt::Debug for Handshake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Handshake")
    }
}
