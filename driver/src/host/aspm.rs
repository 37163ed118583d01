//! Turns off PCIe link power management (ASPM), under which an 82574 can hang or drop frames.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::{Function, Model, read};

const FIRST_CAPABILITY: u64 = 0x34;
const PCI_EXPRESS: u8 = 0x10;
const LINK_CONTROL: u64 = 0x10;
const ASPM: u8 = 0b11;

/// What to tell the user if it cannot be turned off.
pub const ASPM_IS_ON: &str = "PCIe link power management (ASPM) is on, and can hang an 82574; if \
    `sudo tagwire bind` cannot turn it off, do so in the firmware";

impl Function {
    /// Does so at both ends of the link, if the NIC needs it. `false` if it is seen to stay on.
    ///
    /// It takes root, and VFIO discards a process's own writes. So `bind` does it too.
    pub fn keep_link_awake(&self) -> bool {
        if self.model() != Some(Model::E1000e) {
            return true;
        }
        // Where the kernel manages the link, this also keeps it from turning a state on again.
        let turn_off = |state| {
            let path = self.path(state);
            let switch = File::options().write(true).open(&path);
            let _ = switch.and_then(|switch| switch.write_all_at(b"0", 0));
            read(&path).is_none_or(|is_on| is_on == "0")
        };
        let by_kernel = ["link/l0s_aspm", "link/l1_aspm"].map(turn_off);
        // Where the firmware does, there are only the registers. The card must go before its port.
        let by_hand = ["config", "../config"].map(|end| {
            let Ok(config) = File::options().read(true).write(true).open(self.path(end)) else {
                return true;
            };
            let read = |at, byte: &mut [u8]| config.read_exact_at(byte, at).is_ok();
            if let Some((at, control)) = aspm_control(read) {
                let _ = config.write_all_at(&[control & !ASPM], at);
            }
            aspm_control(read).is_none()
        });
        by_kernel.into_iter().chain(by_hand).all(|is_off| is_off)
    }
}

/// The offset and low byte of a function's link control register, if ASPM is seen to be on there.
/// `read` reads its configuration space.
pub(crate) fn aspm_control(mut read: impl FnMut(u64, &mut [u8]) -> bool) -> Option<(u64, u8)> {
    let mut byte = |at| {
        let mut byte = [0];
        read(at, &mut byte).then_some(byte[0])
    };
    let mut pointer = FIRST_CAPABILITY;
    // No list that fits in configuration space is longer.
    for _ in 0..48 {
        let capability = Some(u64::from(byte(pointer)? & !3)).filter(|&at| at != 0)?;
        if byte(capability)? == PCI_EXPRESS {
            let at = capability + LINK_CONTROL;
            return byte(at).filter(|control| control & ASPM != 0).map(|control| (at, control));
        }
        pointer = capability + 1;
    }
    None
}
