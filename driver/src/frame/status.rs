//! What a NIC says about itself.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// An Ethernet address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// Every station.
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// A locally administered address of one station.
    pub(crate) fn random() -> Result<Self, Error> {
        let [mac @ .., _, _] = (tagwire_os::random()? & !1 | 2).to_le_bytes();
        Ok(Self(mac))
    }
}

impl FromStr for Mac {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bytes = text.trim().split([':', '-']).map(|byte| u8::from_str_radix(byte, 16).ok());
        let mac = bytes.collect::<Option<Vec<_>>>().and_then(|bytes| bytes.try_into().ok());
        mac.map(Self).ok_or_else(|| Error::invalid("a MAC address", text, "02:00:00:00:00:01"))
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, rest @ ..] = self.0;
        write!(f, "{first:02x}")?;
        rest.iter().try_for_each(|byte| write!(f, ":{byte:02x}"))
    }
}

/// What stays the same while a NIC is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NicInfo {
    /// The driver's name, such as `virtio-net`.
    pub driver: &'static str,
    /// The NIC's address.
    pub mac: Mac,
    /// Whether the device fills in UDP and TCP checksums. If not, the CPU does.
    pub tx_checksum: bool,
    /// Whether the device may vouch for received UDP and TCP checksums.
    pub rx_checksum: bool,
}

/// Whether a NIC has a carrier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkState {
    /// Frames can pass.
    pub up: bool,
    /// The speed in Mb/s, if the device has one.
    pub speed: Option<u32>,
}

/// Totals over all queues since a NIC was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Frames given to the device.
    pub tx_frames: u64,
    /// Their bytes, with padding and without CRCs.
    pub tx_bytes: u64,
    /// Calls of `transmit` that handed frames back.
    pub tx_full: u64,
    /// Frames given to the caller.
    pub rx_frames: u64,
    /// Their bytes.
    pub rx_bytes: u64,
    /// Frames dropped as damaged, too short or too long.
    pub rx_errors: u64,
    /// Frames that the device had no buffer for, if it counts them.
    pub rx_missed: u64,
}
