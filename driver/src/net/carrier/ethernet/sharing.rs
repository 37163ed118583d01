//! A process's endpoints share a NIC, each with a port of its own.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::io::Errno;
use tagwire_os::{BiasedLock, Listener, PerProcess, fork, out_of_line};

use super::interface::Interface;
use crate::host::InterfaceAddress;
use crate::net::carrier::capture::Capture;
use crate::xdp::KernelInterface;
use crate::{DeviceKind, DeviceSpec, Error, Job, Locator, Options};

/// A NIC that this process has open.
struct Entry {
    name: Option<String>,
    options: Options,
    interface: Arc<BiasedLock<Interface>>,
    _claim: Option<Listener>,
}

fn registry() -> MutexGuard<'static, Vec<Entry>> {
    static REGISTRY: PerProcess<Mutex<Vec<Entry>>> = PerProcess::new();
    REGISTRY.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// The options in order, each spelt as an open NIC's is.
fn spelt(options: &Options) -> Result<Vec<String>, Error> {
    let mut options = options.clone();
    // An IPv6 address has many spellings.
    if let Some(ip) = InterfaceAddress::take(&mut options)? {
        options.set_default("ip", ip);
    }
    Ok(options.sorted())
}

/// Fails unless each of the options `given` is one that the NIC was `opened` with.
pub fn check_options(what: &str, given: &Options, opened: &Options) -> Result<(), Error> {
    let opened = spelt(opened)?;
    let Some(other) = spelt(given)?.into_iter().find(|it| !opened.contains(it)) else {
        return Ok(());
    };
    Err(Error::invalid(what, other, format!("what it was opened with: {}", opened.join(","))))
}

/// What makes two device names mean one NIC.
pub fn identity(spec: &DeviceSpec) -> String {
    let name = |kind| DeviceSpec { kind, options: Options::default() }.to_string();
    match &spec.kind {
        DeviceKind::EmuEth => {
            let mut options = spelt(&spec.options).unwrap_or_else(|_| spec.options.sorted());
            options.retain(|it| {
                it.starts_with("ip=") || it.starts_with("wire=") && it != "wire=default"
            });
            format!("emu-eth,{}", options.join(","))
        }
        DeviceKind::VhostUser(path) => {
            name(DeviceKind::VhostUser(std::path::absolute(path).unwrap_or(path.clone())))
        }
        DeviceKind::Xdp(given) => KernelInterface::identity(given),
        kind => name(kind.clone()),
    }
}

/// The same, but each `emu-eth` makes a new NIC on its wire, unless it asks for the address of another.
fn shared_identity(spec: &DeviceSpec) -> Option<String> {
    Some(identity(spec))
        .filter(|it| spec.kind != DeviceKind::EmuEth || it.starts_with("emu-eth,ip="))
}

/// Makes a name mean the same in any working folder, if a name can hold the full path.
fn anchored(mut spec: DeviceSpec) -> Box<DeviceSpec> {
    if let DeviceKind::VhostUser(path) = &mut spec.kind
        && let Ok(full) = std::path::absolute(&path)
        && full.to_str().is_some_and(|text| !text.contains(','))
    {
        *path = full;
    }
    Box::new(spec)
}

/// Keeps other processes off a NIC for which the kernel does not.
fn claim(kind: &DeviceKind, name: Option<&str>) -> Result<Option<Listener>, Error> {
    let (DeviceKind::EmuEth | DeviceKind::VhostUser(_), Some(name)) = (kind, name) else {
        return Ok(None);
    };
    let (user, digest) = (rustix::process::geteuid().as_raw(), Job::named(name).key());
    match Listener::bind(&format!("tagwire/nic/{user}/{digest:032x}")) {
        Err(error) if error.errno() == Errno::ADDRINUSE => Err(Error::NicTaken(name.to_owned())),
        bound => Ok(Some(bound?)),
    }
}

/// One port's hold on an interface. The last one closes the NIC.
pub struct Lease {
    pub local: Locator,
    /// A name that leads to this very NIC.
    pub device: Box<DeviceSpec>,
    /// `None` only while dropping.
    interface: Option<Arc<BiasedLock<Interface>>>,
    epoch: usize,
}

impl Lease {
    /// Finds or opens the interface that `spec` names, and has `bind` take a port of it.
    /// `prepare` is called only if it has to be opened.
    pub fn take(
        mut spec: DeviceSpec,
        prepare: impl FnOnce(&mut Options) -> Result<Capture, Error>,
        bind: impl FnOnce(&mut Interface) -> Result<Locator, Error> + Send,
    ) -> Result<Self, Error> {
        let (name, epoch) = (shared_identity(&spec), fork::epoch());
        let mut registry = registry();
        if let Some(entry) = registry.iter().find(|entry| name.is_some() && entry.name == name) {
            let what = "an option of a NIC that this process has open";
            check_options(what, &spec.options, &entry.options)?;
            let local = entry.interface.with(false, bind)?;
            let interface = Some(Arc::clone(&entry.interface));
            return Ok(Self { local, device: anchored(spec), interface, epoch });
        }
        let _claim = claim(&spec.kind, name.as_deref())?;
        let capture = prepare(&mut spec.options)?;
        let mut interface = Interface::open(spec.clone(), capture)?;
        let local = bind(&mut interface)?;
        interface.note_choices(&mut spec.options);
        let (name, options) = (shared_identity(&spec), spec.options.clone());
        // The lock is large, and its copies would be on the stack while the NIC opens.
        let interface = out_of_line(|| Arc::new(BiasedLock::new(interface)));
        registry.push(Entry { name, options, interface: Arc::clone(&interface), _claim });
        Ok(Self { local, device: anchored(spec), interface: Some(interface), epoch })
    }

    /// Runs `operation` on the interface. Only endpoints that share a NIC can keep it waiting.
    #[inline(always)]
    pub fn with<R: Send>(&self, operation: impl FnOnce(&mut Interface) -> R + Send) -> R {
        let lock = self.interface.as_ref().expect("a lease has its interface until it is dropped");
        match lock.enter() {
            Some(mut entered) => operation(entered.get()),
            None => out_of_line(|| lock.with(true, operation)),
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lease({})", self.local)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // In a forked child the NIC is still the parent's.
        if self.epoch == fork::epoch() {
            // Held until the NIC is closed, so that no other thread finds it half closed.
            let (mut registry, port) = (registry(), self.local.port());
            self.with(|interface| interface.unbind(port));
            self.interface = None;
            registry.retain(|entry| Arc::strong_count(&entry.interface) > 1);
        }
    }
}
