# shellcheck shell=bash disable=SC2154,SC2034 # It shares $kind, $a, $b, $said and $as with `run`.
# The cases of `tagwire devices`, `bind`, `unbind` and `doctor`.

give_back_pair() {
  local address
  for address in "$a" "$b"; do [ ! -e "/run/tagwire/nics/$address" ] || give_back "$address"; done
}

round_trip() {
  local driver interface
  driver=$(driver_of "$a") interface=$(interface_of "$a")
  ip address add 192.0.2.7/25 dev "$interface"
  ip link set "$interface" up
  says 1 "$interface is up" "$interface carries a route" --force -- tagwire bind "$interface"
  [[ $(driver_of "$a") = "$driver" && ! -e /run/tagwire/nics/$a ]] || fail "a refusal moved $a"
  says 0 "vfio:$a,ip=192.0.2.7/25" -- tagwire bind --force "$interface"
  says 0 "vfio:$a,ip=192.0.2.9/24" -- tagwire bind "vfio:$a,ip=192.0.2.9/24"
  says 1 '"mtu": expected ip' -- tagwire bind "vfio:$a,mtu=9000"
  says 1 "--ip contradicts" -- tagwire bind "vfio:$a,ip=192.0.2.9/24" --ip 192.0.2.8/24
  says 1 "--uio contradicts" -- tagwire bind "vfio:$a" --uio
  says 0 "vfio:$a,ip=192.0.2.8/24" -- tagwire bind "${a#0000:}" --ip 192.0.2.8/24
  says 0 "$a  $kind" "yes, as vfio:$a,ip=192.0.2.8/24" "bound to $driver" -- tagwire devices
  says 0 "vfio:$a,ip=192.0.2.8/24 is ready" -- tagwire doctor
  says 2 "one host" -- tagwire bind "$a" --ip 192.0.2.255/24
  says 1 "one host" -- tagwire doctor "vfio:$a,ip=127.0.0.1/8"
  says 1 "network 192.0.2.8/24" -- tagwire doctor "vfio:$a,gateway=198.51.100.1"
  says 0 "is ready" -- tagwire doctor "vfio:$a,ip=198.51.100.2/24,gateway=198.51.100.1"
  says 0 "back with $driver as" -- tagwire unbind "$interface"
  [ "$(<"/sys/bus/pci/devices/$a/driver_override")" = "(null)" ] || fail "an override was left"
  says 1 "was not set aside" -- tagwire unbind "$a"
}

case_commands() {
  local interface
  each_pair give_back_pair
  says 1 "no NIC has been set aside" -- nic-checks auto - open
  explained "vfio:$PCI_A" "not to vfio-pci" "tagwire bind $PCI_A"
  explained vfio:7f:00.0 "no such PCI device"
  says 1 "no driver for PCI id 8086:29c0" -- tagwire bind --force 00:00.0
  says 1 "iommu=pt" -- tagwire bind --uio "$PCI_A"
  each_pair round_trip

  interface=$(interface_of "$PCI_A")
  ip netns add elsewhere
  ip link set "$interface" netns elsewhere
  says 1 "another network namespace" -- tagwire bind "$PCI_A"
  ip -n elsewhere link set "$interface" netns 1

  set_aside vfio "$PCI_A" "$PCI_B"
  nic-checks - - auto
  says 0 "0 lost, 0 damaged" -- tagwire perf frames --tx "vfio:$PCI_A" --rx "vfio:$PCI_B" --count 2000
  says 0 "\"device\": \"vfio:$PCI_A\"" -- tagwire devices --json
  says 0 -- tagwire bind "$PCI_A" --ip 192.0.2.1/24
  says 0 -- tagwire bind "$PCI_B" --ip 198.51.100.1/24
  nic-checks "vfio:$PCI_A" - ports
  echo version=2 >"/run/tagwire/nics/$PCI_A"
  says 1 "version 2" -- tagwire unbind "$PCI_A"
  says 0 "back with virtio-pci" -- tagwire unbind --force "$PCI_A"

  set_aside vfio "$PCI_A"
  sed -i s/^driver=.*/driver=absent/ "/run/tagwire/nics/$PCI_A"
  says 1 "absent did not take" --force -- tagwire unbind "$PCI_A"
  says 0 "back with virtio-pci" -- tagwire unbind --force "$PCI_A"
  set_aside vfio "$PCI_A"
  echo 1 >"/sys/bus/pci/devices/$PCI_A/remove"
  says 0 "its record is removed" -- tagwire unbind "$PCI_A"
  echo 1 >/sys/bus/pci/rescan
}

