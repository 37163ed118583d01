//! What QEMU's models never do. The guest proofs cover what they do.

use std::sync::atomic::Ordering::Relaxed;

use super::model::{Card, is_bus_master};
use super::*;
use crate::frame::Nic;
use crate::nic::e1000e::E1000e;
use crate::nic::igb::Igb;

const PHY_POWER_DOWN: u32 = 1 << 11;

impl Card {
    fn open<C: Chip>(&self) -> Result<Nic, Error> {
        let config = NicConfig { ring_len: 64, spare_frames: 8, ..NicConfig::default() };
        Nic::new(Intel::<C, _>::new(self.clone(), &config)?, &config)
    }
}

#[test]
fn a_dead_card_gives_an_error() {
    let card = Card::new();
    let mut nic = card.open::<Igb>().unwrap();
    assert_eq!(nic.link().unwrap(), LinkState { up: true, speed: Some(1000) });
    assert!(is_bus_master(&card));
    card.state().unplugged = true;
    assert_eq!(nic.counters().rx_missed, 0);
    assert!(matches!(nic.link(), Err(Error::Unplugged)));
    assert!(!is_bus_master(&card));
    assert!(matches!(card.open::<E1000e>(), Err(Error::Unplugged)));

    let card = Card::new();
    card.state().stuck_in_reset = true;
    assert!(matches!(card.open::<Igb>(), Err(Error::Timeout("finish its reset"))));
}

#[test]
fn a_phy_that_linux_powered_down_negotiates_again_and_is_given_back() {
    for open in [Card::open::<E1000e>, Card::open::<Igb>] {
        let card = Card::new();
        card.state().phy_control |= PHY_POWER_DOWN;
        assert_eq!(open(&card).unwrap().mac(), Mac([2, 0, 0, 0, 0, 1]));
        let state = card.state();
        assert_eq!(state.phy_control, 0x1340);
        let ownership = [0x0f00, 0x5b50, 0x5b5c].map(|register| state.registers.get(&register));
        assert!(ownership.into_iter().flatten().all(|&held| held == 0));
    }
}

#[test]
fn the_82574_gets_copies_of_what_its_management_controller_takes() {
    let (manc, manc2h, filter) = (0x5820, 0x5860, |number: usize| 0x5890 + 4 * number);
    let (receiving, copies) = (1 << 17, 1 << 21);
    for (before, after) in [(0, [0, 0x80]), (receiving, [receiving | copies, 0x8a])] {
        let card = Card::new();
        let filters = [(filter(0), 0xc00), (filter(1), 0x80), (filter(3), 0xd00)];
        card.state().registers.extend([(manc, before), (manc2h, 0x80)].into_iter().chain(filters));
        let settings = || [manc, manc2h].map(|register| card.state().registers[&register]);
        let nic = card.open::<E1000e>().unwrap();
        assert_eq!(settings(), after);
        drop(nic);
        assert_eq!(settings(), [before, 0x80]);
    }
}

#[test]
fn damaged_and_overlong_frames_are_dropped_and_a_wild_length_stops_the_card() {
    let card = Card::new();
    let (mut nic, mut frames) = (card.open::<E1000e>().unwrap(), Vec::new());
    let (done, last, udp, bad_sum, bad_crc) = (1, 3, 1 << 4, 1 << 29, 1 << 24);
    let written = [(2048, done), (70, last), (71, last | bad_crc), (72, last | udp)];
    for (index, (len, status)) in
        written.into_iter().chain([(73, last | udp | bad_sum)]).enumerate()
    {
        card.descriptor(rx_block(0), index, |word| word.store(len << 32 | status, Relaxed));
    }
    nic.receive(0, &mut frames, 64).unwrap();
    let seen: Vec<_> =
        frames.iter().map(|frame| (frame.len(), frame.is_checksum_verified())).collect();
    assert_eq!(seen, [(72, true), (73, false)]);
    assert_eq!(nic.counters().rx_errors, 3);

    card.descriptor(rx_block(0), 5, |word| word.store(2049 << 32 | last, Relaxed));
    assert!(matches!(nic.receive(0, &mut frames, 64), Err(Error::Misbehaved(_))));
    assert!(!is_bus_master(&card));
}

#[test]
fn a_ring_holds_its_frames_even_if_each_needs_a_new_context() {
    let card = Card::new();
    let mut nic = card.open::<Igb>().unwrap();
    let mut frames: Vec<_> = (0..65)
        .map(|index| {
            let (mut frame, mut bytes) = (nic.alloc().unwrap(), [0; 64]);
            bytes[12..18].copy_from_slice(&[8, 0, 0x45, 0, 0, 50]);
            bytes[23] = [6, 17][index % 2];
            frame.append(&bytes).and_then(|()| frame.request_checksum()).unwrap();
            frame
        })
        .collect();
    assert_eq!(nic.transmit(0, &mut frames).unwrap(), 63);
    assert_eq!(card.state().registers[&(tx_block(0) + TAIL)], 126);
    assert_eq!(nic.transmit(0, &mut frames).unwrap(), 0);

    // Every 32nd frame and the last report for those before them.
    let asks = |&index: &usize| {
        card.descriptor(tx_block(0), index, |word| word.load(Relaxed) & 1 << 27 != 0)
    };
    assert_eq!((0..126).filter(asks).collect::<Vec<_>>(), [63, 125]);
    let finish =
        |index| card.descriptor(tx_block(0), index, |word| word.fetch_or(1 << 32, Relaxed));
    finish(125);
    assert_eq!(nic.transmit(0, &mut frames).unwrap(), 0);
    finish(63);
    assert_eq!(nic.transmit(0, &mut frames).unwrap(), 2);
}

#[test]
fn the_transmitter_writes_back_only_what_asks_for_it() {
    const WTHRESH: u32 = 0x3f << 16;
    let control = |card: &Card, queue| card.state().registers[&(tx_block(queue) + DCTL)];
    let (e1000e, igb) = (Card::new(), Card::new());
    let _nics = (e1000e.open::<E1000e>().unwrap(), igb.open::<Igb>().unwrap());
    assert_eq!((control(&e1000e, 0) | control(&igb, 0)) & WTHRESH, 0);
    assert_eq!(control(&e1000e, 1), control(&e1000e, 0));
}
