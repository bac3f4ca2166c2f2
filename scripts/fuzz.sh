# shellcheck shell=bash disable=SC2154 # build.sh sets root
# Part of build.sh: libFuzzer on the parsers in tests/fuzz/parsers/.

# fuzz_parser SECONDS PARSER: resumes from the corpus that earlier runs left in build-fuzz/.
fuzz_parser() {
  local directory=build-fuzz/runs/$2 status=0 TIMEFORMAT="$2: %0U s of user and %0S s of system time"
  mkdir -p "$directory/corpus"
  # libFuzzer's search for leaks after each input cannot work beside a garbage collector. The one at exit does.
  time OPENBLAS_NUM_THREADS=1 ASAN_OPTIONS=malloc_context_size=6:quarantine_size_mb=32 UBSAN_OPTIONS=print_stacktrace=1 \
    build-fuzz/tests/fuzz/fuzz_libfuzzer "--$2" "$directory/corpus" -max_total_time="$1" -max_len=32768 -timeout=60 \
    -malloc_limit_mb=256 -detect_leaks=0 -print_final_stats=1 -artifact_prefix="$directory/" 2>"$directory/log" || status=$?
  if ((status == 0)); then
    echo "$2: $(sed -n 's/^stat::number_of_executed_units: *//p' "$directory/log") inputs, and no finding"
  else
    grep -av '^#[0-9]*[[:space:]]' "$directory/log" | tail -n 60 >&2
    log "to try an input again: build-fuzz/tests/fuzz/fuzz_standalone $2 FILE"
  fi
  return "$status"
}

# fuzz [SECONDS] [PARSER...]
fuzz() {
  local seconds=60 parser failed=()
  if [[ ${1:-} =~ ^[1-9][0-9]*$ ]]; then
    seconds=$1
    shift
  fi
  cd "$root" || exit
  (($#)) || set -- tests/fuzz/parsers/*.lua
  for parser in "$@"; do
    parser=$(basename "$parser" .lua)
    [[ -e tests/fuzz/parsers/$parser.lua ]] || fail "unknown parser '$parser'; they are in tests/fuzz/parsers/"
  done

  ensure_packages clang-22 libclang-rt-22-dev
  build fuzz --target fuzz_libfuzzer fuzz_standalone
  for parser in "$@"; do
    parser=$(basename "$parser" .lua)
    fuzz_parser "$seconds" "$parser" || failed+=("$parser")
  done
  ((${#failed[@]} == 0)) || fail "findings in: ${failed[*]}"
}
