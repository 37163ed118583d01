//! Makes a card's virtual functions and sets them aside, while Linux keeps the card. And back.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tagwire_os::PrivateFd;

use super::binding::{write, writing};
use super::{Access, BindError, Function, InterfaceAddress, Model, Obstacle, Record, read};
use crate::frame::Mac;
use crate::{Error, PciAddress};

/// Whether the kernel gives new functions to its own driver.
const AUTOPROBE: &str = "sriov_drivers_autoprobe";
const COUNT: &str = "sriov_numvfs";

/// Why a card's virtual functions were not made or removed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SriovError {
    /// The card cannot have any that Tagwire drives.
    #[error("{card} cannot have virtual functions, as {reason}")]
    Unsuited {
        /// The card.
        card: PciAddress,
        /// Why not, as a clause.
        reason: &'static str,
    },

    /// The card has some already.
    #[error("{card} has {count} virtual functions already; remove them with {}", if *are_ours {
        format!("`sudo tagwire unbind {card}`")
    } else {
        format!("`echo 0 | sudo tee /sys/bus/pci/devices/{card}/{COUNT}`")
    })]
    Exist {
        /// The card.
        card: PciAddress,
        /// How many.
        count: usize,
        /// Whether `tagwire bind` made them.
        are_ours: bool,
    },

    /// An address of the range belongs to something else.
    #[error("the range holds {ip}, which {owner} has; start it elsewhere")]
    AddressTaken {
        /// The address.
        ip: IpAddr,
        /// An interface or a NIC.
        owner: String,
    },

    /// The kernel did not make them.
    #[error(
        "the kernel made no virtual functions of {card}: {cause}. `dmesg` may say why, \
             and the firmware may have SR-IOV turned off"
    )]
    NotMade {
        /// The card.
        card: PciAddress,
        /// The kernel's answer.
        cause: String,
    },

    /// Each process needs an IOMMU group to itself.
    #[error(
        "the IOMMU cannot tell the virtual functions of {0} from other devices; move the \
             card to a slot with ACS, or share it with `tagwire serve`"
    )]
    NotIsolated(PciAddress),

    /// `ip` did not give a function its Ethernet address.
    #[error("cannot give {function} an Ethernet address with iproute2's `ip link set`: {cause}")]
    NoMac {
        /// The function.
        function: PciAddress,
        /// What `ip` said.
        cause: String,
    },

    /// Making them failed, and so did removing them.
    #[error("{}; and then {}. `sudo tagwire unbind {card}` tries to undo it again", errors[0], errors[1])]
    NotUndone {
        /// The card.
        card: PciAddress,
        /// The two failures.
        errors: Box<[BindError; 2]>,
    },

    /// One function was named, but they come and go together.
    #[error("{function} is a virtual function; `sudo tagwire unbind {card}` removes them all")]
    OneOfMany {
        /// The function.
        function: PciAddress,
        /// Its card.
        card: PciAddress,
    },
}

impl Function {
    /// The card that it is a virtual function of.
    pub fn card(&self) -> Option<Function> {
        Some(Function::new(self.host().clone(), self.link("physfn")?.parse().ok()?))
    }

    /// Its virtual functions, in the order of their numbers.
    pub fn virtual_functions(&self) -> Vec<Function> {
        let address = |number: usize| self.link(&format!("virtfn{number}"))?.parse().ok();
        (0..).map_while(address).map(|it| Function::new(self.host().clone(), it)).collect()
    }

    /// Whether [`bind_functions`](Self::bind_functions) has been run on it, and not undone.
    pub fn is_divided(&self) -> bool {
        self.card_record_path().exists()
    }

