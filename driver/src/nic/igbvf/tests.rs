//! A function whose card's driver is slow, rude or absent. The guest proofs have Linux's own.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use super::mailbox::*;
use super::*;
use crate::frame::Nic;
use crate::nic::intel::model::{Card, is_bus_master};

const MAC: Mac = Mac([2, 3, 4, 5, 6, 7]);
const NOTICE: u32 = 0x100;

/// Plays the card's driver.
#[derive(Default)]
struct Owner {
    /// The first two words of each request.
    requests: Vec<[u32; 2]>,
    mac: [u32; 2],
    /// How many requests to write a notice over.
    interruptions: usize,
    refuses: u32,
    /// Answers the next request but a reset as if it had not seen one.
    has_forgotten: bool,
    is_deaf: bool,
    keeps_the_lock: bool,
}

impl Owner {
    fn answer(&mut self, registers: &mut HashMap<usize, u32>) {
        let request = [0, 4].map(|word| registers.get(&(VMBMEM + word)).copied().unwrap_or(0));
        self.requests.push(request);
        let first = match request[0] {
            _ if self.interruptions > 0 => NOTICE,
            RESET => RESET | if self.mac == [0; 2] { REFUSED } else { GRANTED },
            kind if std::mem::take(&mut self.has_forgotten) => kind | REFUSED,
            kind if kind == self.refuses => kind | CTS | REFUSED,
            kind => kind | CTS | GRANTED,
        };
        self.interruptions = self.interruptions.saturating_sub(1);
        registers.extend([(VMBMEM, first), (VMBMEM + 4, self.mac[0]), (VMBMEM + 8, self.mac[1])]);
    }
}

struct Function {
    card: Card,
    owner: Arc<Mutex<Owner>>,
}

impl Function {
    fn new() -> Self {
        let owner = Arc::new(Mutex::new(Owner { mac: [0x0504_0302, 0x0706], ..Owner::default() }));
        let (card, shared) = (Card::new(), Arc::clone(&owner));
        card.state().cleared_by_read.insert(V2PMAILBOX, PFSTS | RSTD);
        card.state().on_write = Some(Box::new(move |registers, offset, value| {
            let mut owner = shared.lock().unwrap();
            let flags = registers.get(&V2PMAILBOX).map_or(0, |flags| flags & !VFU);
            match (offset, value) {
                (V2PMAILBOX, VFU) if !owner.keeps_the_lock => flags | VFU,
                (V2PMAILBOX, REQ) if !owner.is_deaf => {
                    owner.answer(registers);
                    flags | PFSTS
                }
                (V2PMAILBOX, _) => flags,
                _ => value,
            }
        }));
        Self { card, owner }
    }

    fn owner(&self) -> MutexGuard<'_, Owner> {
        self.owner.lock().unwrap()
    }

    fn open(&self, config: NicConfig) -> Result<Nic, Error> {
        let config = NicConfig { ring_len: 64, spare_frames: 8, ..config };
        Nic::new(IgbVf::new(self.card.clone(), &config)?, &config)
    }

    fn set(&self, register: usize, value: u32) {
        self.card.state().registers.insert(register, value);
    }

    fn get(&self, register: usize) -> u32 {
        self.card.state().registers[&register]
    }

    fn take_requests(&self) -> Vec<u32> {
        self.owner().requests.drain(..).map(|[kind, _]| kind).collect()
    }
}

fn send(nic: &mut Nic, count: usize) -> usize {
    let one = |_: &usize| {
        let mut frame = nic.alloc().unwrap();
        frame.append(&[0; 64]).unwrap();
        nic.transmit(0, &mut vec![frame]).unwrap() == 1
    };
    (0..count).filter(one).count()
}

#[test]
fn the_card_is_asked_for_what_the_options_need() {
    let function = Function::new();
    let groups = Some([Mac([0x33, 0x33, 0, 0, 0, 1]), Mac([0x33, 0x33, 0xff, 0x12, 0x34, 0x56])]);
    let nic = function.open(NicConfig { mtu: 9000, vlan: Some(7), groups, ..NicConfig::default() });
    assert_eq!(nic.as_ref().unwrap().mac(), MAC);
    assert_eq!(function.owner().requests[1..], [[5, 9022], [0x2_0003, 0x0563_0010], [0x1_0004, 7]]);
    drop(nic);
    assert!(!is_bus_master(&function.card));

    function.owner().refuses = JOIN_VLAN;
    let refusal = function.open(NicConfig { vlan: Some(7), ..NicConfig::default() }).unwrap_err();
    assert!(refusal.to_string().contains("vlan="), "{refusal}");
    let two = function.open(NicConfig { queues: 2, ..NicConfig::default() });
    assert!(matches!(two, Err(Error::Invalid { .. })));
}

