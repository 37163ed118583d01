# shellcheck shell=bash
# The cases of who may have an interface, and of what they are told.
# shellcheck disable=SC2154 # The other cases' files set them.

sigkill() {
  echo_on xdp:eth0 7
  has_program second || fail "no program is attached"
  says "in use by another Tagwire process" second tagwire doctor xdp:eth0
  says "tagwire serve xdp:eth0" second carrier-checks xdp:eth0 192.0.2.1:9
  for _ in 1 2 3; do
    # The next one does not even wait for this one to end.
    kill -KILL "${started[-1]}"
    echo_on xdp:eth0 "$((10 + ${#started[@]}))"
  done
  says "$echoed" carrier-checks xdp:eth0 192.0.2.2:13
  stop
  ! has_program second || fail "a killed process left its program"
  kernel_works 13
  stop
}

foreign_program() {
  local mode before object
  object=$(dpkg -L libxdp1 | grep /xdp-dispatcher.o)
  for mode in xdpdrv xdpgeneric; do
    # `ip` may mount a BPF file system.
    unshare --mount ip link set eth0 "$mode" object "$object" section xdp 2>/dev/null
    before=$(ip link show eth0)
    says "another XDP program" tagwire doctor xdp:eth0
    says "another XDP program" carrier-checks xdp:eth0 192.0.2.2:9
    [[ $before = *prog/xdp* && $(ip link show eth0) = "$before" ]] || fail "the program was replaced"
    ip link set eth0 "$mode" off
  done
}

# Usage: with CAPABILITIES KIB COMMAND... Runs it with only those, and that memlock limit.
with() {
  prlimit "--memlock=$(($2 << 10))" setpriv --bounding-set "-all$1" "${@:3}"
}

privileges() {
  local lacking all=,+net_raw,+net_admin,+bpf,+perfmon small=xdp:eth0,ring=64,spare=64
  for lacking in net_raw net_admin bpf; do
    says "lacks CAP_${lacking^^}" with "$all,-$lacking" 4096 tagwire doctor "$small"
    says "lacks CAP_${lacking^^}" with "$all,-$lacking" 4096 carrier-checks "$small" 192.0.2.2:9
  done
  says "lacks CAP_NET_RAW, CAP_NET_ADMIN, CAP_BPF" with "" 4096 tagwire devices
  says "user namespace" unshare --map-root-user tagwire doctor "$small"
  # The figure that it gives is enough.
  says "2048 KiB needed, 2044 KiB allowed" with "$all" 2044 tagwire doctor "$small"
  says "ulimit -l 2048" with "$all" 2044 carrier-checks "$small" 192.0.2.2:9
  says "xdp:eth0 is ready" with "$all" 2048 tagwire doctor "$small"
  says "192.0.2.2:9 refused" with "$all" 4096 carrier-checks "$small" 192.0.2.2:9
}

try() {
  carrier-checks "$1" 192.0.2.2:9
}

names_and_options() {
  says "192.0.2.1/24 1500 4 yes, as xdp:eth0" one_line tagwire devices
  says '"device": "xdp:eth0"' tagwire devices --json
  start "on xdp:eth0,ip=192.0.2.2/24,zerocopy=off" env TAGWIRE_DEVICE=xdp:eth0 tagwire perf --listen
  stop
  says "no network device" try auto
  says refused try " XDP: Eth0 , ZeroCopy = Off"
  says "of this host: eth0" try xdp:lo
  says "no zero-copy mode" try xdp:eth0,zerocopy=on
  says "an address of eth0: 192.0.2.1/24" try xdp:eth0,ip=192.0.2.9/24
  says "at most 1500" try xdp:eth0,mtu=9000
  says "ethtool -L" try xdp:eth0,queues=2
  says "kernel's routes" try xdp:eth0,gateway=192.0.2.2
  says "VLAN interface" try xdp:eth0,vlan=7
  says "that the kernel needs" tagwire perf frames --rx xdp:eth0,ethertype=0x0800
  ip link add name idle type veth
  says "it has no IP address" try xdp:idle
  says "ip link set idle up" tagwire doctor idle
  ip link delete idle
  ! has_program || fail "a refusal left a program"
}

unplugged() {
  local output
  local_pair
  exec {output}< <(tagwire perf frames --rx xdp:right --wait 100 2>&1)
  read -r -t 60 -u "$output" || fail "it did not open"
  ip link delete left
  says "the device is gone" cat <&"$output"
}
