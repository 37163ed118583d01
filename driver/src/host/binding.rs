//! Moves a NIC from its kernel driver to VFIO or UIO, and back.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{
    Access, Function, Host, InterfaceAddress, Obstacle, Record, RecordError, SriovError, read,
};
use crate::{Error, PciAddress};

/// How to set a NIC aside.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BindOptions {
    /// The kernel driver to give it to.
    pub access: Access,
    /// Its address. Without one, a NIC that is set aside already keeps the one that it has.
    pub ip: Option<InterfaceAddress>,
    /// Take it even if the kernel is using it.
    pub force: bool,
}

/// Why a NIC was not set aside or given back.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BindError {
    /// The NIC cannot be used that way, or a process has it.
    #[error(transparent)]
    Device(#[from] Error),

    /// Its record is unreadable.
    #[error(transparent)]
    Record(#[from] RecordError),

    /// Its virtual functions cannot be made or removed.
    #[error(transparent)]
    Sriov(#[from] SriovError),

    /// The kernel is using the NIC.
    #[error("{address} was left alone, as {}. Taking it would cut its connections: \
             set it down first, or pass --force", uses.join(", and "))]
    Active {
        /// The NIC.
        address: PciAddress,
        /// Each use, as a clause.
        uses: Vec<String>,
    },

    /// There is no record of a driver to give the NIC back to.
    #[error("{0} was not set aside by `tagwire bind`; --force gives it to the kernel's own driver")]
    NotSetAside(PciAddress),

    /// A driver would not take the NIC.
    #[error("{driver} did not take {address}; `dmesg` may say why")]
    Refused {
        /// The NIC.
        address: PciAddress,
        /// The driver.
        driver: String,
    },

    /// The driver that it had would not take it again.
    #[error(
        "{driver} did not take {address} back; `dmesg` may say why, and --force lets the \
             kernel pick a driver"
    )]
    NotTakenBack {
        /// The NIC.
        address: PciAddress,
        /// The driver.
        driver: String,
    },

    /// A device file could not be given to a user.
    #[error("cannot give {} to user {user}: {cause}", node.display())]
    Owner {
        /// The file.
        node: PathBuf,
        /// The user's id.
        user: u32,
        /// The kernel's answer.
        cause: io::Error,
    },

    /// A file could not be written.
    #[error("cannot write {}: {cause}{}", path.display(),
        if cause.kind() == ErrorKind::PermissionDenied { "; run this as root" } else { "" })]
    Write {
        /// The file.
        path: PathBuf,
        /// The kernel's answer.
        cause: io::Error,
    },
}

impl Function {
    /// Sets the NIC aside for `auto`. After a failure it is with the driver that it had.
    pub fn bind(&self, options: &BindOptions) -> Result<Record, BindError> {
        let access = options.access;
        let check = || {
            self.require(self.obstacles_to_binding(access))?;
            self.require_unused(options.force)
        };
        check()?;
        let _lock = self.host().lock_records()?;
        // Another `bind` may have come first.
        check()?;
        let must_move = self.access() != Some(access);
        if must_move {
            self.require_idle()?;
        }
        self.host().load_modules(access);
        self.require(self.host().missing_module(access))?;

        let (driver, driver_override) = (self.driver(), self.driver_override());
        let earlier = self.record()?;
        let mut record = match earlier.clone() {
            // Binding twice must not forget the first driver.
            Some(earlier) if self.access().is_some() || driver.is_none() => earlier,
            _ => Record::new(self, access),
        };
        (record.access, record.ip) = (access, options.ip.or(record.ip));
        // The record comes first, so that `unbind` can mend an interrupted move.
        self.store(Some(&record)).map_err(writing(&self.record_path()))?;
        if must_move && let Err(error) = self.move_to(Some(access.driver()), Some(access.driver()))
        {
            if self.move_to(driver.as_deref(), driver_override.as_deref()).is_ok() {
                let _ = self.store(earlier.as_ref());
            }
            return Err(error);
        }
        if access != Access::Uio {
            self.free_held_pages();
        }
        self.keep_link_awake();
        Ok(record)
    }

    /// Gives the NIC back to the driver that it had. With `force`, one that has no usable record,
    /// or that its driver refuses, goes to whichever driver the kernel picks. Of a NIC that is
    /// gone, it removes the record. Of a card, it removes the virtual functions that were made.
    pub fn unbind(&self, force: bool) -> Result<(), BindError> {
        if self.is_divided() {
            return self.unbind_functions(force);
        }
        let record = match self.record() {
            Ok(Some(Record { card: Some(card), .. })) if self.is_nic() && !force => {
                return Err(SriovError::OneOfMany { function: self.address(), card }.into());
            }
            Ok(Some(record)) => Some(record),
            Ok(None) if force && self.is_nic() => None,
            Ok(None) => return Err(BindError::NotSetAside(self.address())),
            Err(_) if force => None,
            Err(error) => return Err(error.into()),
        };
        let _lock = self.host().lock_records()?;
        if self.is_nic() {
            self.require_idle()?;
            // If someone gave it to a kernel driver by hand, only the record is left to undo.
            if self.access().is_some() || self.driver().is_none() {
                self.give_back(record, force)?;
            }
        }
        self.free_held_pages();
        self.store(None).map_err(writing(&self.record_path()))
    }

