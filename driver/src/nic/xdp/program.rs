//! The XDP program. It gives our frames to the socket of their queue, and all others to the kernel.

use std::net::IpAddr;

use tagwire_os::xdp::bpf::{ByteMap, Instruction, SocketMap};

use super::KernelInterface;
use crate::frame::HEADER_LEN;

// Opcodes (RFC 9669).
const LOAD_WIDE: u8 = 0x18;
const LOAD_32: u8 = 0x61;
const LOAD_16: u8 = 0x69;
const LOAD_8: u8 = 0x71;
const ADD: u8 = 0x07;
const ADD_REGISTER: u8 = 0x0f;
const MOVE: u8 = 0xb7;
const MOVE_REGISTER: u8 = 0xbf;
const FROM_BIG_ENDIAN: u8 = 0xdc;
const IF_ABOVE_REGISTER: u8 = 0x2d;
const IF_ABOVE_32: u8 = 0x26;
const IF_EQUAL_32: u8 = 0x16;
const IF_ANY_BIT_32: u8 = 0x46;
const IF_UNEQUAL_32: u8 = 0x56;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

// From `linux/bpf.h`: what a wide load gives of a map, a helper, a verdict, and `struct xdp_md`.
const PSEUDO_MAP_FD: u8 = 1;
const PSEUDO_MAP_VALUE: u8 = 2;
const REDIRECT_MAP: i32 = 51;
const XDP_PASS: i32 = 2;
const DATA: i16 = 0;
const DATA_END: i16 = 4;
const INGRESS_IFINDEX: i16 = 12;
const RX_QUEUE_INDEX: i16 = 16;

// Registers.
const VERDICT: u8 = 0;
const CONTEXT: u8 = 1;
const FRAME: u8 = 2;
const END: u8 = 3;
const FIELD: u8 = 4;
const PORT_FLAG: u8 = 5;

const IP: i16 = HEADER_LEN as i16;
const UDP: u8 = 17;

/// Which frames are ours.
#[derive(Clone, Copy, Debug)]
pub enum Traffic {
    /// All of this type.
    EtherType(u16),
    /// Plain UDP packets for this address, whose port is marked.
    Udp(IpAddr),
}

/// Has the program take a port's packets, or leave them.
pub fn mark(ports: &ByteMap, port: u16, is_ours: bool) {
    // The program does not swap the bytes that it reads.
    ports.set(port.to_be(), is_ours.into());
}

pub fn assemble(
    interface: &KernelInterface,
    traffic: Traffic,
    ports: &ByteMap,
    sockets: &SocketMap,
) -> Vec<Instruction> {
    let mut code = Assembler::default();
    // A bond hands its program to its members, whose queues our sockets are not bound to.
    code.add(LOAD_32, FIELD, CONTEXT, INGRESS_IFINDEX, 0);
    code.pass(IF_UNEQUAL_32, FIELD, 0, interface.index as i32);
    match traffic {
        Traffic::EtherType(kind) => {
            code.expect_len(IP);
            code.expect(12, &kind.to_be_bytes());
        }
        Traffic::Udp(ip) => {
            let udp = IP + if ip.is_ipv4() { 20 } else { 40 };
            code.expect_len(udp + 8);
            code.expect_ip(ip);
            code.expect(0, &interface.mac.0[..2]);
            code.expect(2, &interface.mac.0[2..]);
            // A longer packet fits no buffer, or is many that a virtual link has not cut apart.
            code.add(LOAD_16, FIELD, FRAME, udp + 4, 0);
            code.add(FROM_BIG_ENDIAN, FIELD, 0, 0, 16);
            code.pass(IF_ABOVE_32, FIELD, 0, interface.usable_mtu() as i32 - i32::from(udp - IP));
            code.add(LOAD_16, FIELD, FRAME, udp + 2, 0);
            code.load_map(PORT_FLAG, PSEUDO_MAP_VALUE, ports.number());
            code.add(ADD_REGISTER, PORT_FLAG, FIELD, 0, 0);
            code.add(LOAD_8, FIELD, PORT_FLAG, 0, 0);
            code.pass(IF_EQUAL_32, FIELD, 0, 0);
        }
    }
    // The helper's arguments: the map, the key, and the verdict if that queue has no socket.
    code.add(LOAD_32, 2, CONTEXT, RX_QUEUE_INDEX, 0);
    code.load_map(1, PSEUDO_MAP_FD, sockets.number());
    code.add(MOVE, 3, 0, 0, XDP_PASS);
    code.add(CALL, 0, 0, 0, REDIRECT_MAP);
    code.add(EXIT, 0, 0, 0, 0);
    code.finish()
}

