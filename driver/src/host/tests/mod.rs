//! Discovery and explanations, on a made-up machine. The guests of `scripts/proofs/nics` cover
//! what needs a kernel.

mod platform;
mod sriov;

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::*;

const A: &str = "0000:0a:00.0";
const B: &str = "0000:0a:00.1";

/// A dual-port 82576 in IOMMU group 7, and an unprivileged process.
struct Machine(Host);

impl Machine {
    fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("tagwire-host-{}-{}", std::process::id(), COUNT.fetch_add(1, Relaxed));
        let machine = Self(Host { root: std::env::temp_dir().join(name) });
        machine.write("sys/kernel/iommu_groups/7/type", "DMA-FQ");
        machine.write("proc/self/status", "VmLck:\t 0 kB\nCapEff:\t0000000000000000");
        machine.write("proc/self/limits", "Max locked memory   unlimited  unlimited  bytes");
        for (address, interface) in [(A, "enp10s0f0"), (B, "enp10s0f1")] {
            for (name, value) in [("vendor", "0x8086"), ("device", "0x10c9"), ("class", "0x020000")]
            {
                machine.write(&sysfs(address, name), value);
            }
            machine.write(&sysfs(address, &format!("net/{interface}/flags")), "0x1002");
            machine.write(&format!("sys/kernel/iommu_groups/7/devices/{address}"), "");
            machine.link(&sysfs(address, "iommu_group"), "sys/kernel/iommu_groups/7");
            machine.give(address, "igb");
        }
        machine
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        self.write(path, "");
        self.remove(path);
        symlink(self.0.path(target), self.0.path(path)).unwrap();
    }

    fn remove(&self, path: &str) {
        let path = self.0.path(path);
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
    }

    fn give(&self, address: &str, driver: &str) {
        self.write(&format!("sys/bus/pci/drivers/{driver}/unbind"), "");
        self.remove(&sysfs(address, "driver"));
        self.link(&sysfs(address, "driver"), &format!("sys/bus/pci/drivers/{driver}"));
    }

    fn nic(&self) -> Function {
        self.0.find(A).unwrap()
    }

    fn explanation(&self, access: Access) -> String {
        self.nic().examine(access, &mut Default::default()).unwrap_err().to_string()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0.root);
    }
}

fn sysfs(address: &str, name: &str) -> String {
    format!("sys/bus/pci/devices/{address}/{name}")
}

#[track_caller]
fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "no {part:?} in: {text}");
    }
}

#[test]
fn a_nic_is_found_by_each_of_its_names() {
    let machine = Machine::new();
    machine.write(&format!("run/tagwire/nics/{A}"), "version=1\naccess=vfio\ninterface=old0");
    for name in [A, "0A:00.0", " 0000:0A:00.0 ", "VFIO:0a:00.0", "enp10s0f0", "old0"] {
        assert_eq!(machine.0.find(name).unwrap().address().to_string(), A, "{name}");
    }
    assert_says(machine.0.find("lo").unwrap_err(), &["\"lo\"", "tagwire devices"]);
    assert_says(machine.0.find("0b:00.0").unwrap_err(), &["0000:0b:00.0", "no such PCI device"]);
}

#[test]
fn a_name_that_fits_two_nics_is_refused_with_both_addresses() {
    let machine = Machine::new();
    let remember = |address, name| {
        let text = format!("version=1\naccess=vfio\ninterface={name}");
        machine.write(&format!("run/tagwire/nics/{address}"), &text);
    };
    remember(A, "enp10s0f0");
    assert_eq!(machine.0.find("enp10s0f0").unwrap().address().to_string(), A);
    remember(A, "enp10s0f1");
    assert_says(machine.0.find("enp10s0f1").unwrap_err(), &[A, B]);
    [A, B].into_iter().for_each(|address| remember(address, "old0"));
    assert_says(machine.0.find("old0").unwrap_err(), &[A, B]);
}

#[test]
fn only_network_controllers_are_listed() {
    let machine = Machine::new();
    machine.write(&sysfs("0000:00:1f.2", "class"), "0x010601");
    let listed: Vec<_> = machine.0.nics().iter().map(|nic| nic.address().to_string()).collect();
    assert_eq!(listed, [A, B]);
}

