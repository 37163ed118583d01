//! How messages lie in `Messages` packets.
//!
//! A record is a 32-bit lead, the header's words that are not zero, and the payload. Only the
//! payload may run on into the next packet.

use crate::context::{Events, Header, Link, MAX_EAGER};
use crate::net::put;

use super::Violation;

/// The most bytes that go ahead of a payload.
pub const MAX_LEAD: usize = 4 + size_of::<Header>();

/// The lead holds the payload's length below this bit, and a bit for each word from it on.
const WORDS_SHIFT: usize = 24;

/// The length of what goes ahead of a payload.
#[inline(always)]
pub fn lead_len(header: &Header) -> usize {
    4 + header.iter().map(|&word| 8 * usize::from(word != 0)).sum::<usize>()
}

/// Writes what goes ahead of a payload of `len` bytes, and returns the rest of `room`.
#[inline(always)]
pub fn write_lead<'a>(room: &'a mut [u8], header: &Header, len: usize) -> &'a mut [u8] {
    let ((first, mut rest), mut lead) = (room.split_at_mut(4), len as u32);
    for (index, word) in header.iter().enumerate().filter(|&(_, &word)| word != 0) {
        rest = put(rest, &word.to_le_bytes());
        lead |= 1 << (WORDS_SHIFT + index);
    }
    first.copy_from_slice(&lead.to_le_bytes());
    rest
}

/// Turns the packets of one link, in order, back into messages.
#[derive(Debug, Default)]
pub struct Reader {
    /// Bytes of the current message that are yet to come.
    lacking: usize,
}

impl Reader {
    #[inline]
    pub fn read(
        &mut self,
        link: Link,
        mut bytes: &[u8],
        events: &mut impl Events,
    ) -> Result<(), Violation> {
        if self.lacking > 0 && !bytes.is_empty() {
            events.fragment(link, self.payload(&mut bytes).into());
        }
        while !bytes.is_empty() {
            let lead = u32::from_le_bytes(take(&mut bytes)?) as usize;
            let mut header = Header::default();
            for (index, word) in header.iter_mut().enumerate() {
                if lead >> (WORDS_SHIFT + index) & 1 != 0 {
                    *word = u64::from_le_bytes(take(&mut bytes)?);
                }
            }
            let len = lead & !(0xf << WORDS_SHIFT);
            if len > MAX_EAGER {
                return Err(Violation);
            }
            self.lacking = len;
            events.message(link, &header, len, self.payload(&mut bytes).into());
        }
        Ok(())
    }

    #[inline]
    fn payload<'a>(&mut self, bytes: &mut &'a [u8]) -> &'a [u8] {
        let (payload, rest) = bytes.split_at(self.lacking.min(bytes.len()));
        self.lacking -= payload.len();
        *bytes = rest;
        payload
    }
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Violation> {
    let (first, rest) = bytes.split_first_chunk().ok_or(Violation)?;
    *bytes = rest;
    Ok(*first)
}
