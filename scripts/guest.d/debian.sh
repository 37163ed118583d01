# shellcheck shell=bash disable=SC2034
# Unpacks Debian's packages into a folder of the cache. Nothing is installed, so this needs no
# privileges and cannot disturb the machine's own.

release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
# Where QEMU comes from: igb arrived in QEMU 8, later than Debian 12's own.
suite=$release
[[ $release != bookworm ]] || suite=$release-backports

# Usage: once FOLDER WHAT FUNCTION. Unless FOLDER is there, FUNCTION fills $new, which becomes it.
once() {
    [[ ! -d $1 ]] || return 0
    mkdir -p "${1%/*}"
    exec 9>"$1.lock"
    flock 9
    if [[ ! -d $1 ]]; then
        echo "guest: fetching $2 into $1, once"
        new=$1.partial
        rm -rf "$new"
        "$3"
        rm -rf "$new/apt"
        mv "$new" "$1"
    fi
    exec 9>&-
} >&2

# Runs one of apt's tools on lists of our own.
apt_here() {
    local tool=$1
    shift
    "$tool" -qq -o Dir::Etc::SourceList="$new/apt/sources.list" -o Dir::Etc::SourceParts="$new/apt/none" \
        -o Dir::State::Lists="$new/apt/lists" -o Dir::Cache="$new/apt" -o Debug::NoLocking=1 \
        -o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3 -o Acquire::Languages=none "$@"
}

# Usage: list_packages SUITE... Takes each from the mirror that the machine has for it, or else
# for its own release.
list_packages() {
    local name mirror
    mkdir -p "$new"/apt/{none,lists/partial,archives/partial}
    for name in $(printf '%s\n' "$@" | sort -u); do
        mirror=$(debian_mirror "$name") || true
        [[ $mirror ]] || mirror=$(debian_mirror "$release") || true
        if [[ ! -e /etc/debian_version || $(uname -m) != x86_64 || ! $mirror ]]; then
            echo "guest: this needs Debian on x86-64, with its mirror among apt's sources" >&2
            exit 1
        fi
        echo "deb $mirror $name main"
    done >"$new/apt/sources.list"
    apt_here apt-get update
}

debian_mirror() {
    # shellcheck disable=SC2016 # apt expands it.
    apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $1" 'Component: main' | sed -n 1p
}

# Downloads these packages, and whichever of their libraries the machine lacks.
download_programs() {
    apt_here apt-get install -y --download-only --reinstall --no-install-recommends "$@"
}

# Downloads just these packages.
download_files() {
    (cd "$new/apt/archives" && apt_here apt-get download "$@")
}

# Usage: unpack FOLDER. Moves all that has been downloaded there.
unpack() {
    local package
    for package in "$new"/apt/archives/*.deb; do
        dpkg-deb -x "$package" "$1"
        rm "$package"
    done
}
