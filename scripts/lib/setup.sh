# Sourced by build and test: finds or installs what they need. Messages go to stderr.

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.." && pwd)
build=$root/build
deps=$root/.deps
conda_env=$deps/conda
venv=$deps/venv

apt_build=(cmake ninja-build ccache clang-22 lld-22 llvm-22-dev llvm-22-tools libmlir-22-dev mlir-22-tools
  libfmt-dev nlohmann-json3-dev libcli11-dev libdlpack-dev libxxhash-dev libgtest-dev libgmock-dev
  zlib1g-dev libzstd-dev)
apt_test=(clang-format-22 clang-tidy-22 libclang-rt-22-dev python3-dev python3-venv)
conda_all=(cmake ninja ccache clangxx=22.1 clang-tools=22.1 compiler-rt=22.1 lld=22.1 llvmdev=22.1 mlir=22.1
  lit 'fmt<11' nlohmann_json cli11 dlpack xxhash gtest gmock zlib zstd python=3.12)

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

install_with_conda() {
  local tool
  if [[ $(cat "$conda_env/.packages" 2>/dev/null) != "${conda_all[*]}" ]]; then
    tool=$(type -P micromamba mamba conda | head -1) || true
    [[ $tool ]] || return 1
    say "installing LLVM 22 and the libraries from conda-forge into $conda_env"
    quietly "$tool" create -y -p "$conda_env" --override-channels -c conda-forge "${conda_all[@]}" || return 1
    echo "${conda_all[*]}" >"$conda_env/.packages"
  fi
  export PATH=$conda_env/bin:$PATH CMAKE_PREFIX_PATH=$conda_env CC=clang CXX=clang++ LDFLAGS=-fuse-ld=lld
}

# install_packages APT_PACKAGE...
install_packages() {
  if [[ ! -e $conda_env/.packages && ${SAMEBITS_INSTALLER:-apt} == apt ]] && install_with_apt "$@"; then
    return
  fi
  install_with_conda && return
  say "cannot install the dependencies. Either install these packages:"
  say "  $*"
  say "or put micromamba, mamba or conda on PATH, and run this again."
  exit 3
}

# Prints the path of one of LLVM 22's programs.
llvm_tool() { type -P "$1-22" || type -P "$1"; }

# CMake's options beyond the defaults. A change makes it run again.
cmake_options=()

configure() {
  local option
  # A build folder that was copied with the checkout would go on building the original.
  if [[ ! -f $build/build.ninja ]] || ! grep -qxF "CMAKE_HOME_DIRECTORY:INTERNAL=$root" "$build/CMakeCache.txt"; then
    quietly cmake --fresh -S "$root" -B "$build" -G Ninja "${cmake_options[@]}"
  fi
  for option in "${cmake_options[@]}"; do
    grep -qxF -- "${option#-D}" "$build/CMakeCache.txt" || quietly cmake "$build" "${cmake_options[@]}"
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

install_python_packages() {
  local requirements=$root/tests/requirements.txt
  cmp -s "$requirements" "$venv/requirements.txt" && return
  say "installing the tests' Python packages into $venv"
  [[ -x $venv/bin/pip ]] || quietly python3 -m venv "$venv"
  quietly "$venv/bin/python" -m pip install --no-compile -r "$requirements"
  cp "$requirements" "$venv/requirements.txt"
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
