# shellcheck shell=bash disable=SC2154 # `run` sets $kind, $a and $b.
# The cases that move frames, on every kind of NIC. Each leaves the NICs as `bind` can take them.

traffic() {
  set_aside "$1" "$a" "$b"
  nic-checks "$1:$a" "$1:$b" rings || fail "$kind under $1"
  # The 82574's driver has one queue.
  [ "$kind" = e1000e ] || nic-checks "$1:$a" "$1:$b" queues || fail "$kind's queues under $1"
}
case_vfio() { each_pair traffic vfio; }
case_uio() { each_pair traffic uio; }

linux_peer() {
  set_aside "$1" "$a"
  [ "$(driver_of "$b")" = "${kind/virtio/virtio-pci}" ] || give_back "$b"
  nic-checks "$1:$a" "$(interface_of "$b")" linux || fail "$kind with Linux under $1"
}
case_linux_peer() { each_pair linux_peer vfio; }
case_linux_peer_uio() { each_pair linux_peer uio; }

free_pages() { awk '$1 == "HugePages_Free:" { print $2 }' /proc/meminfo; }

# Usage: held_pages FREE_BEFORE. Each NIC's pages outlive its killed owner, until an open or unbind.
held_pages() {
  local held=$(($1 - $(free_pages)))
  ((held >= 2)) || fail "only $held huge pages outlived the owner of two ${kind}s"
  nic-checks "uio:$a" - open
  (($1 - $(free_pages) == held / 2)) || fail "opening one $kind did not free just its own pages"
  give_back "$b"
  (($(free_pages) == $1)) || fail "unbind did not free the pages of $kind"
  set_aside uio "$b"
}

# Kills a process in the middle of its DMA. Its NICs must be its alone before, and work after.
lifetime() {
  local flood command free
  set_aside "$1" "$a" "$b"
  free=$(free_pages)
  exec 3< <(exec nic-checks "$1:$a" "$1:$b" flood)
  flood=$!
  read -r -t 120 _ <&3 || fail "$kind did not start under $1"
  explained "$1:$a" "in use by process $flood (nic-checks)"
  says 1 "in use by process $flood" -- tagwire unbind --force "$a"
  kill -KILL "$flood" || fail "the flood on $kind did not survive the other process"
  wait "$flood" || true
  command=$(od -An -tu2 -j4 -N2 "/sys/bus/pci/devices/$a/config")
  (((command & 4) == 0)) || fail "$kind is still a bus master after its process died"
  [ "$1" = vfio ] || held_pages "$free"
  nic-checks "$1:$a" "$1:$b" reopen fork || fail "$kind after SIGKILL under $1"
}
case_lifetime() { each_pair lifetime vfio; }
case_lifetime_uio() { each_pair lifetime uio; }

# Makes an e1000e fetch a descriptor from an address that the IOMMU has not mapped.
case_stray_dma() {
  local device=/sys/bus/pci/devices/$PCI_A bar register
  explained "$NIC_A" "would block UIO's physical addresses" "iommu=pt"
  read -r bar _ <"$device/resource"
  printf '\6' | dd of="$device/config" bs=1 seek=4 status=none
  # TDBAL, TDLEN, TCTL and TDT.
  for register in 0x3800=0x100000 0x3808=128 0x400=2 0x3818=1; do
    devmem $((bar + ${register%=*})) 32 "${register#*=}"
  done
  sleep 1
}