    /// Makes `count` virtual functions, and sets them aside for `auto` with the addresses from
    /// `first` on. None may be among `taken`, which gives addresses and their owners' names.
    /// `user` may then open them. After a failure the card is as it was.
    pub fn bind_functions(
        &self,
        count: usize,
        first: InterfaceAddress,
        taken: &[(IpAddr, String)],
        user: Option<u32>,
    ) -> Result<Vec<Record>, BindError> {
        self.plan(count, first, taken)?;
        let _lock = self.host().lock_records()?;
        // Another `bind` may have come first.
        let (interface, addresses) = self.plan(count, first, taken)?;
        self.host().load_modules(Access::Vfio);
        self.require(self.host().missing_module(Access::Vfio))?;
        if self.is_divided() {
            // Someone removed the functions by hand.
            self.remove_functions()?;
        }
        // The record comes first, so that `unbind` can mend an interrupted run.
        let autoprobe = read(&self.path(AUTOPROBE)).unwrap_or_else(|| "1".into());
        write(&self.card_record_path(), &format!("version=1\nautoprobe={autoprobe}\n"))?;
        self.make_functions(&interface, &addresses, user).map_err(|error| {
            match self.remove_functions() {
                Ok(()) => error,
                Err(undoing) => {
                    SriovError::NotUndone { card: self.address(), errors: [error, undoing].into() }
                        .into()
                }
            }
        })
    }

    /// The card's interface and the functions' addresses, unless something rules them out.
    fn plan(
        &self,
        count: usize,
        first: InterfaceAddress,
        taken: &[(IpAddr, String)],
    ) -> Result<(String, Vec<InterfaceAddress>), BindError> {
        let card = self.address();
        let unsuited = |reason| Err(SriovError::Unsuited { card, reason }.into());
        let number = |name| read(&self.path(name)).and_then(|it| it.parse().ok()).unwrap_or(0);
        let (most, present) = (number("sriov_totalvfs"), number(COUNT));
        if self.model() != Some(Model::Igb) {
            return unsuited("Tagwire drives only those of an Intel 82576; see `tagwire serve`");
        } else if most == 0 {
            return unsuited("the kernel sees no SR-IOV on it");
        } else if self.driver().as_deref() != Some("igb") {
            return unsuited(
                "Linux's igb driver must have it; `sudo tagwire unbind` gives it back",
            );
        } else if present > 0 {
            let are_ours = self.is_divided();
            return Err(SriovError::Exist { card, count: present, are_ours }.into());
        } else if !(1..=most).contains(&count) {
            let expected = format!("1 to {most} on {card}");
            return Err(
                Error::invalid("the number of functions", count.to_string(), expected).into()
            );
        }
        let Some(interface) = self.interfaces().into_iter().next() else {
            return unsuited("its interface is in another network namespace");
        };
        self.require(self.missing_iommu())?;

        let addresses = first.range(count)?;
        let records = self.host().readable_records().into_iter();
        let recorded = records
            .filter(|record| record.card != Some(card))
            .filter_map(|record| Some((record.ip?.ip(), record.address.to_string())));
        let mut taken = taken.iter().cloned().chain(recorded);
        match taken.find(|(ip, _)| addresses.iter().any(|wanted| wanted.ip() == *ip)) {
            Some((ip, owner)) => Err(SriovError::AddressTaken { ip, owner }.into()),
            None => Ok((interface, addresses)),
        }
    }

    fn make_functions(
        &self,
        interface: &str,
        addresses: &[InterfaceAddress],
        user: Option<u32>,
    ) -> Result<Vec<Record>, BindError> {
        let card = self.address();
        // Else each would be a kernel interface for a moment, which the host might configure.
        write(&self.path(AUTOPROBE), "0")?;
        let made = std::fs::write(self.path(COUNT), addresses.len().to_string());
        let functions = self.virtual_functions();
        if made.is_err() || functions.len() != addresses.len() {
            let cause = made.map_or_else(|it| it.to_string(), |()| "too few appeared".into());
            return Err(SriovError::NotMade { card, cause }.into());
        }
        for (number, function) in functions.iter().enumerate() {
            if !function.has_own_group() {
                return Err(SriovError::NotIsolated(card).into());
            }
            function.give_mac(interface, number)?;
            function.move_to(Some(Access::Vfio.driver()), Some(Access::Vfio.driver()))?;
            user.map_or(Ok(()), |user| function.hand_to(user))?;
        }
        self.restore_autoprobe()?;
        // Last, so that `auto` takes none that may yet be removed.
        let store = |(function, &ip): (&Function, _)| {
            let mut record = Record::new(function, Access::Vfio);
            (record.driver, record.driver_override) = (None, None);
            (record.ip, record.card) = (Some(ip), Some(card));
            function.store(Some(&record)).map_err(writing(&function.record_path())).map(|()| record)
        };
        functions.iter().zip(addresses).map(store).collect()
    }

