//! What real machines do and QEMU's does not.

use rustix::io::Errno;

use super::*;

#[test]
fn a_refusal_by_vfio_is_blamed_on_what_caused_it() {
    let machine = Machine::new();
    let regions = |kind| {
        let text = format!("0x7f000000 0x7f00ffff {kind}\n0xfee00000 0xfeefffff msi");
        machine.write("sys/kernel/iommu_groups/7/reserved_regions", &text);
    };
    let blame = |errno| machine.nic().iommu_refusal(errno);
    let remapping = Some(Obstacle::NoInterruptRemapping);
    let reserved = Obstacle::ReservedRegions { regions: vec!["0x7f000000-0x7f00ffff".into()] };
    assert!(!reserved.remedy().contains("unsafe"));

    // On AMD's IOMMU, reserved regions never give EPERM.
    regions("direct");
    assert_eq!(
        [blame(Errno::PERM), blame(Errno::INVAL)],
        [remapping.clone(), Some(reserved.clone())]
    );
    machine.write(&sysfs(A, "iommu/intel-iommu/version"), "1:0");
    assert_eq!([blame(Errno::PERM), blame(Errno::NOMEM)], [Some(reserved), None]);
    regions("direct-relaxable");
    assert_eq!([blame(Errno::PERM), blame(Errno::INVAL)], [remapping, None]);

    machine.write("proc/interrupts", " 24:  0  IR-PCI-MSI 32768-edge  nvme0q0");
    assert_eq!(blame(Errno::PERM), None);
    machine.remove("proc/interrupts");
    machine.write("sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts", "Y");
    assert_eq!(blame(Errno::PERM), None);
}

#[test]
fn lockdown_rules_out_uio_before_the_nic_is_taken() {
    let machine = Machine::new();
    machine.remove(&sysfs(A, "iommu_group"));
    machine.write("sys/kernel/security/lockdown", "[none] integrity confidentiality");
    assert!(!machine.explanation(Access::Uio).contains("locked down"));
    for levels in ["none [integrity] confidentiality", "none integrity [confidentiality]"] {
        machine.write("sys/kernel/security/lockdown", levels);
        assert_says(machine.explanation(Access::Uio), &["locked down", "Secure Boot"]);
        let uio = BindOptions { access: Access::Uio, force: true, ip: None };
        assert_says(machine.nic().bind(&uio).unwrap_err(), &["locked down"]);
        assert!(!machine.0.records().exists() && !machine.nic().path("driver_override").exists());
    }
}

#[test]
fn bind_turns_aspm_off_at_both_ends_of_an_82574s_link() {
    let machine = Machine::new();
    let port = machine.0.path("sys/devices/pci0000:00/0000:00:1c.0");
    fs::create_dir_all(&port).unwrap();
    fs::rename(machine.0.path("sys/bus/pci/devices").join(A), port.join(A)).unwrap();
    symlink(port.join(A), machine.0.path("sys/bus/pci/devices").join(A)).unwrap();
    let ends = [(port.join(A).join("config"), 0xe0), (port.join("config"), 0x40)];
    for (config, express) in &ends {
        let mut bytes = [0; 256];
        (bytes[0x34], bytes[0xc8], bytes[0xc9]) = (0xc8, 1, *express as u8);
        (bytes[*express], bytes[express + 0x10]) = (0x10, 0x43);
        fs::write(config, bytes).unwrap();
    }
    machine.write(&sysfs(A, "link/l1_aspm"), "1");
    machine.give(A, "vfio-pci");
    let after_bind = || {
        machine.nic().bind(&BindOptions::default()).unwrap();
        let controls = ends.each_ref().map(|(config, at)| fs::read(config).unwrap()[at + 0x10]);
        (controls, read(&machine.nic().path("link/l1_aspm")).unwrap())
    };
    assert_eq!(after_bind(), ([0x43; 2], "1".into()), "an 82576 is left alone");
    machine.write(&sysfs(A, "device"), "0x10d3");
    assert_eq!(after_bind(), ([0x40; 2], "0".into()));
    assert!(machine.nic().keep_link_awake());

    // A switch that reads as something else afterwards did not work.
    machine.write(&sysfs(A, "link/l0s_aspm"), "11");
    assert!(!machine.nic().keep_link_awake());
}

#[test]
fn unbind_frees_the_pages_that_a_killed_owner_left_to_that_nic() {
    let machine = Machine::new();
    let files = [A, B].map(|address| machine.0.find(address).unwrap().page_file(1));
    files.iter().for_each(|file| machine.write(file.to_str().unwrap(), ""));
    machine.give(A, "uio_pci_generic");
    machine.write(&sysfs(A, "uio/uio0/name"), "");
    machine.link("proc/41/fd/9", "dev/uio0");
    machine.nic().unbind(true).unwrap_err();
    assert!(files[0].exists());
    machine.remove("proc/41");
    machine.nic().unbind(true).unwrap();
    assert_eq!(files.map(|file| file.exists()), [false, true]);
}
