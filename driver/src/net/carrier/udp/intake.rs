//! Which system call receives: the cheapest that suits what has been coming.

use std::net::SocketAddr;

use rustix::io::Errno;
use tagwire_os::udp::{ReceiveBuffers, UdpSocket};

use super::SMALL;
use crate::net::carrier::Ecn;

/// From this size, messages are received one by one, so that each is used while it is in cache.
const LARGE: usize = 16 << 10;

/// After so many looks that found only a few short datagrams, traffic is sparse.
const SPARSE_LOOKS: u8 = 64;

/// So many datagrams with no empty look between are a burst.
const BURST: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    /// `recvmsg` or `recvmmsg`, with GRO. It counts the looks toward [`SPARSE_LOOKS`].
    Batched(u8),
    /// GRO has been turned off, but the socket may hold what it has joined.
    Emptying,
    /// `recvfrom`, which sees no ECN marks. Congestion gathers messages into longer packets, and
    /// the first of those ends this mode. It counts the datagrams toward [`BURST`].
    Sparse(u8),
}

#[derive(Debug)]
pub struct Intake {
    buffers: ReceiveBuffers,
    mode: Mode,
    has_gro: bool,
    /// Whether the last look found datagrams that were not large, so that more are likely to follow.
    bursting: bool,
}

impl Intake {
    /// With `offload`, it uses GRO where the kernel has that.
    pub fn new(socket: &UdpSocket, offload: bool) -> Self {
        let (buffers, has_gro) = (ReceiveBuffers::default(), offload && socket.coalesce(true));
        Self { buffers, mode: Mode::Batched(0), has_gro, bursting: false }
    }

    /// Receives with one system call, and tells whether it pays to look again at once.
    #[inline]
    pub fn look(
        &mut self,
        socket: &UdpSocket,
        mut deliver: impl FnMut(SocketAddr, &mut [u8], Ecn),
    ) -> Result<bool, Errno> {
        let (mut count, mut longest) = (0_u8, 0);
        let mut take = |from, payload: &mut [u8], class| {
            (count, longest) = (count.saturating_add(1), longest.max(payload.len()));
            deliver(from, payload, Ecn::of(class));
        };
        let received = if let Mode::Sparse(_) = self.mode {
            socket.receive_one(&mut self.buffers).map(|(from, payload)| take(from, payload, 0))
        } else {
            socket.receive(&mut self.buffers, self.bursting, take).map(drop)
        };
        self.bursting = count > 0 && longest < LARGE;
        let is_empty = received == Err(Errno::AGAIN);
        self.mode = match self.mode {
            Mode::Sparse(_) | Mode::Emptying if is_empty => Mode::Sparse(0),
            Mode::Sparse(run) if longest <= SMALL && run < BURST => Mode::Sparse(run + count),
            Mode::Batched(SPARSE_LOOKS) if is_empty => self.turn(socket, Mode::Emptying),
            Mode::Batched(_) if longest > SMALL || count >= BURST => Mode::Batched(0),
            Mode::Batched(looks) => Mode::Batched(SPARSE_LOOKS.min(looks + count.min(1))),
            Mode::Emptying if longest <= SMALL && count < BURST => Mode::Emptying,
            Mode::Sparse(_) | Mode::Emptying => self.turn(socket, Mode::Batched(0)),
        };
        received.map(|()| longest >= LARGE)
    }

    #[cold]
    fn turn(&self, socket: &UdpSocket, mode: Mode) -> Mode {
        if self.has_gro {
            socket.coalesce(mode != Mode::Emptying);
        }
        mode
    }
}