    /// Bridges may share it.
    fn has_own_group(&self) -> bool {
        let members = self.host().functions_in(&self.path("iommu_group/devices"));
        members.iter().all(|member| member.address() == self.address() || !member.is_nic())
    }

    /// An address that the card's driver was given is one that the function cannot change.
    fn give_mac(&self, interface: &str, number: usize) -> Result<(), BindError> {
        let (number, mac) = (number.to_string(), Mac::random()?.to_string());
        let mut ip = Command::new("ip");
        ip.args(["link", "set", "dev", interface, "vf", &number, "mac", &mac]).stdin(Stdio::null());
        let cause = match ip.output() {
            Ok(output) if output.status.success() => return Ok(()),
            Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            Err(error) if error.kind() == ErrorKind::NotFound => "it is not in PATH".into(),
            Err(error) => error.to_string(),
        };
        Err(SriovError::NoMac { function: self.address(), cause }.into())
    }

    /// Undoes [`bind_functions`](Self::bind_functions), unless one of them is in use.
    pub(super) fn unbind_functions(&self, force: bool) -> Result<(), BindError> {
        let _lock = self.host().lock_records()?;
        self.virtual_functions().iter().try_for_each(|function| function.require_unused(force))?;
        self.remove_functions()
    }

    /// Keeps every process from a function, unless one has it. Else the kernel would wait for that
    /// process to end before it removed the function, and nothing could interrupt it.
    fn keep_idle(&self) -> Result<Option<PrivateFd>, Error> {
        self.require_idle()?;
        let node = self.access().and_then(|access| self.node(access)).filter(|node| node.exists());
        node.map(|_| crate::bus::open_vfio_group(self)).transpose()
    }

    fn remove_functions(&self) -> Result<(), BindError> {
        let functions = self.virtual_functions();
        let _held = functions.iter().map(Function::keep_idle).collect::<Result<Vec<_>, _>>()?;
        let records = self.host().readable_records().into_iter();
        let recorded = records.filter(|record| record.card == Some(self.address()));
        let recorded = recorded.map(|record| Function::new(self.host().clone(), record.address));
        for function in recorded.chain(functions) {
            function.store(None).map_err(writing(&function.record_path()))?;
        }
        if self.is_nic() {
            write(&self.path(COUNT), "0")?;
            self.restore_autoprobe()?;
        }
        let record = self.card_record_path();
        std::fs::remove_file(&record).map_err(writing(&record))
    }

    fn restore_autoprobe(&self) -> Result<(), BindError> {
        let was_off = read(&self.card_record_path()).is_some_and(|it| it.contains("autoprobe=0"));
        write(&self.path(AUTOPROBE), if was_off { "0" } else { "1" })
    }

    /// Its name is no address, so `auto` passes it by.
    fn card_record_path(&self) -> PathBuf {
        self.record_path().with_added_extension("vfs")
    }

    /// [`Obstacle::CardDown`], for a virtual function whose card cannot answer it.
    pub(super) fn card_down(&self) -> Option<Obstacle> {
        let card = self.card()?;
        let interface = card.interfaces().into_iter().find(|name| !card.is_up(name))?;
        Some(Obstacle::CardDown { interface })
    }
}
