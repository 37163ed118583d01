//! Unix sockets that carry small records and descriptors. No call blocks. A name that starts with
//! `/` is a path. Any other is abstract, and leaves nothing on disk.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::user::{self, Credentials, Users};
use crate::{Attempt, OsError, PrivateFd};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const MAX_FDS: usize = 4;
const FD_SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_FDS));

fn socket() -> Result<PrivateFd, OsError> {
    PrivateFd::open(|| net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None))
        .to("create a socket")
}

fn address(name: &str) -> Result<SocketAddrUnix, OsError> {
    match name.starts_with('/') {
        true => SocketAddrUnix::new(name),
        false => SocketAddrUnix::new_abstract_name(name.as_bytes()),
    }
    .to("name a socket")
}

/// A name that processes in this network namespace can connect to.
#[derive(Debug)]
pub struct Listener(PrivateFd, Users);

impl Listener {
    /// Takes `name`. Fails with `EADDRINUSE` if it is taken.
    pub fn bind(name: &str) -> Result<Self, OsError> {
        Self::bind_socket(socket()?, name)
    }

    /// The same, but callers cannot send descriptors, where the kernel can refuse them. Whoever is the
    /// last to hold one, even unread, waits for it to close, and a stranger can make that take long.
    pub fn bind_without_descriptors(name: &str) -> Result<Self, OsError> {
        let fd = socket()?;
        user::refuse_descriptors(fd.as_fd());
        Self::bind_socket(fd, name)
    }

    fn bind_socket(fd: PrivateFd, name: &str) -> Result<Self, OsError> {
        let users = Users::of_this_namespace();
        net::bind(&fd, &address(name)?).to("bind a local socket")?;
        net::listen(&fd, 4096).to("listen on a local socket")?;
        Ok(Self(fd, users))
    }

    /// The next waiting connection, if any.
    pub fn accept(&self) -> Result<Option<Channel>, OsError> {
        let listener = self.0.as_fd();
        match PrivateFd::open(|| net::accept_with(listener, FLAGS)) {
            Err(Errno::AGAIN) => Ok(None),
            accepted => {
                accepted.map(|fd| Some(Channel(fd, self.1))).to("accept a local connection")
            }
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// What [`Channel::receive`] found.
#[derive(Debug)]
pub enum Received {
    /// A record of this many bytes, and the descriptors that came with it.
    Record(usize, Vec<PrivateFd>),
    /// Nothing yet.
    Nothing,
    /// The other end is closed, and all that it sent has been read.
    Closed,
}

/// One end of a connection. It becomes readable when the other end closes or dies.
#[derive(Debug)]
pub struct Channel(PrivateFd, Users);

impl Channel {
    /// Connects to a [`Listener`], which need not be running. Fails with `ECONNREFUSED` if there
    /// is none, and with `EAGAIN` if its backlog is full.
    pub fn connect(name: &str) -> Result<Self, OsError> {
        let (users, fd) = (Users::of_this_namespace(), socket()?);
        net::connect(&fd, &address(name)?).to("connect to a local socket")?;
        Ok(Self(fd, users))
    }

    /// Whether the other end is known to have been opened by this user.
    pub fn is_same_user(&self) -> bool {
        self.1.is_own(self.0.as_fd())
    }

    /// Who opened the other end.
    pub fn peer(&self) -> Option<Credentials> {
        self.1.credentials(self.0.as_fd())
    }

    /// The process that opened the other end, if this PID namespace has a number for it.
    pub fn peer_process(&self) -> Option<u32> {
        user::process(self.0.as_fd())
    }

    /// Whether the other end is closed, whatever is still to be read.
    pub fn is_closed(&self) -> bool {
        let mut fds = [PollFd::new(&self.0, PollFlags::empty())];
        poll(&mut fds, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// Ends the connection for both sides. What was sent can still be read.
    pub fn hang_up(&self) {
        let _ = net::shutdown(&self.0, net::Shutdown::Both);
    }

    /// Like [`receive`](Self::receive), but descriptors that came with the record are dropped.
    pub fn receive_bytes(&self, record: &mut [u8]) -> Received {
        match net::recv(&self.0, &mut *record, RecvFlags::empty()) {
            Ok((len @ 1.., _)) => Received::Record(len, Vec::new()),
            Err(Errno::AGAIN) => Received::Nothing,
            _ => Received::Closed,
        }
    }

    /// Sends a record that is not empty, with up to four descriptors.
    pub fn send(&self, record: &[u8], fds: &[BorrowedFd<'_>]) -> Result<(), OsError> {
        let mut space = [MaybeUninit::uninit(); FD_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(OsError::new("pass descriptors", Errno::INVAL));
        }
        net::sendmsg(&self.0, &[IoSlice::new(record)], &mut control, SendFlags::NOSIGNAL)
            .map(drop)
            .to("send on a local socket")
    }

    /// Reads the next record into `record`, cutting off what does not fit.
    pub fn receive(&self, record: &mut [u8]) -> Result<Received, OsError> {
        let socket = self.0.as_fd();
        let (outcome, fds) = PrivateFd::open_many(|| {
            let mut space = [MaybeUninit::uninit(); FD_SPACE];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let parts = &mut [IoSliceMut::new(record)];
            let outcome = net::recvmsg(socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC);
            let mut fds = Vec::new();
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(rights) = message {
                    fds.extend(rights);
                }
            }
            (outcome, fds)
        });
        match outcome {
            Ok(message) if message.flags.contains(ReturnFlags::CTRUNC) => {
                Err(OsError::new("receive descriptors", Errno::MFILE))
            }
            Ok(message) if message.bytes == 0 => Ok(Received::Closed),
            Ok(message) => Ok(Received::Record(message.bytes, fds)),
            Err(Errno::AGAIN) => Ok(Received::Nothing),
            // Reported once, ahead of any records that the other end sent before it closed.
            Err(Errno::CONNRESET) => self.receive(record),
            Err(errno) => Err(OsError::new("receive on a local socket", errno)),
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
