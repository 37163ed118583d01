//! Where clients find a service, and where what must outlive it is kept.
//!
//! ```text
//! /run/tagwire/services/NAMESPACE-NIC/     or for a user but root, under /tmp/tagwire-USER/
//!     running       write-locked while a service runs, for those who cannot call it
//!     auto          there if `auto` may use it
//!     guests/       closed to all but those who may attach
//!         lock      makes the service the only one
//!         socket
//!         PORT, PORT.token      see `Claims`
//! ```
//!
//! Abstract sockets would leave nothing behind, but anybody could take their names or flood them.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, Mode, OFlags, XattrFlags, fcntl_lock, flock};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, fcntl_getlk, geteuid};
use tagwire_os::{Attempt, Channel, Listener, OsError, PrivateFd};

use super::Guests;
use super::claims::Claims;
use crate::net::carrier::ethernet::sharing::identity;
use crate::{DeviceKind, DeviceSpec, Job};

/// What a caller finds.
#[derive(Debug)]
pub enum Dialled {
    /// A service of root's or of this user's.
    Service(Channel),
    /// One that does not admit this user.
    Closed,
    /// None for now, but its clients wait for it.
    Awaited,
    /// None.
    Nobody,
}

/// One NIC's folder, which need not exist.
#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    /// The folders in which a service for `spec` may be, in the order in which to try them.
    pub fn each(spec: &DeviceSpec) -> Vec<Self> {
        let bases = bases().into_iter().filter(|base| owner(base).is_some());
        if spec.kind != DeviceKind::Auto {
            return bases.map(|base| Self(base.join(name(spec)))).collect();
        }
        let prefix = namespace();
        let suits = |folder: &PathBuf| {
            folder
                .file_name()
                .is_some_and(|it| it.as_encoded_bytes().starts_with(prefix.as_bytes()))
                && folder.join("auto").exists()
        };
        bases.flat_map(|base| entries(&base)).filter(suits).map(Self).collect()
    }

    /// The path of the service's socket.
    pub fn socket(&self) -> String {
        format!("{}/guests/socket", self.0.display())
    }

    pub(super) fn claims(&self) -> Claims {
        Claims(self.0.join("guests"))
    }

    /// Calls the service. It does not block.
    pub fn dial(&self) -> Result<Dialled, OsError> {
        Ok(match Channel::connect(&self.socket()) {
            Ok(channel) if is_ours_or_roots(&channel) => Dialled::Service(channel),
            Ok(_) => Dialled::Nobody,
            Err(error) => match error.errno() {
                Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS => return Err(error),
                Errno::ACCESS if self.is_running() => Dialled::Closed,
                Errno::AGAIN => Dialled::Awaited,
                _ if self.claims().is_any_held() => Dialled::Awaited,
                _ => Dialled::Nobody,
            },
        })
    }

    fn is_running(&self) -> bool {
        let file = open(&self.0.join("running"), OFlags::RDONLY);
        file.is_ok_and(|file| {
            matches!(fcntl_getlk(file, &Flock::from(FlockType::ReadLock)), Ok(Some(_)))
        })
    }

    /// `None` if a service has it.
    fn lock(&self) -> Result<Option<PrivateFd>, Errno> {
        let file = open(&self.0.join("guests/lock"), OFlags::CREATE)?;
        Ok(flock(&file, FlockOperation::NonBlockingLockExclusive).is_ok().then_some(file))
    }
}

/// A service's hold on its folder. The folder goes with it, unless clients wait there.
#[derive(Debug)]
pub struct Tenancy {
    pub folder: Folder,
    base: PathBuf,
    locks: Vec<PrivateFd>,
}

impl Tenancy {
    /// Sets up the folder for `spec`, and listens in it. `None` if another service has it.
    pub fn take(
        spec: &DeviceSpec,
        guests: &Guests,
        is_auto: bool,
    ) -> Result<Option<(Self, Listener)>, OsError> {
        let is_own = |base: &PathBuf| {
            let _ = base.parent().map(make_folder);
            make_folder(base).is_ok() && owner(base) == Some(geteuid().as_raw())
        };
        let action = "make a folder of this user's, /run/tagwire/services or /tmp/tagwire-UID";
        let base = bases().into_iter().find(is_own).ok_or(OsError::new(action, Errno::ACCESS))?;
        let action = "set up the service's folder";
        let (_turn, folder) = (tidy(&base).to(action)?, Folder(base.join(name(spec))));
        let path = |name| folder.0.join(name);
        make_folder(&folder.0).and_then(|()| make_folder(&path("guests"))).to(action)?;
        let Some(lock) = folder.lock().to(action)? else { return Ok(None) };
        open_to(&path("guests"), guests).to(action)?;
        // Each is made anew, since others may hold the old ones.
        ["running", "auto", "guests/socket"]
            .map(path)
            .iter()
            .for_each(|it| drop(fs::remove_file(it)));
        let running = open(&path("running"), OFlags::CREATE | OFlags::WRONLY).to(action)?;
        fcntl_lock(&running, FlockOperation::NonBlockingLockExclusive).to(action)?;
        let listener = Listener::bind_without_descriptors(&folder.socket())?;
        set_mode(&path("running"), 0o644)
            .and(set_mode(&path("guests/socket"), 0o666))
            .to(action)?;
        if is_auto {
            open(&path("auto"), OFlags::CREATE).to(action)?;
        }
        Ok(Some((Self { folder, base, locks: vec![lock, running] }, listener)))
    }

