# shellcheck shell=bash
# Finds the tools that the scripts share. What it must fetch goes into a cache outside the checkout.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
cache="${XDG_CACHE_HOME:-$HOME/.cache}/keypulse"
export CARGO_TARGET_DIR=$PWD/target
glibc_floor=2.28
gradle_version=$(sed -n 's/.*gradle-\(.*\)-bin.zip/\1/p' gradle/wrapper/gradle-wrapper.properties)

fail() {
  echo "$*" >&2
  exit 1
}

has() {
  command -v "$1" >/dev/null
}

need() {
  has "$1" || fail "Keypulse needs $2, and $1 is not on the PATH."
}

# Installs a conda-forge package into the cache, once, and prints its directory.
from_conda() {
  local package=$1 directory="$cache/${1/=/-}"
  shift
  if [[ ! -e $directory/.complete ]]; then
    has micromamba || fail "Keypulse needs ${package%=*}. Install it, or install micromamba, which can fetch it."
    echo "Fetching $package" >&2
    rm -rf "$directory"
    micromamba create --quiet --yes --prefix "$directory" --channel conda-forge "$@" "$package" >&2 || return
    touch "$directory/.complete"
  fi
  echo "$directory"
}

# Makes cargo and its C builds use a compiler for the given CPU, and link against glibc 2.28.
use_portable_compiler() {
  local cpu=$1 platform=linux-${1/x86_64/64} gcc=16 directory tools target
  # The newest that has been tried for that CPU.
  if [[ $cpu == aarch64 ]]; then gcc=15; fi
  directory=$(from_conda "gxx_impl_$platform=$gcc" "sysroot_$platform=$glibc_floor")
  tools=$directory/bin/$cpu-conda-linux-gnu
  target=CARGO_TARGET_$(tr '[:lower:]' '[:upper:]' <<<"$cpu")_UNKNOWN_LINUX_GNU
  # Without this file of specs, the compiler writes no path of its own into what it links.
  rm -f "$directory"/lib/gcc/*/*/specs
  # Rust asks for libgcc_s, and gets the static unwinder.
  mkdir -p "$directory/static" && echo 'INPUT(-lgcc_eh -lgcc)' >"$directory/static/libgcc_s.so"
  export CC=$tools-gcc CXX=$tools-g++ AR=$tools-ar RANLIB=$tools-ranlib NM=$tools-nm
  # So that the linker can leave out what librdkafka has for consumers.
  export CFLAGS="-ffunction-sections -fdata-sections"
  export "${target}_LINKER=$tools-gcc" "${target}_RUSTFLAGS=-L $directory/static"
}

need_postgres() {
  local initdb
  initdb=$(command -v initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' | tail -n 1) ||
    initdb="$(from_conda postgresql)/bin/initdb"
  export TESTBED_POSTGRES="${initdb%/*}"
}

need_rabbitmq() {
  TESTBED_RABBITMQ=$(command -v rabbitmq-server) && TESTBED_RABBITMQ=${TESTBED_RABBITMQ%/*/*} ||
    TESTBED_RABBITMQ=$(from_conda rabbitmq-server=4.2.5)
  export TESTBED_RABBITMQ
}

# Runs one of the programs under src-test, with the servers that it may start.
launch() {
  echo "Building Keypulse and fetching the servers. The first run takes some minutes."
  run_gradle --quiet launcher
  exec "$JAVA_HOME/bin/java" @build/launcher.args "$@"
}

run_gradle() {
  "$gradle" --no-daemon --console=plain "$@"
}

PATH="$PATH:$HOME/.cargo/bin"
need cargo "Rust 1.100 or later (https://rustup.rs)"
need cc "a C compiler"
need make "make, to build librdkafka"
need perl "Perl, to build OpenSSL"
if [[ -z ${JAVA_HOME:-} ]]; then
  need javac "a JDK, 25 or later"
  JAVA_HOME=$(java -XshowSettings:properties -version 2>&1 | sed -n 's/ *java.home = //p')
fi
export JAVA_HOME

# One compiler for every script, so that they share a build and the tests run what is shipped.
# The C builds cannot take a compiler with a space in its path.
is_portable=false
if [[ $(uname -s) == Linux && $cache != *" "* ]] && has micromamba; then
  is_portable=true
  use_portable_compiler "$(uname -m)"
fi
export is_portable

gradle=./gradlew
if has micromamba; then
  gradle="$(from_conda "gradle=$gradle_version" --no-deps)/share/gradle-$gradle_version/bin/gradle"
fi
