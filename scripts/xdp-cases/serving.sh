# shellcheck shell=bash
# `tagwire serve` on the second host's xdp:eth0, against this host's udp:.

served() {
  local service connector folder
  start "serving xdp:eth0,ip=192.0.2.2/24,zerocopy=off (AF_XDP in copy mode)" tagwire serve xdp:eth0 --user 0 --user 65534
  service=$!
  says "yes, through \`tagwire serve\`, as xdp:eth0" second tagwire devices
  says "does not admit this user" second setpriv --reuid 65533 "/proc/self/fd/3" doctor xdp:eth0 3<"$(command -v tagwire)"
  # shellcheck disable=SC2154 # The helpers set it.
  suite "a served xdp: against udp:" udp:eth0 xdp:eth0 "${core[@]}"

  # A user with no privileges, whose port Linux must not refuse while the service is away.
  folder=$(mktemp -d)
  start 192.0.2.2:7000 setpriv --reuid 65534 env TAGWIRE_DEVICE=auto,port=7000 TAGWIRE_TIMEOUT=60s \
    sh -c 'exec /proc/self/fd/3 perf --listen 2>/dev/null' 3<"$(command -v tagwire)"
  TAGWIRE_DEVICE=udp:eth0 TAGWIRE_TIMEOUT=60s tagwire perf --connect 192.0.2.2:7000 --sizes 8,64,4k >"$folder/log" 2>&1 &
  connector=$!
  await has_exchanged "$(($(frames) + 200))"
  kill -KILL "$service"
  # Longer than a peer puts up with refusals.
  sleep 2
  kill -0 "$connector" || fail "the run did not last through the outage: $(cat "$folder/log")"
  start serving tagwire serve xdp:eth0 --user 65534
  service=$!
  wait "$connector" || fail "a restart of the service ended the run: $(cat "$folder/log")"
  rm -r "$folder"
  kill "$service"
  wait "$service"
  stop
}

frames() {
  counts | cut -d ' ' -f 1
}

has_exchanged() {
  (($(frames) > $1))
}