#[test]
fn every_obstacle_is_reported_at_once() {
    let machine = Machine::new();
    machine.write("proc/self/limits", "Max locked memory   65536  65536  bytes");
    let expected = [
        "sudo modprobe vfio-pci",
        "bound to igb",
        "sudo tagwire bind 0000:0a:00.0",
        "group 7 is not viable: it also holds 0000:0a:00.1 (igb)\n",
        "64 KiB allowed",
        "ulimit -l ",
    ];
    assert_says(machine.explanation(Access::Vfio), &expected);
}

#[test]
fn a_bridge_or_a_stub_leaves_a_group_viable() {
    let machine = Machine::new();
    for driver in ["pcieport", "pci-stub", "vfio-pci"] {
        machine.give(B, driver);
        assert!(!machine.explanation(Access::Vfio).contains("viable"), "{driver}");
    }
    machine.give(B, "uio_pci_generic");
    assert_says(machine.explanation(Access::Vfio), &["not viable"]);
}

#[test]
fn a_missing_iommu_is_blamed_on_the_firmware_or_the_kernel() {
    let machine = Machine::new();
    machine.write("sys/kernel/iommu_groups/7/name", "vfio-noiommu");
    assert_says(machine.explanation(Access::Vfio), &["reports none", "VT-d", "--uio"]);
    machine.write("sys/firmware/acpi/tables/DMAR", "");
    assert_says(machine.explanation(Access::Vfio), &["kernel does not use it", "intel_iommu=on"]);
}

#[test]
fn uio_needs_an_idle_iommu_privileges_and_huge_pages() {
    let machine = Machine::new();
    assert_says(machine.explanation(Access::Uio), &["iommu=pt"]);
    machine.write("sys/kernel/iommu_groups/7/type", "identity");
    let pool = "HugePages_Total: 5\nHugePages_Free: 2\nHugePages_Rsvd: 1\nHugepagesize: 2048 kB";
    machine.write("proc/meminfo", pool);
    assert_says(machine.explanation(Access::Uio), &["CAP_SYS_ADMIN", "1 free", "vm.nr_hugepages="]);
}

#[test]
fn a_user_is_named_and_keeps_the_nic_even_from_force() {
    let machine = Machine::new();
    machine.give(A, "vfio-pci");
    machine.write("proc/41/comm", "qemu");
    machine.link("proc/41/fd/9", "dev/vfio/7");
    assert_says(machine.explanation(Access::Vfio), &["in use by process 41 (qemu)"]);
    assert_says(machine.nic().unbind(true).unwrap_err(), &["in use by process 41 (qemu)"]);
}

#[test]
fn bind_leaves_alone_a_nic_that_the_kernel_uses() {
    let machine = Machine::new();
    let refusal = || machine.nic().bind(&BindOptions::default()).unwrap_err();
    machine.write("proc/net/route", "Iface\tDestination\nenp10s0f0\t00000000");
    assert_says(refusal(), &["enp10s0f0 carries a route", "--force"]);
    machine.write(&sysfs(A, "net/enp10s0f0/flags"), "0x1003");
    assert_says(refusal(), &["enp10s0f0 is up"]);
    machine.remove(&sysfs(A, "net/enp10s0f0"));
    assert_says(refusal(), &["another network namespace"]);
    assert!(!machine.0.records().exists());
}

#[test]
fn a_nic_is_reset_before_it_leaves_uio() {
    let machine = Machine::new();
    machine.give(A, "uio_pci_generic");
    machine.nic().unbind(true).unwrap();
    assert_eq!(read(&machine.nic().path("reset")).as_deref(), Some("1"));
}

#[test]
fn force_drops_the_record_of_a_nic_that_its_driver_refuses() {
    let machine = Machine::new();
    machine.write(&format!("run/tagwire/nics/{A}"), "version=1\naccess=vfio\ndriver=igb");
    // No driver of this machine ever takes a NIC.
    machine.remove(&sysfs(A, "driver"));
    assert_says(machine.nic().unbind(false).unwrap_err(), &["igb did not take", "--force"]);
    assert!(machine.nic().record_path().exists());
    machine.nic().unbind(true).unwrap();
    assert!(!machine.nic().record_path().exists());
    assert_eq!(read(&machine.nic().path("driver_override")).as_deref(), Some(""));
}

