//! Turns off PCIe link power management (ASPM), under which an 82574 can hang or drop frames.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::{Function, Model, read};

const FIRST_CAPABILITY: u64 = 0x34;
const PCI_EXPRESS: u8 = 0x10;
const LINK_CONTROL: u64 = 0x10;
const ASPM: u8 = 0b11;

impl Function {
    /// Does so at both ends of the link, if the NIC needs it. `false` if it is seen to stay on.
    ///
    /// It takes root, and VFIO discards a process's own writes. So `bind` does it too.
    pub(crate) fn keep_link_awake(&self) -> bool {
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
            let config = File::options().read(true).write(true).open(self.path(end));
            config.ok().and_then(|config| clear_aspm(&config)).unwrap_or(true)
        });
        by_kernel.into_iter().chain(by_hand).all(|is_off| is_off)
    }
}

/// Whether it is off afterwards, if that can be read.
fn clear_aspm(config: &File) -> Option<bool> {
    let byte = |at| {
        let mut byte = [0];
        config.read_exact_at(&mut byte, at).ok().map(|()| byte[0])
    };
    let follow = |pointer| byte(pointer).map(|next| u64::from(next & !3)).filter(|&next| next != 0);
    // No list that fits in configuration space is longer.
    let mut list = std::iter::successors(follow(FIRST_CAPABILITY), |at| follow(at + 1)).take(48);
    let control = list.find(|&at| byte(at) == Some(PCI_EXPRESS))? + LINK_CONTROL;
    let value = byte(control)?;
    if value & ASPM != 0 {
        let _ = config.write_all_at(&[value & !ASPM], control);
    }
    Some(byte(control)? & ASPM == 0)
}
