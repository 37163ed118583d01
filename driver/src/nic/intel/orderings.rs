//! A descriptor ring, under every reordering that loom can find. The test plays the chip.

use std::sync::atomic::Ordering::Release;

use tagwire_os::View;
use tagwire_os::atomic::AtomicU64;
use tagwire_os::model::{check, race};

use super::Intel;
use super::model::Card;
use super::registers::{BASE_HIGH, rx_block};
use crate::frame::{Nic, NicConfig};
use crate::nic::e1000e::E1000e;

#[test]
fn a_frame_is_read_only_after_the_chip_has_written_it() {
    const DONE_AND_LAST: u64 = 3;
    check(|| {
        let card = Card::new();
        let config = NicConfig { ring_len: 64, spare_frames: 8, ..NicConfig::default() };
        let driver = Intel::<E1000e, _>::new(card.clone(), &config).unwrap();
        let mut nic = Nic::new(driver, &config).unwrap();
        let ring = card.state().registers[&(rx_block(0) + BASE_HIGH)] as usize;
        let memory = card.state().memory.clone();
        let chip = move || {
            let (ring, mut address) = (memory[ring].region(), [0; 8]);
            ring.read(0, &mut address);
            let address = u64::from_le_bytes(address);
            memory[(address >> 32) as usize].region().write(address as u32 as usize, &[7; 60][..]);
            ring.atomic::<AtomicU64>(8).store(60 << 32 | DONE_AND_LAST, Release);
        };
        let driver = || {
            let mut frames = Vec::new();
            nic.receive(0, &mut frames, 1).unwrap();
            frames.pop().inspect(|it| assert_eq!(View::from(&it[..]).to_vec(), [7; 60])).is_some()
        };
        race(driver, chip).0
    });
}
