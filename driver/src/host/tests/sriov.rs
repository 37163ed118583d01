//! Virtual functions. This machine's kernel never makes any, so no test here reaches `ip`.

use super::*;

const FUNCTIONS: [&str; 2] = ["0000:0a:10.0", "0000:0a:10.2"];

impl Machine {
    fn with_sriov() -> Self {
        let machine = Self::new();
        for (name, value) in [("totalvfs", "7"), ("numvfs", "0"), ("drivers_autoprobe", "1")] {
            machine.write(&sysfs(A, &format!("sriov_{name}")), value);
        }
        machine.write("sys/bus/pci/drivers/vfio-pci/unbind", "");
        machine
    }

    /// As `bind --vfs 2` leaves it.
    fn divided() -> Self {
        let machine = Self::with_sriov();
        machine.write(&sysfs(A, "sriov_numvfs"), "2");
        machine.write(&format!("run/tagwire/nics/{A}.vfs"), "version=1\nautoprobe=0");
        for (number, address) in FUNCTIONS.into_iter().enumerate() {
            for (name, value) in [("vendor", "0x8086"), ("device", "0x10ca"), ("class", "0x020000")]
            {
                machine.write(&sysfs(address, name), value);
            }
            machine.link(&sysfs(A, &format!("virtfn{number}")), &sysfs(address, ""));
            machine.link(&sysfs(address, "physfn"), &sysfs(A, ""));
            let group = format!("sys/kernel/iommu_groups/2{number}");
            machine.link(&sysfs(address, "iommu_group"), &group);
            machine.give(address, "vfio-pci");
            let record = format!("version=1\naccess=vfio\ncard={A}");
            machine.write(&format!("run/tagwire/nics/{address}"), &record);
        }
        machine
    }

    fn refusal(&self, count: usize, first: &str) -> BindError {
        let taken = [("192.0.2.100".parse().unwrap(), "eth9".into())];
        self.nic().bind_functions(count, first.parse().unwrap(), &taken, None).unwrap_err()
    }

    /// The card's settings, and the files among the records.
    fn state(&self) -> ([String; 2], Vec<String>) {
        let setting = |name| read(&self.nic().path(name)).unwrap();
        (["sriov_numvfs", "sriov_drivers_autoprobe"].map(setting), entries(&self.0.records()))
    }
}

#[test]
fn what_cannot_work_is_refused_before_anything_changes() {
    let machine = Machine::with_sriov();
    machine.write(&format!("run/tagwire/nics/{B}"), "version=1\naccess=vfio\nip=192.0.2.50/24");
    let before = machine.state();
    for (count, first, reason) in [
        (8, "192.0.2.1/24", "1 to 7"),
        (0, "192.0.2.1/24", "1 to 7"),
        (usize::MAX, "2001:db8::1/64", "1 to 7"),
        (4, "192.0.2.252/24", "ends after 3"),
        (3, "2001:db8::fe/120", "ends after 2"),
        (3, "192.0.2.98/24", "192.0.2.100, which eth9 has"),
        (3, "192.0.2.49/24", "192.0.2.50, which 0000:0a:00.1 has"),
    ] {
        assert_says(machine.refusal(count, first), &[reason]);
    }
    let refusal = || machine.refusal(2, "192.0.2.1/24");
    machine.remove(&sysfs(A, "iommu_group"));
    assert_says(refusal(), &["no IOMMU"]);
    machine.remove(&sysfs(A, "net/enp10s0f0"));
    assert_says(refusal(), &["another network namespace"]);
    assert_eq!(machine.state(), before);
    machine.write(&sysfs(A, "sriov_numvfs"), "3");
    assert_says(refusal(), &["has 3 virtual functions already", "echo 0"]);
    machine.give(A, "vfio-pci");
    assert_says(refusal(), &["igb driver must have it"]);
    machine.write(&sysfs(A, "device"), "0x10d3");
    assert_says(refusal(), &["82576"]);
    assert_eq!(machine.state().1, before.1);
}

