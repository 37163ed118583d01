//! Packets that came when their handler was not at hand.

use crate::Locator;

/// Copies of packets with their senders, in order of arrival.
#[derive(Debug)]
pub struct Copies<Origin = Locator> {
    bytes: Vec<u8>,
    packets: Vec<(Origin, usize)>,
}

impl<Origin> Default for Copies<Origin> {
    fn default() -> Self {
        Self { bytes: Vec::new(), packets: Vec::new() }
    }
}

impl<Origin> Copies<Origin> {
    #[inline]
    pub fn len(&self) -> usize {
        self.packets.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    /// The memory that they take.
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.packets)
    }

    pub fn push(&mut self, from: Origin, packet: &[u8]) {
        self.bytes.extend_from_slice(packet);
        self.packets.push((from, packet.len()));
    }

    #[inline]
    pub fn drain(&mut self, mut deliver: impl FnMut(Origin, &mut [u8])) {
        if self.is_empty() {
            return;
        }
        let mut start = 0;
        for (from, len) in self.packets.drain(..) {
            deliver(from, &mut self.bytes[start..start + len]);
            start += len;
        }
        self.bytes.clear();
    }
}
