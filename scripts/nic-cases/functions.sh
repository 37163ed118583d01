# shellcheck shell=bash disable=SC2154 # `run` sets $kind, $a, $b and $said.
# The cases of virtual functions, on the pair of igb cards.

function_of() { basename "$(readlink "/sys/bus/pci/devices/$1/virtfn$2")"; }

is_undivided() {
  local card=/sys/bus/pci/devices/$1
  [[ $(<"$card/sriov_numvfs") = 0 && $(<"$card/sriov_drivers_autoprobe") = 1 ]] || fail "$1 is changed"
  [[ $(driver_of "$1") = igb && ! -e /run/tagwire/nics/$1.vfs ]] || fail "$1 is not as it was"
  ! grep -rqs "card=$1" /run/tagwire/nics || fail "a function of $1 still has a record"
}

remove_functions() {
  local card
  for card; do
    says 0 "are removed" -- tagwire unbind "$card"
    is_undivided "$card"
  done
}

refusals() {
  says 1 "1 to 7" -- tagwire bind "$card" --vfs 8 --ip 192.0.2.11/24
  says 1 "ends after 2" -- tagwire bind "$card" --vfs 3 --ip 192.0.2.253/24
  says 1 "192.0.2.10, which $card has" -- tagwire bind "$card" --vfs 3 --ip 192.0.2.9/24
  says 1 "first function's address" -- tagwire bind "$card" --vfs 3
  # An `ip` that fails for the second function, when the first has been bound.
  mkdir /run/failing
  printf '#!/bin/sh\n[ "%s" = 0 ] || ! echo no room >&2\n' "\$6" >/run/failing/ip
  chmod +x /run/failing/ip
  says 1 "Ethernet address" "no room" -- env "PATH=/run/failing:$PATH" tagwire bind "$card" --vfs 2 --ip 192.0.2.11/24
  is_undivided "$a"
}

frames() {
  local flood
  exec 3< <(exec nic-checks "vfio:$1" "vfio:$2" rings flood)
  flood=$!
  read -r -t 120 _ <&3 || fail "frames between $1 and $2"
  says 1 "in use by process $flood" -- tagwire unbind --force "$card"
  kill -KILL "$flood"
  wait "$flood" || true
}

functions() {
  [ "$kind" = igb ] || return 0
  local card first second ranks=(env TAGWIRE_DEVICE=auto TAGWIRE_LOCAL=off TAGWIRE_TIMEOUT=60s)
  card=$(interface_of "$a")
  ip address add 192.0.2.10/24 dev "$card"
  refusals

  says 0 "ip=192.0.2.11/24" "ip=192.0.2.13/24" "ip link set dev $card up" -- \
    tagwire bind "$card" --vfs 3 --ip 192.0.2.11/24 --user nobody
  first=$(function_of "$a" 0) second=$(function_of "$a" 1)
  [ "$(stat -c %u "/dev/vfio/$(group_of "$second")")" = 65534 ] || fail "--user did nothing"
  explained "vfio:$first" "$card, is down"
  ip link set "$card" up
  ip link set "$(interface_of "$b")" up
  says 0 "ip=192.0.2.15/24" -- tagwire bind "$b,ip=192.0.2.14/24" --vfs 2
  says 1 "has 3 virtual functions already" -- tagwire bind "$card" --vfs 2 --ip 192.0.2.21/24
  says 0 "$first  igbvf" "yes, as vfio:$second,ip=192.0.2.12/24" "keeps it for its 3" -- tagwire devices
  says 0 "vfio:$second,ip=192.0.2.12/24 is ready" -- tagwire doctor "$card"

  frames "$first" "$second"
  says 0 "ranks at 192.0.2.11 192.0.2.12 192.0.2.13 192.0.2.14 192.0.2.15." "exit status: 1" \
    "no virtual function is free: 5 in use by process" "outlived a killed rank" "outlived a reset" -- \
    "${ranks[@]}" ranks 5 "$card"
  remove_functions "$a"
  ip address show dev "$card" up | grep -q 192.0.2.10/24 || fail "Linux lost its use of $card"
  says 0 -- tagwire bind "$card" --vfs 2 --ip 2001:db8::ffff/64
  remove_functions "$b"
  says 0 "ranks at 2001:db8::ffff 2001:db8::1:0." -- "${ranks[@]}" TAGWIRE_DEVICE=auto,vlan=7 ranks 2
  remove_functions "$a"
}

case_functions() {
  each_pair give_back_pair
  each_pair functions
}
