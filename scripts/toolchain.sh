# shellcheck shell=bash disable=SC2154 # setup.sh sets cache
# Part of build.sh: selects GCC and CMake, and installs them from conda-forge where the system's are too old.

gcc_version=16
cross_gcc_version=15 # no cross compiler of GCC 16 is packaged
cmake_version=4.4

# is_version_at_least MINIMUM COMMAND...: tests the first version number that the command prints.
is_version_at_least() {
  [[ $("${@:2}" 2>/dev/null) =~ [0-9]+(\.[0-9]+)* ]] && printf '%s\n' "$1" "${BASH_REMATCH[0]}" | sort -V -C
}

# use_installed_tools NAME: puts the commands that an earlier run installed as NAME first on PATH.
use_installed_tools() {
  local directory=$cache/$1/commands
  [[ ! -d $directory || :$PATH: == *":$directory:"* ]] || PATH=$directory:$PATH
}

# install_tools NAME DESCRIPTION PACKAGE: makes the environment $cache/NAME, with an empty directory of commands.
install_tools() {
  has_conda || fail "shears requires $2. Install it, or install micromamba, mamba or conda, with which this script" \
    "fetches it."
  create_conda_environment "$cache/$1" "$3"
  mkdir -p "$cache/$1/commands"
  use_installed_tools "$1"
}

# install_gcc NAME DESCRIPTION PACKAGE: also removes conda's specs file, which adds the environment to every RPATH.
install_gcc() {
  install_tools "$@"
  rm -f "$cache/$1"/lib/gcc/*/*/specs
}

# write_wrapper PATH COMMAND...
write_wrapper() {
  printf '#!/usr/bin/env bash\nexec %s"$@"\n' "$(printf '%q ' "${@:2}")" >"$1"
  chmod +x "$1"
}

# Sets CC, unless the user has. CMake checks the version of the user's choice.
ensure_compiler() {
  [[ -z ${CC:-} ]] || return 0
  use_installed_tools gcc
  local name prefix=$cache/gcc/bin/$HOSTTYPE-conda-linux-gnu multiarch=$HOSTTYPE-linux-gnu
  for name in gcc "gcc-$gcc_version"; do
    if is_version_at_least "$gcc_version" "$name" -dumpversion; then
      CC=$(command -v "$name")
      export CC
      return
    fi
  done
  install_gcc gcc "GCC $gcc_version" "gcc_impl_linux-${HOSTTYPE#x86_}=$gcc_version"
  # Only a sanitized binary needs the environment in its RPATH, for the sanitizer's runtime.
  printf '*link:\n+ %%{fsanitize=*:-rpath %s}\n\n' "$cache/gcc/lib" >"$cache/gcc/sanitizer.specs"
  # The system's libraries, and not those of conda's sysroot.
  export CC=$cache/gcc/commands/gcc
  write_wrapper "$CC" "$prefix-gcc" --sysroot=/ -idirafter "/usr/include/$multiarch" "-B/usr/lib/$multiarch" \
    "-Wl,-rpath-link,/usr/lib/$multiarch" "-specs=$cache/gcc/sanitizer.specs"
  write_wrapper "$cache/gcc/commands/gcov" "$prefix-gcov"
}

ensure_cmake() {
  local name
  use_installed_tools cmake
  is_version_at_least "$cmake_version" cmake --version && return
  install_tools cmake "CMake $cmake_version" "cmake=$cmake_version"
  for name in cmake ctest cpack; do
    write_wrapper "$cache/cmake/commands/$name" "$cache/cmake/bin/$name"
  done
  hash -r
}

# ensure_cross_compiler TRIPLE CONDA_PLATFORM: puts TRIPLE-gcc and its binutils on PATH.
ensure_cross_compiler() {
  local name compiler
  use_installed_tools "$2"
  is_version_at_least "$cross_gcc_version" "$1-gcc" -dumpversion && return
  install_gcc "$2" "$1-gcc $cross_gcc_version" "gcc_impl_$2=$cross_gcc_version"
  compiler=$(echo "$cache/$2"/bin/*-gcc)
  for name in gcc ar ranlib ld objcopy objdump strip; do
    write_wrapper "$cache/$2/commands/$1-$name" "${compiler%-gcc}-$name"
  done
  hash -r
}
