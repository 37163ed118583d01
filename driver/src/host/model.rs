//! Which NICs have a driver here.

use std::fmt;

/// A family of NICs that one driver runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Model {
    /// virtio-net, with the interface of virtio 1.0 and later.
    Virtio,
    /// Intel 82574.
    E1000e,
    /// Intel 82576.
    Igb,
    /// A virtual function of an Intel 82576.
    IgbVf,
}

impl Model {
    /// The family that has these PCI vendor and device ids.
    pub fn of(ids: (u16, u16)) -> Option<Self> {
        match ids {
            (0x1af4, 0x1000 | 0x1041) => Some(Self::Virtio),
            (0x8086, 0x10d3 | 0x10f6) => Some(Self::E1000e),
            (0x8086, 0x10c9) => Some(Self::Igb),
            (0x8086, 0x10ca) => Some(Self::IgbVf),
            _ => None,
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Virtio => "virtio-net",
            Self::E1000e => "e1000e",
            Self::Igb => "igb",
            Self::IgbVf => "igbvf",
        })
    }
}