#[test]
fn the_record_of_an_unplugged_nic_can_be_removed() {
    let machine = Machine::new();
    let record = format!("run/tagwire/nics/{A}");
    let unbind = |name, force| machine.0.find_to_unbind(name).unwrap().unbind(force);
    machine.remove(&sysfs(A, ""));
    for name in [A, "old0"] {
        machine.write(&record, "version=1\naccess=vfio\ndriver=igb\ninterface=old0");
        assert_says(machine.0.find(name).unwrap_err(), &["no such PCI device"]);
        unbind(name, false).unwrap();
        assert!(!machine.0.path(&record).exists());
    }
    machine.write(&record, "version=9");
    assert_says(unbind(A, false).unwrap_err(), &[&format!("`sudo tagwire unbind --force {A}`")]);
    unbind(A, true).unwrap();
    assert_says(machine.0.find_to_unbind(A).unwrap_err(), &["no such PCI device"]);
}

#[test]
fn a_record_survives_writing_and_later_additions() {
    let text = "version=1\naccess=uio\nip=192.0.2.1/24\ndriver=igb\ninterface=eth0\n";
    let parse = |text: &str| Record::parse(A.parse().unwrap(), text);
    let record = parse(text).unwrap();
    assert_eq!(record.text(), text);
    assert_eq!(record.device().to_string(), "uio:0000:0a:00.0,ip=192.0.2.1/24");
    assert_eq!(parse(&format!("{text}\nlater=key\n")).unwrap(), record);
    assert_says(parse(&text.replace("=1\n", "=2\n")).unwrap_err(), &["version 2"]);
    assert_says(parse(&text.replace("/24", "/33")).unwrap_err(), &["192.0.2.1/33"]);
    assert_says(parse("").unwrap_err(), &["no version"]);
}

#[test]
fn auto_takes_the_first_nic_that_opens_or_gives_every_reason() {
    let machine = Machine::new();
    let open_b = |record: &Record| match record.address.to_string() {
        address if address == B => Ok(address),
        _ => Err(Error::Timeout("reset")),
    };
    assert_says(machine.0.open_free(open_b).unwrap_err(), &["no NIC has been set aside"]);
    machine.write(&format!("run/tagwire/nics/{A}"), "version=1\naccess=vfio");
    machine.write(&format!("run/tagwire/nics/{B}"), "version=9");
    let reasons = ["0000:0a:00.0: the device did not reset", "version 9"];
    assert_says(machine.0.open_free(open_b).unwrap_err(), &reasons);
    machine.write(&format!("run/tagwire/nics/{B}"), "version=1\naccess=vfio");
    assert_eq!(machine.0.open_free(open_b).unwrap(), B);
}

#[test]
fn auto_does_not_take_the_callers_mistake_for_a_busy_nic() {
    let machine = Machine::new();
    for address in [A, B] {
        machine.write(&format!("run/tagwire/nics/{address}"), "version=1\naccess=vfio");
    }
    let auto = |outcomes: [Result<(), Error>; 2]| {
        let mut outcomes = outcomes.into_iter();
        machine.0.open_free(|_| outcomes.next().unwrap())
    };
    let busy = || Err(machine.nic().blocked(machine.nic().in_use(Access::Vfio)));
    let unsuited = || Err(Error::invalid("the device option queues", "2", "at most 1"));
    let taken = Err(Error::PortTaken("192.0.2.1:7".parse().unwrap()));
    assert!(matches!(auto([busy(), busy()]), Err(Error::NoFreeNic(_))));
    assert!(matches!(auto([taken, Ok(())]), Err(Error::PortTaken(_))));
    assert!(matches!(auto([unsuited(), busy()]), Err(Error::Invalid { .. })));
    assert!(auto([unsuited(), Ok(())]).is_ok());
}