    fn give_back(&self, record: Option<Record>, force: bool) -> Result<(), BindError> {
        if let Some(had) = record {
            match self.move_to(had.driver.as_deref(), had.driver_override.as_deref()) {
                Err(_) if force => {}
                Err(BindError::Refused { address, driver }) => {
                    return Err(BindError::NotTakenBack { address, driver });
                }
                moved => return moved,
            }
        }
        self.move_to(None, None)?;
        // A NIC that no driver takes is no longer set aside either.
        let _ = self.probe();
        Ok(())
    }

    /// Lets `user` open the NIC through VFIO.
    pub fn hand_to(&self, user: u32) -> Result<(), BindError> {
        let Some(node) = self.node(Access::Vfio) else { return Ok(()) };
        std::os::unix::fs::chown(&node, Some(user), None).map_err(|cause| BindError::Owner {
            node,
            user,
            cause,
        })
    }

    pub(super) fn require_unused(&self, force: bool) -> Result<(), BindError> {
        let uses = self.kernel_uses();
        if uses.is_empty() || force {
            return Ok(());
        }
        Err(BindError::Active { address: self.address(), uses })
    }

    /// What the kernel would lose with the NIC, each as a clause.
    fn kernel_uses(&self) -> Vec<String> {
        let interfaces = self.interfaces();
        if interfaces.is_empty() && self.interface_folder().is_some() {
            return vec!["its interface is in another network namespace".into()];
        }
        let mut uses = Vec::new();
        if !self.virtual_functions().is_empty() {
            uses.push("it has virtual functions".into());
        }
        for name in interfaces {
            if self.is_up(&name) {
                uses.push(format!("{name} is up"));
            }
            let mentions = |table| {
                let routes = read(&self.host().path(table)).unwrap_or_default();
                routes.split_whitespace().any(|field| field == name)
            };
            if ["proc/net/route", "proc/net/ipv6_route"].into_iter().any(mentions) {
                uses.push(format!("{name} carries a route"));
            }
        }
        uses
    }

    /// Unbinding from VFIO would block until its user left, and from UIO would not even wait.
    pub(super) fn require_idle(&self) -> Result<(), Error> {
        let Some(access) = self.access() else { return Ok(()) };
        self.require(self.other_user(access))?;
        // The kernel also knows of users that `/proc` hides from us.
        if access == Access::Vfio
            && let Err(Error::Unavailable(found)) = crate::bus::try_vfio_group(self)
        {
            let found = found.obstacles.into_iter();
            self.require(found.filter(|found| matches!(found, Obstacle::InUse { .. })))?;
        }
        Ok(())
    }

    pub(super) fn driver_override(&self) -> Option<String> {
        read(&self.path("driver_override")).filter(|name| name != "(null)" && !name.is_empty())
    }

    /// Leaves the NIC with `driver`, and `driver_override` holding `afterwards`.
    pub(super) fn move_to(
        &self,
        driver: Option<&str>,
        afterwards: Option<&str>,
    ) -> Result<(), BindError> {
        let set_override = |name: Option<&str>| {
            write(&self.path("driver_override"), &format!("{}\n", name.unwrap_or_default()))
        };
        if self.driver().as_deref() != driver {
            set_override(driver)?;
            // A killed owner leaves its rings running, and kernel drivers turn bus mastering on
            // before they reset. VFIO resets a NIC by itself.
            if self.access() == Some(Access::Uio) {
                self.reset();
            }
            if self.driver().is_some() {
                write(&self.path("driver/unbind"), &self.address().to_string())?;
            }
            if let Some(driver) = driver {
                self.host().load(driver);
                let probed = self.probe();
                if self.driver().as_deref() != Some(driver) {
                    probed?;
                    return Err(BindError::Refused {
                        address: self.address(),
                        driver: driver.into(),
                    });
                }
            }
        }
        set_override(afterwards)
    }

    fn probe(&self) -> Result<(), BindError> {
        write(&self.host().path("sys/bus/pci/drivers_probe"), &self.address().to_string())
    }
}

impl Host {
    /// Keeps other `bind`s and `unbind`s out until the file is dropped.
    pub(super) fn lock_records(&self) -> Result<File, BindError> {
        self.lock().map_err(writing(&self.records()))
    }

    /// The lock on all setting up, which only root can take.
    pub(crate) fn lock(&self) -> io::Result<File> {
        let folder = self.records();
        std::fs::create_dir_all(&folder)?;
        // Whatever root's umask, every user's `auto` reads the records.
        for folder in folder.ancestors().take(2) {
            std::fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        // Not the folder itself, which any user could lock.
        let file = File::create(folder.join("lock"))?;
        file.set_permissions(Permissions::from_mode(0o600))?;
        file.lock().map(|()| file)
    }

    pub(super) fn load_modules(&self, access: Access) {
        self.load(access.driver());
        if access == Access::Vfio {
            self.load(super::VFIO_IOMMU_MODULE);
        }
    }

    /// Tries to load a driver's module. The caller finds out whether the driver is there.
    fn load(&self, driver: &str) {
        if !self.path("sys/bus/pci/drivers").join(driver).exists() {
            let modprobe = read(&self.path("proc/sys/kernel/modprobe")).unwrap_or_default();
            let _ = Command::new(modprobe).args(["-q", "--", driver]).stdin(Stdio::null()).status();
        }
    }
}

pub(super) fn write(path: &Path, text: &str) -> Result<(), BindError> {
    std::fs::write(path, text).map_err(writing(path))
}

pub(super) fn writing(path: &Path) -> impl FnOnce(io::Error) -> BindError {
    move |cause| BindError::Write { path: path.into(), cause }
}
