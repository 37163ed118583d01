//! A service, and a client of it that alters its requests and its rings.
//!
//! Whatever that one does, its packets come from its own port, and another client's pass unchanged.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tagwire_driver::net::carrier::service::ring::{self, Producer};
use tagwire_driver::net::carrier::service::rings::{RECEIVE_AT, TRANSMIT};
use tagwire_driver::net::carrier::service::{Attachment, Call, Folder, Guests, Service};
use tagwire_driver::net::carrier::{self, AnyCarrier, Arrival, Carrier, Datagram};
use tagwire_driver::{DeviceSpec, Locator};
use tagwire_os::{Channel, Event};

use crate::input::Input;
use crate::until;

const PORT: u16 = 7000;

/// Has the service stop, also in a panic.
struct Stop<'a>(&'a Event);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.raise();
    }
}

pub fn run(input: &[u8]) {
    let mut input = Input(input);
    let (wire, [network, prefix]) =
        (tagwire_os::random().unwrap(), input.pick(&[["192.0.2.", "24"], ["2001:db8::", "64"]]));
    let [near, far] = [1, 2].map(|host| -> DeviceSpec {
        format!("emu-eth,wire={wire:x},ring=64,spare=64,ip={network}{host}/{prefix}")
            .parse()
            .unwrap()
    });
    let (service, stop) = (Service::open(near.clone(), Guests::default(), false), Event::new());
    let (service, stop) = (service.unwrap(), stop.unwrap());
    std::thread::scope(|scope| {
        let _stop = Stop(&stop);
        scope.spawn(|| service.run(stop.as_fd()).unwrap());
        let [honest, far] = [&near, &far].map(|nic| carrier::open(nic.clone()).unwrap().unwrap());
        let folder = Folder::each(&near)
            .into_iter()
            .find(|it| matches!(Call::new(it, &near), Ok(Some(_))))
            .unwrap();
        Scene { near, honest, far, folder }.play(input);
    });
}

struct Scene {
    near: DeviceSpec,
    honest: AnyCarrier,
    far: AnyCarrier,
    folder: Folder,
}

impl Scene {
    fn play(mut self, mut input: Input<'_>) {
        let (mut client, mut producer) = (self.attach(0), Producer::<TRANSMIT>::default());
        for round in 0..24_u8 {
            let memory = client.1.memory.region();
            match input.below(8) {
                0 => (client, producer) = (self.attach(client.1.token), Producer::default()),
                1 => self.talk(&mut input),
                2 => {
                    let word = input.pick(&[ring::TAIL, ring::HEAD, ring::ASLEEP]);
                    let word = memory.atomic::<AtomicU64>(input.pick(&[0, RECEIVE_AT]) + word);
                    let mut bytes = word.load(SeqCst).to_le_bytes();
                    input.change(&mut bytes, 8);
                    word.store(u64::from_le_bytes(bytes), SeqCst);
                }
                how => {
                    let (far, own) = (self.far.local(), self.honest.local());
                    let to = input.pick(&[
                        far,
                        own,
                        own.with_port(PORT),
                        own.with_port(0),
                        Locator::MAX,
                    ]);
                    let payload =
                        vec![0xee; input.pick(&[0, 1, 40, 1452, 1473, ring::MAX_PAYLOAD])];
                    let at =
                        ring::RECORDS + memory.atomic::<AtomicU64>(0).load(SeqCst) as usize % 4096;
                    for _ in 0..input.pick(&[1, 3, 40]) {
                        producer.push(memory, to, input.byte().into(), payload[..].into());
                    }
                    if how < 6 {
                        let mut header = memory.slice(at, 24).view().to_vec();
                        input.change(&mut header, 24);
                        memory.write(at, &header[..]);
                    }
                    producer.publish(memory);
                }
            }
            client.1.doorbell.raise();
            self.check(round);
            if input.is_empty() {
                break;
            }
        }
    }

    fn attach(&self, token: u64) -> (Call, Attachment) {
        let mut call = Call::new(&self.folder, &self.near).unwrap().unwrap();
        let host = call.wait(Call::hear_offer).unwrap().host;
        call.ask(PORT, token);
        let attachment = call.wait(|call| call.hear_attachment(host)).unwrap();
        (call, attachment)
    }

    /// Sends requests, altered or not, and hangs up without reading an answer.
    fn talk(&self, input: &mut Input<'_>) {
        let channel = Channel::connect(&self.folder.socket()).unwrap();
        for _ in 0..input.below(4) {
            let port = input.pick(&[self.honest.local().port(), PORT + 1, 0]);
            let mut request = [&port.to_le_bytes()[..], &[0; 8]].concat();
            if input.pick(&[false, true]) {
                input.alter(&mut request, 10);
            }
            // That port is free after its client was cut off, and must be there for the next.
            if !request.starts_with(&PORT.to_le_bytes()) {
                let _ = channel.send(&request, &[channel.as_fd()][..input.below(2)]);
            }
        }
    }

    /// The honest client has a packet echoed. It may be lost in the other's flood, and is repeated.
    fn check(&mut self, round: u8) {
        let (own, far, mut is_back) = (self.honest.local(), self.far.local(), false);
        let is_genuine = |arrival: Arrival<'_>, sender: Locator| match arrival {
            Arrival::Payload(from, payload, _) if from == sender => {
                assert!(matches!(payload, [b'o', b'k', earlier] if *earlier <= round));
                payload[2] == round
            }
            Arrival::Payload(from, ..) => {
                assert_eq!(from, own.with_port(PORT));
                false
            }
            _ => false,
        };
        let (payload, mut polls) = (&[b'o', b'k', round], 0_u32..);
        until(|| {
            if polls.next().is_some_and(|polls| polls.is_multiple_of(256)) {
                self.honest.send(&[Datagram { to: far, payload }]);
                self.far.send(&[Datagram { to: own.with_port(PORT), payload }]);
            }
            let mut has_come = false;
            self.far.receive(|arrival| has_come |= is_genuine(arrival, own)).unwrap();
            if has_come {
                self.far.send(&[Datagram { to: own, payload }]);
            }
            self.honest.receive(|arrival| is_back |= is_genuine(arrival, far)).unwrap();
            is_back
        });
    }
}
