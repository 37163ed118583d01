# shellcheck shell=bash
# The cases of which packets reach whom.
# shellcheck disable=SC2154 # helpers.sh sets them.

echoed="echoed up to 1472 bytes"

# Makes a veth pair on this host, whose ends are `left` and `right`.
local_pair() {
  ip link add name left numrxqueues 3 numtxqueues 3 type veth peer name right numrxqueues 3 numtxqueues 3
  ip link set left up
  ip link set right up
}

raw_frames() {
  local frames=(tagwire perf frames --count 3000 --tx xdp:left)
  local_pair
  says "rx: AF_XDP in copy mode" "${frames[@]}" --rx xdp:right
  says " 0 lost, 0 damaged, 0 duplicated, 0 out of order, 0 from others" \
    one_line "${frames[@]}" --rx xdp:right --size 1514 --batch 100
  says "200 round trips" tagwire perf frames --tx xdp:left --rx xdp:right --latency --count 200
  says "no frame arrived, apart from 0" "${frames[@]}" --rx xdp:right,ethertype=88B6 --wait 200ms
  # A macvlan's driver has no XDP.
  ip link add name upper link right type macvlan
  ip link set upper up
  says "rx: AF_XDP in generic copy mode" "${frames[@]}" --rx xdp:upper
  says " 0 lost, 0 damaged" one_line "${frames[@]}" --rx xdp:upper
  ip link delete left
}

one_line() {
  "$@" 2>&1 | xargs
}

# The kernel's packets come in trains and with unfinished checksums, on the queue that their ports pick.
every_queue() {
  local tries=0
  echo_on xdp:eth0 7
  until [ "$(second ethtool -S eth0 | grep -cE 'rx_queue_[0-3]_xdp_redirect: [1-9][0-9]')" = 4 ]; do
    ((tries++ < 200)) || fail "not every queue was served: $(second ethtool -S eth0)"
    says "$echoed" carrier-checks udp:eth0 192.0.2.2:7
  done
  second grep -qE '^Udp: 0 ' /proc/net/snmp || fail "packets went through the second host's sockets"
  stop
}

# Usage: kernel_works PORT
kernel_works() {
  local port=$1
  says " 0% packet loss" ping -c 1 -W 20 -s 4000 192.0.2.2
  echo_on udp:eth0,offload=off "$port"
  says "$echoed" carrier-checks udp:eth0,offload=off "192.0.2.2:$port"
}

kernel_keeps_the_rest() {
  echo_on xdp:eth0 7
  ip neighbour flush all
  kernel_works 8
  start Listening sh -c 'echo over TCP | nc -lvnN 7'
  says "over TCP" nc -dn 192.0.2.2 7
  says "192.0.2.2:9 refused" carrier-checks xdp:eth0 192.0.2.2:9
  # The same port of another address is the kernel's.
  second ip address add 192.0.2.3/24 dev eth0
  echo_on udp:192.0.2.3 7
  says "$echoed" carrier-checks udp:eth0 192.0.2.3:7
  second ip address delete 192.0.2.3/24 dev eth0

  says "192.0.2.2:7 is in use" second carrier-checks udp:eth0,port=7 192.0.2.1:9
  says "$echoed" second carrier-checks udp:eth0,mtu=1500 192.0.2.2:7
  stop
  echo_on udp:eth0 7
  says "192.0.2.2:7 is in use" second carrier-checks xdp:eth0,port=7 192.0.2.1:9
  says "$echoed" second carrier-checks xdp:eth0 192.0.2.2:7
  stop

  start "copy mode" tagwire perf frames --rx xdp:eth0 --wait 100
  ip neighbour flush all
  kernel_works 8
  stop
}

kernels_routes() {
  says "198.51.100.2:7 unreachable" carrier-checks xdp:eth0 198.51.100.2:7
  second ip address add 198.51.100.2/32 dev lo
  second sysctl -qw net.ipv4.conf.eth0.arp_ignore=1
  ip route add default via 192.0.2.2
  echo_on udp:198.51.100.2 7
  await ping -c 1 192.0.2.2
  bypassed says "$echoed" carrier-checks xdp:eth0 198.51.100.2:7
  stop
  ip route delete default

  # An endpoint follows a neighbour to its new Ethernet address.
  echo_on xdp:eth0 7
  says "$echoed" carrier-checks xdp:eth0 192.0.2.2:7
  ip link set eth0 address 02:00:00:00:00:01
  says "$echoed" carrier-checks xdp:eth0 192.0.2.2:7
  stop
}

unreachables() {
  awk '$1 == "Icmp:" { count = $5 } END { print count }' /proc/net/snmp
}

has_given_up() {
  (($(unreachables) > $1))
}

# As behind a switch with spanning tree, for longer than the kernel's ARP lasts.
late_neighbour() {
  local caller before
  before=$(unreachables)
  echo_on udp:eth0 7
  second sysctl -qw net.ipv4.conf.eth0.arp_ignore=8
  ip neighbour flush all
  says "$echoed" carrier-checks xdp:eth0 192.0.2.2:7 &
  caller=$!
  await has_given_up "$before"
  second sysctl -qw net.ipv4.conf.eth0.arp_ignore=0
  wait "$caller"
  stop
}

# Usage: zero_copy KIND,PCI_A,PCI_B
zero_copy() {
  local kind a b before after peer=xdp:eth0,zerocopy=on
  IFS=, read -r kind a b <<<"$1"
  a=$(basename "$(find "/sys/bus/pci/devices/$a/" -path '*/net/*' -prune)")
  b=$(basename "$(find "/sys/bus/pci/devices/$b/" -path '*/net/*' -prune)")
  ip link set "$b" netns second name eth0
  ip link set "$a" name eth0
  ip address add 192.0.2.1/24 dev eth0
  second ip address add 192.0.2.2/24 dev eth0
  ip link set eth0 up
  second ip link set eth0 up
  await ping -c 1 -W 1 192.0.2.2

  # An emulated CPU is slow, so each kind has one peer.
  [ "$kind" = virtio ] || peer=udp:eth0,offload=off
  read -r _ before < <(counts)
  suite "$kind in zero-copy mode against $peer" xdp:eth0,zerocopy=on "$peer" \
    order_holds_across_all_three_paths a_notifier_is_quiet
  read -r _ after < <(counts)
  # Of thousands. virtio does not count the frames that it sends in this mode.
  ((after - before < 500)) || fail "$((after - before)) datagrams were sockets'"

  # A process that is stopped while its frames pour in leaves the kernel buffers to receive into.
  start "AF_XDP in zero-copy mode" tagwire perf frames --rx xdp:eth0 --wait 100
  kill -STOP "${started[0]}"
  await ping -c 1 -W 1 192.0.2.2
  says "sent 3000 frames" tagwire perf frames --tx xdp:eth0,zerocopy=on --count 3000
  await ping -c 1 -W 1 192.0.2.2
  stop
  start "AF_XDP in zero-copy mode" tagwire perf frames --rx xdp:eth0 --wait 100
  stop
  echo "ok: $kind serves the kernel under a stopped process, and reopens after SIGKILL"

  ip address flush eth0
  second ip address flush eth0
  ip link set eth0 down name "$kind"
  second ip link set eth0 down name "$kind"
}
