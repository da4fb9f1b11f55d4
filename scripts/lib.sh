# What the scripts share: the cache folder, messages, and installing what is missing. Source it.
# shellcheck shell=bash disable=SC2034
set -euo pipefail

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/weir
target_dir=${CARGO_TARGET_DIR:-$cache/target}
rocksdb_version=11.8.1 # The version that the rocksdb crate bundles; change the two together.
rocksdb=$cache/rocksdb-$rocksdb_version

say() { echo "${0##*/}: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

# locked NAME COMMAND...: runs COMMAND in a subshell, once no one else holds the lock NAME.
locked() {
    mkdir -p "$cache"
    (flock 8; "${@:2}") 8>"$cache/$1.lock"
}

# need PACKAGE CHECK...: notes that the apt package is missing, unless the command CHECK succeeds.
missing=()
need() { "${@:2}" >/dev/null 2>&1 || missing+=("$1"); }

java_is_recent() { [[ $(java --version && javac --version) =~ javac\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 17)); }

# Kafka needs Java 17, which is newer than the default of some releases and absent from others.
need_java() {
    need 'openjdk-17-jdk-headless' java_is_recent
    need maven have mvn
}

install_missing() {
    ((${#missing[@]})) || return 0
    have apt-get || die "please install the equivalents of these Debian packages: ${missing[*]}"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    if ((EUID != 0)); then
        have sudo || die "there is no sudo here; as root, run: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    say "installing with apt: ${missing[*]}"
    "${apt[@]}" update >&2
    if [[ ${missing[*]} == *openjdk-17* && -z $(apt-cache search --names-only '^openjdk-17-jdk-headless$') ]]; then
        say "this release has no Java 17: taking default-jdk-headless"
        missing=("${missing[@]/openjdk-17/default}")
    fi
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2
    missing=()
}

# conda_install FOLDER PACKAGE: installs from conda-forge, and leaves no folder if that fails.
conda_install() {
    say "installing $2 from conda-forge into $1"
    rm -rf "$1"
    micromamba create -q -y -p "$1" --override-channels -c conda-forge "$2" >&2 || { rm -rf "$1"; return 1; }
}