#[derive(Default)]
struct Assembler {
    instructions: Vec<Instruction>,
    /// The jumps to the end, where a frame is left to the kernel.
    passes: Vec<usize>,
}

impl Assembler {
    fn add(&mut self, code: u8, destination: u8, source: u8, offset: i16, immediate: i32) {
        self.instructions.push(Instruction::new(code, destination, source, offset, immediate));
    }

    /// Leaves the frame to the kernel if the condition holds.
    fn pass(&mut self, condition: u8, register: u8, other: u8, immediate: i32) {
        self.passes.push(self.instructions.len());
        self.add(condition, register, other, 0, immediate);
    }

    fn load_map(&mut self, register: u8, what: u8, map: i32) {
        self.add(LOAD_WIDE, register, what, 0, map);
        self.add(0, 0, 0, 0, 0);
    }

    /// Finds the frame, and passes one that is shorter than `len`.
    fn expect_len(&mut self, len: i16) {
        self.add(LOAD_32, FRAME, CONTEXT, DATA, 0);
        self.add(LOAD_32, END, CONTEXT, DATA_END, 0);
        self.add(MOVE_REGISTER, FIELD, FRAME, 0, 0);
        self.add(ADD, FIELD, 0, 0, len.into());
        self.pass(IF_ABOVE_REGISTER, FIELD, END, 0);
    }

    /// Passes a frame that does not have these one, two or a multiple of four bytes at `offset`.
    fn expect(&mut self, offset: i16, bytes: &[u8]) {
        for (offset, part) in (offset..).step_by(4).zip(bytes.chunks(4)) {
            let (load, value) = match *part {
                [a] => (LOAD_8, a.into()),
                [a, b] => (LOAD_16, u16::from_ne_bytes([a, b]).into()),
                _ => (LOAD_32, i32::from_ne_bytes(part.try_into().expect("it is four bytes"))),
            };
            self.add(load, FIELD, FRAME, offset, 0);
            self.pass(IF_UNEQUAL_32, FIELD, 0, value);
        }
    }

    /// Passes all but UDP to `ip`. Options and fragments are the kernel's to deal with.
    fn expect_ip(&mut self, ip: IpAddr) {
        match ip {
            IpAddr::V4(ip) => {
                self.expect(12, &[0x08, 0x00]);
                self.expect(IP + 9, &[UDP]);
                self.expect(IP + 16, &ip.octets());
                self.expect(IP, &[0x45]);
                self.add(LOAD_16, FIELD, FRAME, IP + 6, 0);
                self.pass(IF_ANY_BIT_32, FIELD, 0, 0x3fff_u16.to_be().into());
            }
            IpAddr::V6(ip) => {
                self.expect(12, &[0x86, 0xdd]);
                self.expect(IP + 6, &[UDP]);
                self.expect(IP + 24, &ip.octets());
            }
        }
    }

    fn finish(mut self) -> Vec<Instruction> {
        let end = self.instructions.len();
        for &jump in &self.passes {
            self.instructions[jump].offset = (end - jump - 1) as i16;
        }
        self.add(MOVE, VERDICT, 0, 0, XDP_PASS);
        self.add(EXIT, 0, 0, 0, 0);
        self.instructions
    }
}
