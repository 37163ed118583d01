//! How a NIC is to be set up.

use super::buffer::Store;
use super::{HEADER_LEN, Mac, VLAN_TAG_LEN};
use crate::values::{self, Expected, count_in};
use crate::{Error, Options};

/// The settings of a NIC, from its device options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NicConfig {
    /// Pairs of a transmit and a receive queue (`queues=`, default 1).
    pub queues: usize,
    /// The most bytes after the Ethernet header (`mtu=`, default 1,500, up to 9,000).
    pub mtu: usize,
    /// Descriptors in each ring, or fewer if the device has fewer (`ring=`, default 512).
    pub ring_len: usize,
    /// Frames that the caller can hold while every ring is full (`spare=`, default 512).
    pub spare_frames: usize,
    /// Whether to use the device's checksum offload (`offload=on|off`, default on).
    pub checksum_offload: bool,
    /// The VLAN that the caller is in. Frames to send then have room for a tag beside the MTU.
    pub vlan: Option<u16>,
    /// The only multicast addresses that the caller needs, if it knows them. A NIC may give more.
    pub groups: Option<[Mac; 2]>,
}

impl Default for NicConfig {
    fn default() -> Self {
        Self {
            queues: 1,
            mtu: 1500,
            ring_len: 512,
            spare_frames: 512,
            checksum_offload: true,
            vlan: None,
            groups: None,
        }
    }
}

impl NicConfig {
    /// The longest frame that must be received, without its CRC.
    pub(crate) fn max_frame_len(&self) -> usize {
        HEADER_LEN + VLAN_TAG_LEN + self.mtu
    }

    /// The longest frame that may be sent.
    pub(crate) fn max_sent_len(&self) -> usize {
        HEADER_LEN + if self.vlan.is_some() { VLAN_TAG_LEN } else { 0 } + self.mtu
    }

    /// An upper bound on the DMA memory of any PCI NIC with these settings, in whole huge pages.
    pub(crate) fn most_dma(&self) -> usize {
        const HUGE_PAGE: usize = 2 << 20;
        // Intel's receive buffers come in powers of two, and have room for the CRC.
        let stride = Store::stride((self.max_frame_len() + 4).next_power_of_two().max(2048) as u16);
        let frames = 2 * self.queues * self.ring_len + self.spare_frames;
        let rings = 64 * 2 * self.queues * self.ring_len;
        (frames.div_ceil(HUGE_PAGE / stride) + rings.div_ceil(HUGE_PAGE)) * HUGE_PAGE
    }

    /// Takes our options, and checks the result.
    pub(crate) fn with_options(self, options: &mut Options) -> Result<Self, Error> {
        // Only powers of two will do, so `1k` can only be 1,024.
        let ring = |text: &str| {
            let len = values::size_in(64..=4096_usize)(text).ok().filter(|n| n.is_power_of_two());
            len.ok_or_else(|| Expected::new("a power of two from 64 to 4096"))
        };
        Ok(Self {
            checksum_offload: options
                .take("offload", values::switch)?
                .unwrap_or(self.checksum_offload),
            queues: options.take("queues", count_in(1..=16))?.unwrap_or(self.queues),
            // A count, since an MTU of `9k` is 9,000 to those who run networks.
            mtu: options.take("mtu", count_in(68..=9000))?.unwrap_or(self.mtu),
            ring_len: options.take("ring", ring)?.unwrap_or(self.ring_len),
            spare_frames: options
                .take("spare", count_in(1..=1 << 20))?
                .unwrap_or(self.spare_frames),
            ..self
        })
    }

    /// Fails if more queues are wanted than the `most` that a device has.
    pub(crate) fn check_queues(&self, most: usize) -> Result<(), Error> {
        at_most("queues", self.queues, most)
    }

    /// Fails if a larger MTU is wanted than the `most` that a device carries.
    pub(crate) fn check_mtu(&self, most: usize) -> Result<(), Error> {
        at_most("mtu", self.mtu, most)
    }
}

fn at_most(name: &str, wanted: usize, most: usize) -> Result<(), Error> {
    if wanted <= most {
        return Ok(());
    }
    let expected = format!("at most {most} on this device");
    Err(Error::invalid(format!("the device option {name}"), wanted.to_string(), expected))
}
