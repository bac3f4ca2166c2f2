# shellcheck shell=bash disable=SC2154 # build.sh sets root and jobs
# Part of build.sh: line coverage of the C and of the Lua library, under the tests and the parity tests.

coverage() {
  local directory=$root/build-coverage
  ensure_test_packages
  ensure_parity_tools
  build coverage --target all lua_lines
  find "$directory" \( -name '*.gcda' -o -name lua_lines.txt \) -delete
  (
    export LD_PRELOAD=$directory/tests/coverage/liblua_lines.so SHEARS_LUA_LINES=$directory/lua_lines.txt
    run_tests coverage
    run_parity build-coverage
  ) || log "some tests failed, so the figures may be too low"
  "$parity_python" "$root/tests/coverage/summary.py" "$directory"
}