    /// Lets `spec` lead here too, if it does not yet.
    pub fn add_name(&self, spec: &DeviceSpec) {
        let _ = std::os::unix::fs::symlink(&self.folder.0, self.base.join(name(spec)));
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.locks.clear();
        let _ = tidy(&self.base);
    }
}

/// Removes the folders that neither a service nor a client needs. No other service starts until
/// the result is dropped.
fn tidy(base: &Path) -> Result<PrivateFd, Errno> {
    let turn = open(&base.join("lock"), OFlags::CREATE)?;
    rustix::io::retry_on_intr(|| flock(&turn, FlockOperation::LockExclusive))?;
    let (links, others): (Vec<_>, Vec<_>) =
        entries(base).into_iter().partition(|it| it.is_symlink());
    for folder in others.into_iter().filter(|it| it.is_dir()).map(Folder) {
        if matches!(folder.lock(), Ok(Some(_)) | Err(Errno::NOENT))
            && !folder.claims().is_any_held()
        {
            let _ = fs::remove_dir_all(&folder.0);
        }
    }
    links.iter().filter(|link| !link.exists()).for_each(|link| drop(fs::remove_file(link)));
    Ok(turn)
}

/// The last goes when the user logs out, so it is only for one whose name in `/tmp` is taken.
fn bases() -> [PathBuf; 3] {
    let user = geteuid().as_raw();
    [
        "/run/tagwire/services".into(),
        format!("/tmp/tagwire-{user}"),
        format!("/run/user/{user}/tagwire"),
    ]
    .map(PathBuf::from)
}

/// Who alone can write in `base`, if that is root or this user.
fn owner(base: &Path) -> Option<u32> {
    let found =
        fs::symlink_metadata(base).ok().filter(|it| it.is_dir() && it.mode() & 0o022 == 0)?;
    Some(found.uid()).filter(|&user| user == 0 || user == geteuid().as_raw())
}

/// Interfaces and emulated wires belong to a network namespace.
fn namespace() -> String {
    format!("{}-", fs::metadata("/proc/thread-self/ns/net").map_or(0, |it| it.ino()))
}

/// The same for all ways to write one NIC. Those that are no hardware come last in order.
fn name(spec: &DeviceSpec) -> String {
    let nic = identity(spec);
    let is_plain = nic.len() <= 40 && !nic.contains(['/', ',', '\0']);
    namespace() + &if is_plain { nic } else { format!("~{:032x}", Job::named(&nic).key()) }
}

pub(super) fn is_ours_or_roots(channel: &Channel) -> bool {
    channel.is_same_user() || channel.peer().is_some_and(|peer| peer.user == Some(0))
}

/// Lets only the owner and `guests` into `folder`, by a POSIX access control list. Where there are
/// none, it lets everybody in, and the service turns strangers away.
fn open_to(folder: &Path, guests: &Guests) -> io::Result<()> {
    // The form of <linux/posix_acl_xattr.h>: a version, and then a tag, permissions and id for each.
    const NO_ID: u32 = u32::MAX;
    let mut entries = vec![(0x01, 7, NO_ID), (0x04, 0, NO_ID), (0x10, 5, NO_ID), (0x20, 0, NO_ID)];
    entries.extend(guests.users.iter().map(|&user| (0x02, 5, user)));
    entries.extend(guests.groups.iter().map(|&group| (0x08, 5, group)));
    entries.sort_unstable();
    entries.dedup();
    let words =
        entries.into_iter().flat_map(|(tag, access, id): (u32, u32, u32)| [tag | access << 16, id]);
    let list: Vec<u8> = [2].into_iter().chain(words).flat_map(u32::to_le_bytes).collect();
    match rustix::fs::setxattr(folder, "system.posix_acl_access", &list, XattrFlags::empty()) {
        Ok(()) => Ok(()),
        Err(_) => set_mode(folder, if guests.is_unnamed() { 0o700 } else { 0o755 }),
    }
}

fn make_folder(path: &Path) -> io::Result<()> {
    match rustix::fs::mkdir(path, Mode::RWXU) {
        Ok(()) => set_mode(path, 0o755),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error.into()),
    }
}

pub(super) fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}

/// A file that this creates is closed to other users. A link or a pipe in its place does no harm.
pub(super) fn open(path: &Path, flags: OFlags) -> Result<PrivateFd, Errno> {
    let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    PrivateFd::open(|| rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR))
}

pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).collect();
    paths.sort();
    paths
}
