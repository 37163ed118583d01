//! The sockets of all queues, as one transmit and one receive ring.

use std::sync::Arc;

use rustix::io::Errno;
use tagwire_os::xdp::{Consumer, Descriptor, HEADROOM, Producer, Rings, XdpSocket};

use crate::frame::Frame;
use crate::frame::driver::Ring;
use crate::{Error, OsError};

/// The bytes of a buffer in the UMEM. Some drivers round the half of this down to less than a frame.
pub const CHUNK: usize = 4096;

/// The frames that the kernel sends in one call, in copy mode.
const KERNEL_BATCH: u32 = 32;

/// The kernel may be a whole batch late in saying what it has consumed.
const ROOMY: &str = "a ring has places for twice the frames that the kernel can have";

/// The buffers that each queue has. A zero-copy driver receives the kernel's traffic into them
/// too, so there are more than its receive ring can hold: a process that stops cannot take them all.
pub fn buffers_per_queue(ring_len: usize) -> usize {
    ring_len + ring_len / 2
}

/// Makes a socket for each queue. The first one's sends.
pub fn open(queues: u32, ring_len: usize) -> Result<(Tx, Rx), OsError> {
    let (mut tx, mut all) = (None, Vec::new());
    for _ in 0..queues {
        let (socket, len) = (Arc::new(XdpSocket::new()?), ring_len as u32);
        let Rings { fill, received, transmit, completed } =
            socket.rings(4 * len, len, if tx.is_none() { 2 * len } else { 1 })?;
        tx.get_or_insert_with(|| Tx {
            socket: Arc::clone(&socket),
            transmit,
            completed,
            frames: InKernel::default(),
            room: ring_len,
            is_behind: false,
        });
        all.push(Queue { socket, fill, received, is_amid_frame: false });
    }
    let wanted = (0..buffers_per_queue(ring_len)).flat_map(|_| 0..all.len()).collect();
    let rx = Rx { queues: all, current: 0, frames: InKernel::default(), wanted };
    Ok((tx.expect("an interface has a queue"), rx))
}

/// The frames that the kernel has, by the number of their chunk. It returns them in any order.
#[derive(Default)]
struct InKernel(Vec<Option<Frame>>);

impl InKernel {
    #[inline]
    fn put(&mut self, frame: Frame) {
        let chunk = frame.iova() as usize / CHUNK;
        if chunk >= self.0.len() {
            self.0.resize_with(chunk + 1, || None);
        }
        self.0[chunk] = Some(frame);
    }

    #[inline]
    fn take(&mut self, offset: u64) -> Result<Frame, Error> {
        match self.0.get_mut(offset as usize / CHUNK).and_then(Option::take) {
            Some(frame) => Ok(frame),
            None => Err(Error::Misbehaved("it returned a buffer that it did not have")),
        }
    }
}

pub struct Tx {
    socket: Arc<XdpSocket>,
    transmit: Producer<2>,
    completed: Consumer<1>,
    frames: InKernel,
    room: usize,
    /// Whether the kernel may have left frames in the ring.
    is_behind: bool,
}

impl Tx {
    #[inline]
    pub fn doorbell(&mut self) {
        self.is_behind |= self.transmit.publish();
        self.catch_up();
    }

    /// Has the kernel take the frames that it has left, as far as the NIC has room.
    #[inline]
    pub fn catch_up(&mut self) {
        if self.is_behind {
            self.wake();
        }
    }

    fn wake(&mut self) {
        let waiting = self.transmit.unconsumed();
        self.is_behind = waiting > 0;
        let mut batches = waiting.div_ceil(KERNEL_BATCH);
        for _ in 0..waiting {
            match self.transmit.needs_wakeup().then(|| self.socket.wake_sender()) {
                Some(Err(Errno::BUSY)) => {}
                // A full NIC gives the same answer as the end of a batch.
                Some(Err(Errno::AGAIN)) if batches > 1 => batches -= 1,
                _ => return,
            }
        }
    }
}

impl Ring for Tx {
    #[inline]
    fn room(&self) -> usize {
        self.room
    }

    #[inline]
    fn push(&mut self, frame: Frame) {
        assert!(self.transmit.push(Descriptor::entry(frame.iova(), frame.len() as u32)), "{ROOMY}");
        self.frames.put(frame);
        self.room -= 1;
    }

    #[inline]
    fn is_ready(&mut self) -> bool {
        self.completed.is_ready()
    }

    #[inline]
    fn pop(&mut self) -> Result<Option<Frame>, Error> {
        let Some([offset]) = self.completed.pop() else { return Ok(None) };
        let frame = self.frames.take(offset)?;
        self.room += 1;
        Ok(Some(frame))
    }
}

struct Queue {
    socket: Arc<XdpSocket>,
    fill: Producer<1>,
    received: Consumer<2>,
    /// Whether the next buffer holds the rest of a frame that is too long for one.
    is_amid_frame: bool,
}

pub struct Rx {
    queues: Vec<Queue>,
    /// The queue whose turn it is. A turn lasts for what it held when the turn began.
    current: usize,
    frames: InKernel,
    /// A queue's number for each buffer that it lacks.
    wanted: Vec<usize>,
}

impl Rx {
    /// In the order of their queues.
    pub fn sockets(&self) -> impl Iterator<Item = &XdpSocket> {
        self.queues.iter().map(|queue| &*queue.socket)
    }

    #[inline]
    pub fn doorbell(&mut self, is_zero_copy: bool) {
        for Queue { socket, fill, .. } in &mut self.queues {
            if fill.publish() && is_zero_copy && fill.needs_wakeup() {
                socket.wake_receiver();
            }
        }
    }

    /// Has each driver look at the buffers that were there before it was bound.
    pub fn wake(&self) {
        self.sockets().for_each(XdpSocket::wake_receiver);
    }
}

impl Ring for Rx {
    #[inline]
    fn room(&self) -> usize {
        self.wanted.len()
    }

    #[inline]
    fn push(&mut self, frame: Frame) {
        let queue = self.wanted.pop().expect("there is room");
        assert!(self.queues[queue].fill.push([frame.iova() - HEADROOM as u64]), "{ROOMY}");
        self.frames.put(frame);
    }

    #[inline]
    fn is_ready(&mut self) -> bool {
        self.queues[self.current].received.is_amid_batch()
            || (0..self.queues.len()).any(|_| {
                self.current =
                    if self.current + 1 < self.queues.len() { self.current + 1 } else { 0 };
                self.queues[self.current].received.is_ready()
            })
    }

    #[inline]
    fn pop(&mut self) -> Result<Option<Frame>, Error> {
        if !self.is_ready() {
            return Ok(None);
        }
        let queue = &mut self.queues[self.current];
        let Some(descriptor) = queue.received.pop().map(Descriptor::of) else { return Ok(None) };
        let mut frame = self.frames.take(descriptor.offset)?;
        self.wanted.push(self.current);
        let is_continued = descriptor.is_continued();
        if !std::mem::replace(&mut queue.is_amid_frame, is_continued) && !is_continued {
            // A driver may have a header of its own first, as igc has for a timestamp.
            let start = descriptor.offset.wrapping_sub(frame.iova()) as usize;
            frame.set_received(start.saturating_add(descriptor.len as usize), false)?;
            if start > 0 {
                frame.copy_within(start.., 0);
                frame.set_len(descriptor.len as usize);
            }
        }
        Ok(Some(frame))
    }
}
