# shellcheck shell=bash
# What scripts/test and the proofs share. Source it; it changes to the project's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Downloads that outlive a checkout.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tagwire
# Where cargo builds.
target=${CARGO_TARGET_DIR:-$PWD/target}
# Where install_tagwire puts the release build.
prefix=$target/prefix
mkdir -p "$cache"

# One key for the whole run, whichever user, guest or namespace a process is in.
export TAGWIRE_KEY=${TAGWIRE_KEY:-$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')}

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs those of these Debian packages that are missing.
need_packages() {
  local package missing=()
  for package; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
      missing+=("$package")
  done
  [ ${#missing[@]} = 0 ] && return
  echo "installing ${missing[*]}"
  # Once will do for a whole run of the tests.
  if [ ! "$(find "$cache/apt-updated" -mmin -60 2>/dev/null)" ]; then
    as_root apt-get update -qq
    touch "$cache/apt-updated"
  fi
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -o DPkg::Lock::Timeout=300 install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Cargo gives a crate the features that the chosen packages need, and with other features it builds
# Tagwire anew. So proofs choose `--workspace` for a debug build, as `cargo test` did, and have
# `tagwire-cli` among the packages of a release build, as scripts/install has.

# Usage: test_binaries CARGO-OPTION... Builds those tests, and prints their paths.
test_binaries() {
  cargo test --quiet --locked --no-run --message-format json-render-diagnostics "$@" |
    jq -r 'select(.profile.test) | .executable'
}

# Builds the command and the C libraries, or the components named, and installs them under $prefix.
# shellcheck disable=SC2120
install_tagwire() {
  scripts/install "$prefix" "$@" >/dev/null
}
