# shellcheck shell=bash
# Runs dpdk-testpmd on virtual ports. Source it after lib.sh.

need_packages dpdk-dev librte-mempool-ring23 librte-net-vhost23 librte-net-virtio23

scratch=$(mktemp -d)
testpmd_pids=()
# A command that runs it, such as one that enters a namespace.
launcher=()
trap 'stop_testpmd; rm -rf "$scratch"' EXIT

# start_testpmd NAME CORE EAL-OPTION... -- OPTION...
# It prints its ports' counters to $scratch/NAME.log every second.
start_testpmd() {
  local name=$1 core=$2
  shift 2
  # A limit of its own, in case this script is killed outright.
  RUNTIME_DIRECTORY=$scratch timeout -k 2 120 "${launcher[@]}" stdbuf -oL dpdk-testpmd --no-pci \
    --no-huge -m 512 --no-shconf --no-telemetry --file-prefix "$name" --lcores "0@$core,1@$core" "$@" \
    --total-num-mbufs 16384 --stats-period 1 >"$scratch/$name.log" 2>&1 &
  testpmd_pids+=($!)
  await_log "$name" 'Port statistics'
}

# await_log NAME PATTERN
await_log() {
  local deadline=$((SECONDS + 60))
  until grep -qsE "$2" "$scratch/$1.log"; do
    if ((SECONDS > deadline)); then
      tail -n 30 "$scratch/$1.log" >&2
      fail "$1 never printed '$2'"
    fi
    sleep 0.05
  done
}

stop_testpmd() {
  local pid
  for pid in "${testpmd_pids[@]}"; do
    kill "$pid" 2>/dev/null || true
  done
  for pid in "${testpmd_pids[@]}"; do
    wait "$pid" || true
  done
  testpmd_pids=()
}

# The first and last cores that this script may use.
cores=$(awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status)
# shellcheck disable=SC2034  # For the scripts that source this.
first_core=${cores%%[,-]*} last_core=${cores##*[,-]}
