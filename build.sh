#!/usr/bin/env bash
# Sets up, builds and checks shears. `./build.sh help` lists the commands.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
jobs=$(getconf _NPROCESSORS_ONLN)
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"
# shellcheck source=scripts/toolchain.sh
source "$root/scripts/toolchain.sh"
# shellcheck source=scripts/lint.sh
source "$root/scripts/lint.sh"
# shellcheck source=scripts/embedding.sh
source "$root/scripts/embedding.sh"
# shellcheck source=scripts/fuzz.sh
source "$root/scripts/fuzz.sh"
# shellcheck source=scripts/coverage.sh
source "$root/scripts/coverage.sh"

usage() {
  cat <<'END'
usage: ./build.sh [COMMAND]

  build                 build the command, build/shears, and the libraries (the default)
  demo [OPTION...]      train, prune and compile a network; the options are the recipe's
  test [OPTION...]      run the C and Lua tests; the options are CTest's
  sanitize [OPTION...]  the same tests under AddressSanitizer and UBSan
  arm [OPTION...]       build the runtime for 64-bit ARM, and test its kernels under QEMU
  parity [OPTION...]    compare with PyTorch, NumPy and safetensors; the options are pytest's
  bench [ROW...]        time against other runtimes, PyTorch and OpenBLAS; see bench --help
  fuzz [S] [PARSER...]  run libFuzzer on each file parser for S seconds, 60 by default
  coverage              measure which lines of C and Lua the tests and the parity tests run
  stress                threads under ThreadSanitizer, and 10,000 engine lifecycles
  packages              test FetchContent, the rockspec, the .deb, and the runtime under Clang and MinGW
  reference             write the API reference from the annotations
  lint [FILE...]        run the linters and type checkers, on all files by default
  format [FILE...]      apply the formatters

Each command first installs what it needs and is missing.
END
}

# run_in_root COMMAND...: CMake and CTest read the presets of the current directory.
run_in_root() {
  (cd "$root" && "$@")
}

# configure PRESET: one of CMakePresets.json.
configure() {
  local directory=$root/build-$1 options=() compiler
  [[ $1 != release ]] || directory=$root/build
  ensure_build_packages
  ensure_cmake
  compiler=$(sed -n 's/^CMAKE_C_COMPILER:[A-Z]*=//p' "$directory/CMakeCache.txt" 2>/dev/null || true)
  # The directory is new, or was configured with a compiler that is gone or too old.
  if ! is_version_at_least "$cross_gcc_version" "$compiler" -dumpversion; then
    log "building in $directory, which takes a minute or two the first time"
    options+=(--fresh)
    has_command ninja && options+=(-G Ninja)
  fi
  [[ -z ${CI:-} ]] || options+=(-DSHEARS_WERROR=ON)
  run_in_root cmake --preset "$1" --log-level=WARNING "${options[@]}" >/dev/null
}

# build PRESET [BUILD_OPTION...]
build() {
  configure "$1"
  run_quietly run_in_root cmake --build --preset "$1" --parallel "$jobs" "${@:2}"
}

build_command() {
  build release --target shears_installed
}

# run_tests PRESET [CTEST_OPTION...]
run_tests() {
  build "$1"
  run_in_root ctest --preset "$1" --parallel "$jobs" "${@:2}"
}

demo() {
  if [[ " $*" != *" --data"* && " $* " != *" --help "* ]]; then
    ensure_packages dataset-fashion-mnist
  fi
  build_command
  "$root/build/shears" run "$root/recipes/quickstart.lua" "$@"
}

sanitize() {
  ensure_test_packages
  run_tests sanitize "$@"
}

arm() {
  ensure_packages qemu-user python3
  ensure_cross_compiler aarch64-linux-gnu linux-aarch64
  run_tests arm "$@"
}

# run_parity BUILD_DIRECTORY [PYTEST_OPTION...]
run_parity() {
  ensure_parity_tools
  SHEARS=$root/$1/shears run_in_root "$parity_python" -m pytest -q tests/parity "${@:2}"
}

parity() {
  build_command
  run_parity build "$@"
}

# ensure_peers NAME PYTHON_VERSION PACKAGE...: installs a Python environment of the benchmark. PYTHON_VERSION is empty
# for any. A package that fails to install is reported as missing in the rows; delete the directory to try again.
ensure_peers() {
  local directory=$cache/$1 python=python3 package
  [[ $(cat "$directory/packages.txt" 2>/dev/null) != "${*:3}" ]] || return 0
  if [[ $(python3 --version) != "Python $2"* ]] && has_conda &&
    create_conda_environment "$cache/python$2" "python=$2"; then
    python=$cache/python$2/bin/python
  fi
  log "installing ${*:3} into $directory"
  "$python" -m venv --clear "$directory"
  for package in "${@:3}"; do
    run_quietly "$directory/bin/python" -m pip install "$package" || log "cannot install $package"
  done
  echo "${*:3}" >"$directory/packages.txt"
}

bench() {
  ensure_packages dataset-fashion-mnist
  build release --target bench
  ensure_parity_tools
  ensure_peers bench '' numpy sympy onnx onnxruntime openvino ai-edge-litert ncnn
  ensure_peers deepsparse 3.11 deepsparse==1.8.0 # its last release with an engine, and the last Python for that
  SHEARS=$root/build/shears SHEARS_ENVIRONMENTS=$cache OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
    "$parity_python" "$root/tests/bench/run.py" "$@"
}

reference() {
  build_command
  run_in_root build/shears run scripts/reference/main.lua "$@"
}

command=${1:-build}
shift || true
case $command in
build) build_command ;;
test)
  ensure_test_packages
  run_tests release "$@"
  ;;
demo | reference | fuzz | coverage | stress | packages | sanitize | arm | parity | bench | lint | format) "$command" "$@" ;;
help | -h | --help) usage ;;
*)
  echo "build.sh: unknown command '$command'" >&2
  usage >&2
  exit 2
  ;;
esac
