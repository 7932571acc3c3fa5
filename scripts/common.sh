# shellcheck shell=bash
# What the scripts share: installing missing packages, and building. It is sourced, not run.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck disable=SC2034
build_dir=${TAPE_BUILD_DIR:-$root/build}
# So that the build folders share their objects.
export CCACHE_BASEDIR=${CCACHE_BASEDIR:-$root}

library_packages=(g++ cmake make ninja-build ccache pkg-config libeigen3-dev libfmt-dev zlib1g-dev nlohmann-json3-dev)
# With those of the optional libraries, so that they are tested too.
# shellcheck disable=SC2034
test_packages=(catch2 libdlpack-dev qemu-user python3 libonnx-dev libonnx-testdata libprotobuf-dev libopenmpi-dev
  openmpi-bin libpcre2-dev)

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# Installs whichever of the Debian packages are missing. Elsewhere it names them, and the build goes ahead.
need_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. If the build fails, install your system's equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]})) || return 0
  echo "Installing: ${missing[*]}" >&2
  if ((EUID != 0)); then
    command -v sudo >/dev/null || { echo "There is no sudo. As root, run: apt-get install ${missing[*]}" >&2 && exit 1; }
    as_root=(sudo)
  fi
  # Scripts that run side by side take turns.
  local apt=("${as_root[@]}" flock /var/lib/apt env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  "${apt[@]}" update || echo "Could not refresh the package lists; trying the old ones." >&2
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# The library's own packages, and any more that are named.
need_build_packages() {
  local optional=()
  [[ $(uname -m) != x86_64 || $(getconf LONG_BIT) != 64 ]] || optional+=(libdnnl-dev)
  need_packages "${library_packages[@]}" ${optional[@]+"${optional[@]}"} "$@"
}

# configure DIR [CMAKE_OPTION...]
configure() {
  local dir=$1 options=(-DCMAKE_EXPORT_COMPILE_COMMANDS=ON --log-level=WARNING)
  shift
  if [[ ! -f $dir/CMakeCache.txt ]]; then
    if command -v ninja >/dev/null; then options+=(-G Ninja); fi
    if command -v ccache >/dev/null; then options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  fi
  cmake -S "$root" -B "$dir" "${options[@]}" "$@" >/dev/null
}

# build DIR [TARGET...]
build() {
  local dir=$1
  shift
  cmake --build "$dir" --parallel "$(getconf _NPROCESSORS_ONLN)" --target "${@:-all}"
}

# build_example TARGET FOLDER [CMAKE_OPTION...]
# Builds only what the example needs, in $TAPE_BUILD_DIR or else in the folder, and sets example_dir to that.
# An existing build keeps its options.
build_example() {
  local target=$1
  example_dir=${TAPE_BUILD_DIR:-$root/$2}
  shift 2
  if [[ -f $example_dir/CMakeCache.txt ]]; then
    configure "$example_dir"
  else
    echo "Building tape in $example_dir. Later runs start at once." >&2
    configure "$example_dir" -DBUILD_TESTING=OFF -DTAPE_{ONNX,MPI}=OFF "$@"
  fi
  build "$example_dir" "$target" >&2
}
