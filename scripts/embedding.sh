# shellcheck shell=bash disable=SC2154 # build.sh sets root and jobs
# Part of build.sh: the checks of embedding that need builds of their own, and are too slow for every change.

stress() {
  cd "$root" || exit
  build threads --target jobs_test
  build-threads/tests/jobs_test
  build release --target allocation_test
  build/tests/allocation_test 10000
}

check_windows() {
  ensure_cross_compiler x86_64-w64-mingw32 win-64
  build windows
  x86_64-w64-mingw32-objdump -p "$root/build-windows/libshears-rt.dll" | grep shears_session_run
}

check_clang() {
  ensure_packages clang-22 python3
  run_tests clang
}

check_deb() {
  ensure_packages file
  build release
  (cd "$root/build" && cpack -B "$1/deb")
  dpkg-deb --extract "$1"/deb/*.deb "$1/unpacked"
  "$1/unpacked/usr/bin/shears" --version
}

check_rockspec() {
  ensure_packages luarocks lua5.4
  (cd "$root" && luarocks --lua-version 5.4 --tree "$1/rocks" make src/cmake/shears-scm-1.rockspec >/dev/null)
  LUA_CPATH="$1/rocks/lib/lua/5.4/?.so" lua5.4 -e 'assert(require("shears").ones(3):sum():item() == 3)'
}

# This builds the last commit, not the working tree.
check_fetch_content() {
  cmake -S "$root/docs/examples" -B "$1/fetched" --log-level=WARNING -DSHEARS_GIT_URL="file://$root" \
    -DSHEARS_GIT_TAG="$(git -C "$root" rev-parse HEAD)" >/dev/null
  cmake --build "$1/fetched" --parallel "$jobs" --target hello >/dev/null
  "$1/fetched/hello"
}

packages() {
  local directory=$root/build/packages step
  ensure_build_packages
  ensure_cmake
  rm -rf "$directory"
  mkdir -p "$directory"
  (($#)) || set -- clang windows deb rockspec fetch_content
  for step in "$@"; do
    log "checking $step"
    "check_$step" "$directory"
  done
}
