# shellcheck shell=bash disable=SC2154 # build.sh sets root and jobs
# Part of build.sh: the linters, type checkers and formatters.

# Sorts the given files, or else all of the project's, into arrays by language, and moves to the root.
collect_files() {
  local file files=()
  for file in "$@"; do
    [[ -e $file ]] || fail "no such file: $file"
    files+=("$(realpath --relative-to="$root" "$file")")
  done
  cd "$root" || exit
  (($#)) || files=(.)

  c_files=() c_sources=() lua_files=() lua_sources=() python_files=() python_sources=() shell_files=()
  while IFS= read -r file; do
    file=${file#./}
    case $file in
    *.c | *.h) c_files+=("$file") ;;
    *.lua) lua_files+=("$file") ;;
    *.py) python_files+=("$file") ;;
    *.sh | .ci/run) shell_files+=("$file") ;;
    esac
    case $file in
    *.c) c_sources+=("$file") ;;
    lua/*.lua | recipes/*.lua | scripts/*.lua) lua_sources+=("$file") ;;
    */test_*.py | */conftest.py) ;;
    *.py) python_sources+=("$file") ;;
    esac
  done < <(find "${files[@]}" -type d \( -name .git -o -name build -o -name 'build-*' -o -name '.*venv' \) -prune \
    -o -type f -print | sort)
}

# run_linter NAME COMMAND...: runs a linter, and records its failure so that the others still run.
run_linter() {
  log "$1"
  "${@:2}" || failed+=("$1")
}

run_clang_tidy() {
  # The compile commands are GCC's, with warning options that Clang lacks.
  printf '%s\0' "$@" |
    xargs -0 -n 4 -P "$jobs" clang-tidy-22 --quiet -p build --extra-arg=-Wno-unknown-warning-option 2>&1 |
    sed -E '/^[0-9]+ warnings? generated\.$|^\[[0-9/]+\] .*Processing file /d'
}

# The checker reads the whole workspace, for the types; only findings in the given files count.
run_lua_checker() {
  local scratch=$root/build/lua-language-server
  rm -rf "$scratch"
  mkdir -p "$scratch"
  lua-language-server --check "$root" --checklevel Warning --check_format pretty \
    --logpath "$scratch" --metapath "$scratch/meta" >"$scratch/output" 2>&1 || true
  tr '\r' '\n' <"$scratch/output" | sed -E $'s/\e\\[[0-9;]*m//g' >"$scratch/findings"
  if ! grep -q 'Diagnosis complete' "$scratch/findings"; then
    cat "$scratch/findings"
    return 1
  fi
  ! grep -F -A 2 -f <(printf '%s:\n' "$@") "$scratch/findings"
}

lint() {
  local failed=()
  collect_files "$@"
  if ((${#c_files[@]})); then
    ensure_packages clang-format-22 python3
    run_linter clang-format clang-format-22 --dry-run --Werror "${c_files[@]}"
    run_linter "include order" python3 scripts/check_includes.py
  fi
  if ((${#c_sources[@]})); then
    ensure_packages clang-tidy-22 libsdl2-dev
    configure release
    run_linter clang-tidy run_clang_tidy "${c_sources[@]}"
  fi
  if ((${#lua_files[@]})); then
    ensure_packages lua-check python3
    ensure_lint_tools stylua
    run_linter StyLua python3 scripts/stylua54.py --check "${lua_files[@]}"
    run_linter "require order" python3 scripts/check_requires.py
    run_linter luacheck luacheck --no-color --quiet --codes "${lua_files[@]}"
  fi
  if ((${#lua_sources[@]})); then
    ensure_lint_tools lua-language-server
    run_linter lua-language-server run_lua_checker "${lua_sources[@]}"
  fi
  if ((${#python_files[@]})); then
    ensure_lint_tools ruff
    run_linter "ruff format" ruff format --quiet --diff "${python_files[@]}"
    run_linter "ruff check" ruff check --quiet "${python_files[@]}"
  fi
  if ((${#python_sources[@]})); then
    ensure_lint_tools mypy
    run_linter mypy mypy --ignore-missing-imports --disallow-untyped-defs --scripts-are-modules "${python_sources[@]}"
  fi
  if ((${#shell_files[@]})); then
    ensure_packages shellcheck
    run_linter shellcheck shellcheck --external-sources "${shell_files[@]}"
  fi
  (($#)) || run_linter "API reference" reference --check
  ((${#failed[@]} == 0)) || fail "lint failed: ${failed[*]}"
}

format() {
  collect_files "$@"
  if ((${#c_files[@]})); then
    ensure_packages clang-format-22
    clang-format-22 -i "${c_files[@]}"
  fi
  if ((${#lua_files[@]})); then
    ensure_lint_tools stylua
    ensure_packages python3
    python3 scripts/stylua54.py "${lua_files[@]}"
  fi
  if ((${#python_files[@]})); then
    ensure_lint_tools ruff
    ruff check --quiet --select I --fix "${python_files[@]}"
    ruff format --quiet "${python_files[@]}"
  fi
}
