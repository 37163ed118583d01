# shellcheck shell=bash
# What the cases of scripts/proofs/xdp share. They run on the first of two hosts, at 192.0.2.1.
# The second, at 192.0.2.2, is the network namespace $NETNS_B. Each has an eth0.

# All three paths, both kinds of buffer, sleeping, and a further port.
# shellcheck disable=SC2034
core=(order_holds_across_all_three_paths shared_and_private_buffers connects_that_cross
  closing_delivers all_that_names_a_lost_peer a_notifier_is_quiet a_listener_rejects_accepts)

started=()
trap stop EXIT

fail() {
  echo "xdp: $*" >&2
  exit 1
}

second() {
  nsenter "--net=$NETNS_B" "$@"
}

# Usage: says PHRASE COMMAND...
says() {
  local said
  said=$("${@:2}" 2>&1) || true
  [[ $said = *"$1"* ]] || fail "${*:2} did not say '$1': $said"
}

# Waits until the command succeeds.
await() {
  local deadline=$((SECONDS + 60))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "$* never held"
    sleep 0.05
  done
}

# Usage: start PHRASE COMMAND... Starts it on the second host, and waits for a first line with PHRASE.
start() {
  local line output
  exec {output}< <(exec nsenter "--net=$NETNS_B" "${@:2}" 2>&1)
  started+=($!)
  read -r -t 60 -u "$output" line || true
  [[ $line = *"$1"* ]] || fail "${*:2} did not start: $line $(timeout 1 cat <&"$output")"
}

# Usage: echo_on DEVICE PORT
echo_on() {
  start ":$2" carrier-checks "$1,port=$2"
}

# Kills all that `start` has started.
stop() {
  local pid
  for pid in "${started[@]}"; do
    kill -KILL "$pid" 2>/dev/null || true
    wait "$pid" 2>/dev/null || true
  done
  started=()
}

has_program() {
  [[ $("$@" ip link show eth0) = *xdp* ]]
}

# Usage: suite WHAT DEVICE DEVICE [FILTER]...
suite() {
  local output start=$SECONDS
  output=$(NIC_A=$2 NIC_B=$3 "$TAGWIRE_SUITE" --test-threads 1 "${@:4}" 2>&1) || fail "$1: $output"
  [[ $output =~ ok\.\ ([1-9][0-9]*)\ passed ]] || fail "$1: no test ran"
  echo "ok: $1 (${BASH_REMATCH[1]} tests, $((SECONDS - start)) s)"
}

# Prints the frames that this host's eth0 has received and sent, and the datagrams of its sockets.
counts() {
  awk '$1 == "eth0:" { frames = $3 + $11 }
    $1 == "Udp:" { datagrams += $2 + $5 } $1 ~ /^Udp6(In|Out)Datagrams/ { datagrams += $2 }
    END { print frames, datagrams }' /proc/net/{dev,snmp} "$(ls /proc/net/snmp6 2>/dev/null || echo /dev/null)"
}

# Runs a command, and fails unless nearly all of this host's packets went round its kernel's UDP.
bypassed() {
  local before after
  read -ra before < <(counts)
  "$@"
  read -ra after < <(counts)
  local frames=$((after[0] - before[0])) datagrams=$((after[1] - before[1]))
  ((frames > 100 && datagrams * 10 < frames)) || fail "$*: of $frames frames, $datagrams were sockets'"
}
