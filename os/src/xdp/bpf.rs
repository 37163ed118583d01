//! As much of `bpf(2)` as an XDP program needs. Numbers and layouts are those of `linux/bpf.h`.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use rustix::io::Errno;
use zerocopy::{Immutable, IntoBytes};

use super::{XdpSocket, memory};
use crate::udp::outcome;
use crate::{Attempt, Mapping, OsError, PrivateFd};

const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const PROG_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;

const MAP_TYPE_ARRAY: u32 = 2;
const MAP_TYPE_XSKMAP: u32 = 17;
const F_MMAPABLE: u32 = 1 << 10;

const PROG_TYPE_XDP: u32 = 6;
const F_XDP_HAS_FRAGS: u32 = 1 << 5;

const ATTACH_TYPE_XDP: u32 = 37;
const XDP_FLAGS_SKB_MODE: u32 = 1 << 1;
const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;

/// What `ip link` and `bpftool` show.
const NAME: [u8; 16] = *b"tagwire\0\0\0\0\0\0\0\0\0";

// Each command's `bpf_attr`, as far as we use it. The kernel takes the rest for zeros.

#[repr(C)]
#[derive(IntoBytes, Immutable)]
struct MapCreate {
    kind: u32,
    key_size: u32,
    value_size: u32,
    max_entries: u32,
    flags: u32,
    inner_map_and_node: [u32; 2],
    name: [u8; 16],
}

#[repr(C)]
#[derive(IntoBytes, Immutable)]
struct MapUpdate {
    map: i32,
    padding: u32,
    key: u64,
    value: u64,
}

#[repr(C)]
#[derive(IntoBytes, Immutable)]
struct ProgramLoad {
    kind: u32,
    count: u32,
    instructions: u64,
    license: u64,
    log: [u64; 2],
    kernel_version: u32,
    flags: u32,
    name: [u8; 16],
    offload_interface: u32,
    attach_type: u32,
}

#[repr(C)]
#[derive(IntoBytes, Immutable)]
struct LinkCreate {
    program: i32,
    interface: u32,
    attach_type: u32,
    flags: u32,
}

/// `command` must be one of those above, for which the kernel only reads the process's memory.
fn bpf(command: u32, attributes: &(impl IntoBytes + Immutable)) -> Result<usize, Errno> {
    let bytes = attributes.as_bytes();
    // SAFETY: the kernel reads that many bytes, and fails if an address in them is bad.
    outcome(unsafe { libc::syscall(libc::SYS_bpf, command, bytes.as_ptr(), bytes.len()) })
}

/// `command` must be one that makes an object.
fn create(command: u32, attributes: &(impl IntoBytes + Immutable)) -> Result<PrivateFd, Errno> {
    // SAFETY: such a command returns a new descriptor, which is closed on exec.
    PrivateFd::open(|| bpf(command, attributes).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as _) }))
}

fn address<T: ?Sized>(of: &T) -> u64 {
    std::ptr::from_ref(of).expose_provenance() as u64
}

fn create_map(kind: u32, value_size: u32, count: u32, flags: u32) -> Result<PrivateFd, OsError> {
    let attributes = MapCreate {
        kind,
        key_size: 4,
        value_size,
        max_entries: count,
        flags,
        inner_map_and_node: [0; 2],
        name: NAME,
    };
    create(MAP_CREATE, &attributes).to("create a BPF map")
}

/// The socket of each queue. A socket leaves it when it is closed.
#[derive(Debug)]
pub struct SocketMap(PrivateFd);

impl SocketMap {
    /// A map with no socket for any of `queues`.
    pub fn new(queues: u32) -> Result<Self, OsError> {
        create_map(MAP_TYPE_XSKMAP, 4, queues, 0).map(Self)
    }

