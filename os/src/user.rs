//! Whose the other end of a local socket is.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::c_int;
use zerocopy::{FromBytes, IntoBytes};

use crate::PrivateFd;

/// Who opened the other end of a local socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    /// `None` for one that this user namespace cannot tell from others.
    pub user: Option<u32>,
    /// Those of its groups that this user namespace can tell from others.
    pub groups: Vec<u32>,
}

/// What a user id from the kernel means in this process's user namespace.
#[derive(Clone, Copy, Debug)]
pub struct Users {
    /// The id that stands for every user whom the namespace does not map, if there are any.
    overflow: Option<u32>,
}

impl Users {
    /// It needs a descriptor for a moment, so call it before the socket takes what may be the last.
    pub fn of_this_namespace() -> Self {
        Self { overflow: overflow_id("uid") }
    }

    /// Whether the other end of `socket` is known to have been opened by this user.
    pub fn is_own(self, socket: BorrowedFd<'_>) -> bool {
        // Not by rustix, which fails on the zero that stands for a process in another PID namespace.
        let Some([_pid, user, _group]) = option::<[u32; 3]>(socket, libc::SO_PEERCRED) else {
            return false;
        };
        user == rustix::process::geteuid().as_raw()
            && (self.overflow != Some(user) || may_signal_peer(socket))
    }

    /// Who opened the other end of `socket`.
    pub fn credentials(self, socket: BorrowedFd<'_>) -> Option<Credentials> {
        let [_process, user, group] = option::<[u32; 3]>(socket, libc::SO_PEERCRED)?;
        let mut groups = further_groups(socket);
        groups.push(group);
        if let Some(overflow) = overflow_id("gid") {
            groups.retain(|&group| group != overflow);
        }
        Some(Credentials { user: (self.overflow != Some(user)).then_some(user), groups })
    }
}

/// The process that opened the other end of `socket`.
pub fn process(socket: BorrowedFd<'_>) -> Option<u32> {
    let [process, _user, _group] = option::<[u32; 3]>(socket, libc::SO_PEERCRED)?;
    (process != 0).then_some(process)
}

/// The `uid` or `gid` that stands for all that this namespace does not map, if there are any.
fn overflow_id(kind: &str) -> Option<u32> {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let map = read(format!("/proc/self/{kind}_map"));
    let lengths = map.split_whitespace().skip(2).step_by(3).flat_map(str::parse::<u64>);
    let maps_all = lengths.sum::<u64>() == u64::from(u32::MAX);
    let overflow = || read(format!("/proc/sys/kernel/overflow{kind}")).trim().parse();
    (!maps_all).then(|| overflow().unwrap_or(65534))
}

fn further_groups(socket: BorrowedFd<'_>) -> Vec<u32> {
    let read = |groups: &mut [u32]| {
        let (mut len, place) = (size_of_val(groups) as libc::socklen_t, groups.as_mut_ptr().cast());
        let (fd, name) = (socket.as_raw_fd(), libc::SO_PEERGROUPS);
        // SAFETY: `place` has room for `len` bytes, and any bytes are ids.
        let result = unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, name, place, &mut len) };
        (result == 0, len as usize / size_of::<u32>())
    };
    // With too little room, it tells how much is needed.
    let mut groups = vec![0; read(&mut []).1];
    if read(&mut groups) == (true, groups.len()) { groups } else { Vec::new() }
}

/// Has the kernel refuse descriptors that are sent to `socket`, which it can from Linux 6.16.
pub fn refuse_descriptors(socket: BorrowedFd<'_>) {
    const SO_PASSRIGHTS: c_int = 83;
    let (off, len): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
    let (fd, value) = (socket.as_raw_fd(), (&raw const off).cast());
    // SAFETY: it only reads the `len` bytes of `off`.
    unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, SO_PASSRIGHTS, value, len) };
}

/// To allow a signal, the kernel compares the true ids. Only a pidfd (Linux 6.5) is sure to name
/// the peer, whose process id may have passed to another.
fn may_signal_peer(socket: BorrowedFd<'_>) -> bool {
    let peer = PrivateFd::open(|| {
        let fd = option::<c_int>(socket, libc::SO_PEERPIDFD).ok_or(())?;
        // SAFETY: the kernel has just made this descriptor for us.
        Ok::<_, ()>(unsafe { OwnedFd::from_raw_fd(fd) })
    });
    // SAFETY: the call reads no memory, and signal zero is only checked, never sent.
    peer.is_ok_and(|peer| unsafe {
        libc::syscall(libc::SYS_pidfd_send_signal, peer.as_fd().as_raw_fd(), 0, 0usize, 0) == 0
    })
}

fn option<T: FromBytes + IntoBytes>(socket: BorrowedFd<'_>, name: c_int) -> Option<T> {
    let (mut value, mut len) = (T::new_zeroed(), size_of::<T>() as libc::socklen_t);
    let place = value.as_mut_bytes().as_mut_ptr().cast();
    // SAFETY: `place` has room for `len` bytes, and any bytes are a `T`.
    let result =
        unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, place, &mut len) };
    (result == 0).then_some(value)
}