#[test]
fn a_failure_half_way_is_undone() {
    let machine = Machine::with_sriov();
    let untouched = (["0", "1"].map(String::from), vec!["lock".into()]);
    assert_says(machine.refusal(2, "192.0.2.1/24"), &["made no virtual functions", "SR-IOV"]);
    assert_eq!(machine.state(), untouched);

    // This function appears in its card's group.
    machine.link(&sysfs(A, "virtfn0"), &sysfs(FUNCTIONS[0], ""));
    machine.link(&sysfs(FUNCTIONS[0], "iommu_group"), "sys/kernel/iommu_groups/7");
    assert_says(machine.refusal(1, "192.0.2.1/24"), &["ACS"]);
    assert_eq!(machine.state(), untouched);
}

#[test]
fn a_card_stays_with_linux_until_all_its_functions_are_idle_and_removed() {
    let machine = Machine::divided();
    let (before, function) = (machine.state(), machine.0.find(FUNCTIONS[0]).unwrap());
    let force = BindOptions { force: true, ..BindOptions::default() };
    assert_says(machine.nic().bind(&force).unwrap_err(), &["keeps it for its 2 virtual functions"]);
    assert_says(machine.refusal(2, "192.0.2.1/24"), &["already", "tagwire unbind"]);
    assert_says(function.unbind(false).unwrap_err(), &[&format!("tagwire unbind {A}")]);
    let problem = |access| function.examine(access, &mut Default::default()).unwrap_err();
    assert_says(problem(Access::Vfio), &["ip link set dev enp10s0f0 up"]);
    assert_says(problem(Access::Uio), &["needs VFIO"]);
    machine.link("proc/41/fd/9", "dev/vfio/21");
    assert_says(machine.nic().unbind(true).unwrap_err(), &[FUNCTIONS[1], "in use by process 41"]);
    assert_eq!(machine.state().0, before.0);
    assert!(before.1.iter().all(|record| machine.state().1.contains(record)));

    machine.remove("proc/41");
    machine.nic().unbind(false).unwrap();
    assert_eq!(machine.state(), (["0", "0"].map(String::from), vec!["lock".into()]));
}

#[test]
fn the_records_of_an_unplugged_card_can_be_removed() {
    let machine = Machine::divided();
    machine.remove("sys/bus/pci/devices");
    machine.0.find_to_unbind(A).unwrap().unbind(false).unwrap();
    assert_eq!(entries(&machine.0.records()), ["lock"]);
}

#[test]
fn auto_keeps_a_process_to_its_function_and_says_when_none_is_left() {
    let machine = Machine::divided();
    let first = || machine.0.open_free(|record| Ok(record.address.to_string())).unwrap();
    assert_eq!(first(), FUNCTIONS[0]);
    machine.link("proc/self/fd/9", "dev/vfio/21");
    assert_eq!(first(), FUNCTIONS[1]);

    machine.write("proc/41/comm", "rank");
    machine.link("proc/41/fd/9", "dev/vfio/20");
    let busy = |record: &Record| {
        let function = machine.0.function(record.address).unwrap();
        Err::<(), _>(function.blocked(function.in_use(Access::Vfio)))
    };
    let error = machine.0.open_free(busy).unwrap_err();
    assert!(matches!(error, Error::Unavailable(_)), "an endpoint would go on with emu");
    assert_says(error, &["no virtual function is free: 2 in use by process 41 (rank)", "serve"]);

    let down = |record: &Record| {
        let function = machine.0.function(record.address).unwrap();
        function.require(function.card_down())
    };
    assert!(matches!(machine.0.open_free(down), Err(Error::Unavailable(_))));
    let mute = machine.0.open_free(|_| Err::<(), _>(Error::Timeout("answer")));
    assert!(matches!(mute, Err(Error::Timeout(_))));
}