# Following the remedies to the letter must be enough, for default options and for large ones.
unprivileged() {
  local nobody=(env PATH=/run/tools:/usr/bin setpriv --reuid 65534 --regid 65534 --clear-groups)
  local device needed
  set_aside vfio "$a" "$b"
  as=("${nobody[@]}")
  explained "vfio:$a" "no permission" "chown 65534 /dev/vfio/$(group_of "$a")"
  says 1 "run this as root" -- "${as[@]}" tagwire unbind "$a"
  says 0 -- tagwire bind "$a" --user nobody
  says 0 -- tagwire bind "$b" --user 65534
  for device in "vfio:$a" "vfio:$a,mtu=9000,ring=1024"; do
    as=(prlimit --memlock=65536 "${nobody[@]}")
    explained "$device" "KiB needed, 64 KiB allowed" "ulimit -l"
    needed=${said#*ulimit -l } needed=${needed%%\`*}
    as=(prlimit "--memlock=$((needed << 10))" "${nobody[@]}")
    says 0 "is ready" -- "${as[@]}" tagwire doctor "$device"
    says 0 -- "${as[@]}" nic-checks "$device" - open
  done
  "${as[@]}" nic-checks "vfio:$a" "vfio:$b" rings || fail "$kind as a user who is not root"
  as=()
}

case_unprivileged() {
  # The build folder may be closed to other users.
  install -D -t /run/tools "$(command -v tagwire)" "$(command -v nic-checks)"
  each_pair unprivileged
}

case_no_iommu() {
  explained "vfio:$PCI_A" "there is no IOMMU" "intel_iommu=on" "bind --uio"
  says 1 "there is no IOMMU" -- tagwire bind "$PCI_A"
  [ "$(driver_of "$PCI_A")" = virtio-pci ] || fail "a refusal moved $PCI_A"
}

case_huge_pages() {
  local advised
  set_aside uio "$PCI_A"
  echo 0 >/proc/sys/vm/nr_hugepages
  explained "uio:$PCI_A" "too few huge pages" "0 free" "sysctl vm.nr_hugepages="
  advised=${said#*nr_hugepages=}
  echo "${advised%%\`*}" >/proc/sys/vm/nr_hugepages
  # Not every machine has it mounted.
  umount /dev/hugepages
  says 0 -- nic-checks "uio:$PCI_A" - open
  as=(setpriv --bounding-set -sys_admin)
  explained "uio:$PCI_A" CAP_SYS_ADMIN
  as=()
}

# Nothing but a reboot undoes it.
case_lockdown() {
  local driver
  set_aside uio "$PCI_A"
  [ ! -e "/run/tagwire/nics/$PCI_B" ] || give_back "$PCI_B"
  driver=$(driver_of "$PCI_B")
  mount -t securityfs securityfs /sys/kernel/security
  says 0 "is ready" -- tagwire doctor "uio:$PCI_A"
  echo integrity >/sys/kernel/security/lockdown
  explained "uio:$PCI_A" "locked down" "Secure Boot"
  says 1 "locked down" -- tagwire bind --uio "$PCI_B"
  [[ $(driver_of "$PCI_B") = "$driver" && ! -e /run/tagwire/nics/$PCI_B ]] || fail "a refusal moved $PCI_B"
  umount /sys/kernel/security
  says 1 "locked down" -- nic-checks "uio:$PCI_A" - open
  give_back "$PCI_A"
}

case_modules() {
  explained "vfio:$PCI_A" "modprobe vfio-pci"
  says 0 "0000:01:0a.0 is set aside" -- tagwire bind 01:0A.0
  set_aside vfio "$PCI_B"
  rmmod vfio_iommu_type1
  explained "vfio:$PCI_A" "modprobe vfio_iommu_type1"
  give_back "$PCI_B"
}

# It also shows VFIO on ordinary pages, with nothing to make them adjacent.
case_one_group() {
  echo never >/sys/kernel/mm/transparent_hugepage/enabled
  set_aside vfio "$PCI_A"
  explained "vfio:$PCI_A" "group $(group_of "$PCI_A") is not viable" "$PCI_B (virtio-pci)"
  set_aside vfio "$PCI_B"
  nic-checks "vfio:$PCI_A" "vfio:$PCI_B" rings reopen fork
}

case_no_interrupt_remapping() {
  explained "$NIC_A" "does not remap interrupts" allow_unsafe_interrupts
  echo 1 >/sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts
  says 0 "$NIC_A is ready" -- tagwire doctor "$PCI_A"
}
