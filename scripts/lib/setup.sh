# Sourced by build, test and wheel: finds or installs what they need. Messages go to stderr.

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.." && pwd)
build=$root/build
deps=$root/.deps
tools=$deps/tools
venv=$deps/venv

apt_build=(cmake ninja-build ccache clang-22 lld-22 llvm-22-dev llvm-22-tools libmlir-22-dev mlir-22-tools
  libfmt-dev nlohmann-json3-dev libcli11-dev libdlpack-dev libxxhash-dev libgtest-dev libgmock-dev
  zlib1g-dev libzstd-dev)
apt_test=(clang-format-22 clang-tidy-22 libclang-rt-22-dev python3-dev python3-venv)

# CMake's options beyond the defaults. A change makes it run again.
cmake_options=()

say() { printf 'samebits: %s\n' "$*" >&2; }
have() { command -v "$1" >/dev/null; }

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || { printf '%s\n' "$output" >&2; return 1; }
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

apt_has_llvm() { [[ $(apt-cache policy libmlir-22-dev 2>/dev/null) == *'Candidate: '[0-9]* ]]; }

install_with_apt() {
  have apt-get || return 1
  local installed
  installed=$(dpkg-query -W -f='${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed || true)
  ((installed >= $#)) && return
  ((EUID == 0)) || have sudo || return 1
  say "installing with apt: $*"
  # One broken source makes the update fail though the others are fine.
  quietly as_root apt-get update || true
  apt_has_llvm && quietly as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y --no-install-recommends -o DPkg::Lock::Timeout=300 "$@"
}

# make_venv FOLDER REQUIREMENTS_FILE
make_venv() {
  cmp -s "$2" "$1/requirements.txt" && return
  say "installing Python packages into $1"
  [[ -x $1/bin/pip ]] || quietly python3 -m venv "$1" || return 1
  quietly "$1/bin/python" -m pip install --no-compile -r "$2" && cp "$2" "$1/requirements.txt"
}

# CMake, Ninja, auditwheel and the client of conda-forge.
install_tools() {
  mkdir -p "$deps"
  (flock 9 && make_venv "$tools" "$root/scripts/lib/tools.txt") 9>"$tools.lock" || {
    say "cannot install the build's tools. That needs Python 3.10 or later with its venv module, and PyPI."
    exit 3
  }
}

is_set() { grep -qsxF -- "$1" "$build/CMakeCache.txt"; }

# install_packages APT_PACKAGE... Without apt's, CMake fetches the same from conda-forge.
install_packages() {
  local conda=SAMEBITS_CONDA_FORGE:BOOL=ON
  if ! is_set $conda && [[ ${SAMEBITS_INSTALLER:-apt} == apt ]] && install_with_apt "$@"; then
    return
  fi
  install_tools
  export PATH=$tools/bin:$PATH
  if ! is_set $conda; then
    say "fetching LLVM 22 and the libraries from conda-forge into $build/conda-forge"
    # CMake cannot change its compiler.
    rm -f "$build/build.ninja"
  fi
  cmake_options+=("-D$conda" "-DSAMEBITS_RATTLER_PYTHON:FILEPATH=$tools/bin/python")
}

# Prints the path of one of LLVM 22's programs.
llvm_tool() { PATH=$build/conda-forge/bin:$PATH type -P "$1-22"; }

configure() {
  local option
  # A build folder that was copied with the checkout would go on building the original.
  if [[ ! -f $build/build.ninja ]] || ! is_set "CMAKE_HOME_DIRECTORY:INTERNAL=$root"; then
    quietly cmake --fresh -S "$root" -B "$build" -G Ninja "${cmake_options[@]}"
  fi
  for option in "${cmake_options[@]}"; do
    is_set "${option#-D}" || quietly cmake "$build" "${cmake_options[@]}"
  done
}

# The link lets the build find hiprtc whatever HOME is when it runs.
provide_hiprtc() {
  local link=$build/lib/samebits/hiprtc tree
  [[ -d $link ]] && return
  compgen -G "${ROCM_PATH:-/opt/rocm}/lib/libhiprtc.so*" >/dev/null && return
  if tree=$("$root/scripts/samebits-get-hiprtc"); then
    mkdir -p "${link%/*}"
    ln -sfn "$tree" "$link"
  else
    say "going on without hiprtc: clang will compile the kernels"
  fi
}

# build_targets TARGET...
build_targets() {
  mkdir -p "$build"
  (
    flock 9
    provide_hiprtc
    configure
    ninja -C "$build" "$@" | sed -u '/^ninja: \(Entering directory\|no work to do\)/d;/Re-checking globbed/d' >&2
  ) 9>"$build/.lock"
}

# For the tests, which hold our declarations to the headers of both ROCm 6 and 7.
provide_rocm7() {
  local tree
  [[ -d $build/rocm7 ]] && return
  if tree=$("$root/scripts/samebits-get-hiprtc" 7); then
    ln -sfn "$tree" "$build/rocm7"
  else
    say "going on without ROCm 7's headers"
  fi
}