#[test]
fn a_request_that_a_notice_or_a_reset_spoiled_is_made_again() {
    let function = Function::new();
    function.owner().interruptions = 1;
    function.open(NicConfig::default()).unwrap();
    assert_eq!(function.take_requests(), [RESET, RESET, SET_FRAME_LEN, JOIN_ALL_GROUPS]);
    function.owner().has_forgotten = true;
    function.open(NicConfig::default()).unwrap();
    assert_eq!(function.take_requests()[..3], [RESET, SET_FRAME_LEN, RESET]);
}

#[test]
fn every_wait_for_the_cards_driver_ends() {
    let troubles: [fn(&Function); 3] = [
        |function| function.owner().is_deaf = true,
        |function| function.owner().keeps_the_lock = true,
        |function| function.set(V2PMAILBOX, RSTI),
    ];
    std::thread::scope(|scope| {
        for trouble in troubles {
            scope.spawn(move || {
                let function = Function::new();
                trouble(&function);
                let error = function.open(NicConfig::default()).unwrap_err();
                assert!(error.to_string().contains("interface must be up"), "{error}");
                assert!(!is_bus_master(&function.card));
            });
        }
    });
}

#[test]
fn a_function_outlives_a_reset_of_its_card() {
    let function = Function::new();
    let mut nic = function.open(NicConfig::default()).unwrap();
    function.card.descriptor(rx_block(0), 0, |word| word.store(70 << 32 | 3, Relaxed));
    assert_eq!(nic.receive(0, &mut Vec::new(), 8).unwrap(), 1);
    assert_eq!(send(&mut nic, 5), 5);
    function.take_requests();

    // A change of the link is no reset.
    function.set(VMBMEM, NOTICE | CTS);
    function.set(V2PMAILBOX, PFSTS);
    assert!(nic.link().unwrap().up);
    function.set(V2PMAILBOX, RSTI);
    assert!(!nic.link().unwrap().up);
    assert_eq!(send(&mut nic, 70), 58);
    assert_eq!(function.take_requests(), []);

    function.set(V2PMAILBOX, RSTD);
    assert!(nic.link().unwrap().up);
    assert_eq!(function.take_requests(), [RESET, SET_FRAME_LEN, JOIN_ALL_GROUPS]);
    assert_eq!([rx_block(0), tx_block(0)].map(|block| function.get(block + TAIL)), [62, 0]);
    // The stranded frames come back, and no new one is taken for sent.
    assert_eq!(send(&mut nic, 70), 63);
    assert_eq!(function.get(tx_block(0) + TAIL), 63);
    let mut frames = Vec::new();
    function.card.descriptor(rx_block(0), 0, |word| word.store(80 << 32 | 3, Relaxed));
    assert_eq!((nic.receive(0, &mut frames, 8).unwrap(), frames[0].len()), (1, 80));

    function.card.state().unplugged = true;
    assert!(matches!(nic.link(), Err(Error::Unplugged)));
}

#[test]
fn a_function_keeps_its_address_or_fails() {
    let function = Function::new();
    function.owner().mac = [0; 2];
    let mut nic = function.open(NicConfig::default()).unwrap();
    let Mac([first @ .., _, _]) = nic.mac();
    assert_eq!(first[0] & 3, 2);
    function.set(VMBMEM, NOTICE);
    function.set(V2PMAILBOX, PFSTS);
    assert!(nic.link().unwrap().up);
    let asked = [SET_MAC, u32::from_le_bytes(first)];
    assert_eq!(function.owner().requests.iter().filter(|&&it| it == asked).count(), 2);

    function.owner().mac = [2, 2];
    function.set(V2PMAILBOX, RSTD);
    assert!(nic.link().unwrap_err().to_string().contains("change of its Ethernet address"));
}

#[test]
fn a_tag_is_put_back_only_for_a_caller_that_named_its_vlan() {
    for (vlan, lengths) in [(Some(7), [64]), (None, [60])] {
        let function = Function::new();
        let mut nic = function.open(NicConfig { vlan, ..NicConfig::default() }).unwrap();
        for (index, len) in [60, 2046, 3].into_iter().enumerate() {
            let status = 0x2007 << 48 | len << 32 | 0b1011;
            function.card.descriptor(rx_block(0), index, |word| word.store(status, Relaxed));
        }
        let mut frames = Vec::new();
        nic.receive(0, &mut frames, 8).unwrap();
        assert_eq!(frames.iter().map(|frame| frame.len()).collect::<Vec<_>>(), lengths);
        assert_eq!(frames[0][12..16] == [0x81, 0, 0x20, 7], vlan.is_some());
    }
}