    /// Enters a bound socket.
    pub fn set(&self, queue: u32, socket: &XdpSocket) -> Result<(), OsError> {
        let socket = socket.as_fd().as_raw_fd();
        let (map, key, value) = (self.number(), address(&queue), address(&socket));
        let updated = bpf(MAP_UPDATE_ELEM, &MapUpdate { map, padding: 0, key, value });
        updated.map(drop).to("enter an AF_XDP socket in a BPF map")
    }

    /// What a program's instructions call it.
    pub fn number(&self) -> i32 {
        self.0.as_fd().as_raw_fd()
    }
}

/// A byte for each 16-bit number, which programs read and we write with no system call.
#[derive(Debug)]
pub struct ByteMap {
    fd: PrivateFd,
    bytes: Mapping,
}

impl ByteMap {
    /// All zeros.
    pub fn new() -> Result<Self, OsError> {
        const LEN: u32 = 1 << u16::BITS;
        let fd = create_map(MAP_TYPE_ARRAY, LEN, 1, F_MMAPABLE)?;
        let bytes = memory::map(fd.as_fd(), 0, LEN as usize).to("map a BPF array")?;
        Ok(Self { fd, bytes })
    }

    /// Changes one byte.
    pub fn set(&self, index: u16, byte: u8) {
        self.bytes.region().atomic::<AtomicU8>(index.into()).store(byte, Relaxed);
    }

    /// What a program's instructions call it.
    pub fn number(&self) -> i32 {
        self.fd.as_fd().as_raw_fd()
    }
}

/// `struct bpf_insn`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    code: u8,
    registers: u8,
    /// From a register to the memory that is read, or the instructions that a jump skips.
    pub offset: i16,
    immediate: i32,
}

impl Instruction {
    /// Its fields, in their order.
    pub fn new(code: u8, destination: u8, source: u8, offset: i16, immediate: i32) -> Self {
        let (low, high) = if cfg!(target_endian = "little") {
            (destination, source)
        } else {
            (source, destination)
        };
        Self { code, registers: high << 4 | low, offset, immediate }
    }
}

/// An XDP program that the kernel has verified.
#[derive(Debug)]
pub struct Program(PrivateFd);

/// A program's place on an interface. It ends with this descriptor, however the process ends.
#[derive(Debug)]
pub struct Attachment {
    _link: PrivateFd,
}

impl Program {
    /// With `chained`, drivers may give it frames that take several buffers (Linux 5.18).
    pub fn load(instructions: &[Instruction], chained: bool) -> Result<Self, OsError> {
        let attributes = ProgramLoad {
            kind: PROG_TYPE_XDP,
            count: instructions.len() as u32,
            instructions: address(instructions),
            license: address(c"MIT OR Apache-2.0"),
            log: [0; 2],
            kernel_version: 0,
            flags: if chained { F_XDP_HAS_FRAGS } else { 0 },
            name: NAME,
            offload_interface: 0,
            attach_type: ATTACH_TYPE_XDP,
        };
        // A signal makes the verifier give up.
        let mut tries = std::iter::repeat_with(|| create(PROG_LOAD, &attributes)).take(16);
        let loaded = tries.find(|loaded| !matches!(loaded, Err(Errno::AGAIN)));
        loaded.unwrap_or(Err(Errno::AGAIN)).map(Self).to("load an XDP program")
    }

    /// Has it run in the driver if `native`, or else after it. The kernel gives `EBUSY` or `EEXIST`
    /// rather than let a link replace another program.
    pub fn attach(&self, interface: u32, native: bool) -> Result<Attachment, OsError> {
        let attributes = LinkCreate {
            program: self.0.as_fd().as_raw_fd(),
            interface,
            attach_type: ATTACH_TYPE_XDP,
            flags: if native { XDP_FLAGS_DRV_MODE } else { XDP_FLAGS_SKB_MODE },
        };
        let link = create(LINK_CREATE, &attributes).to("attach an XDP program")?;
        Ok(Attachment { _link: link })
    }
}
