# shellcheck shell=bash
# Part of build.sh: finds or installs what its commands need.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/shears
apt_lock_timeout=600 # seconds

log() {
  echo "build.sh: $*" >&2
}

fail() {
  log "$@"
  exit 1
}

# run_quietly COMMAND...: shows the command's output only if it fails.
run_quietly() {
  local output
  output=$("$@" 2>&1) && return
  echo "$output" >&2
  return 1
}

has_command() {
  command -v "$1" >/dev/null
}

has_library() {
  has_command pkg-config && pkg-config --exists "$1"
}

# Whether the system has what a Debian package provides, from whatever source.
is_package_installed() {
  case $1 in
  build-essential) has_command cc && { has_command make || has_command ninja; } ;;
  liblua5.4-dev) has_library lua5.4 || has_library lua-5.4 || has_library lua54 || has_library 'lua >= 5.4' ;;
  libopenblas-pthread-dev) has_library openblas && [[ $(pkg-config --libs openblas) != *openblas-serial* ]] ;;
  libjansson-dev) has_library jansson ;;
  zlib1g-dev) has_library zlib ;;
  libedit-dev) has_library libedit || ! has_command apt-get ;; # the prompt works without it
  libsdl2-dev) has_library sdl2 ;;
  libsimde-dev) [[ -d /usr/include/simde ]] || ! has_command apt-get ;; # only the emulated kernels need it
  lua-unit)
    [[ -e /usr/share/lua/5.4/luaunit.lua || -e /usr/local/share/lua/5.4/luaunit.lua ]] ||
      { has_command lua && lua -e 'require "luaunit"' 2>/dev/null; }
    ;;
  libclang-rt-22-dev) has_command clang-22 && compgen -G "$(clang-22 -print-resource-dir)/lib/*/libclang_rt.fuzzer*.a" >/dev/null ;;
  qemu-user) has_command qemu-aarch64 ;;
  lua-check) has_command luacheck ;;
  dataset-fashion-mnist) [[ -d /usr/share/datasets/fashion-mnist ]] ;;
  fortunes) [[ -e /usr/share/games/fortunes/cookie ]] ;;
  python3-venv) has_command python3 && python3 -c 'import ensurepip' 2>/dev/null ;;
  *) has_command "$1" ;;
  esac
}

# update_package_lists COMMAND_PREFIX...: waits for another process's lock, which `apt-get update` cannot do itself.
update_package_lists() {
  local output deadline=$((SECONDS + apt_lock_timeout))
  until output=$("$@" LC_ALL=C apt-get update -qq 2>&1); do
    if [[ $output != *"Could not get lock"* ]] || ((SECONDS >= deadline)); then
      echo "$output" >&2
      return 1
    fi
    sleep 2
  done
}

# ensure_packages DEBIAN_PACKAGE...
ensure_packages() {
  local package missing=() as_root=(env)
  for package in "$@"; do
    is_package_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  has_command apt-get || fail "install your system's equivalents of these Debian packages: ${missing[*]}"
  if ((EUID != 0)); then
    has_command sudo || fail "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo env)
  fi
  log "installing ${missing[*]}"
  update_package_lists "${as_root[@]}" || log "could not update the package lists; using the existing ones"
  run_quietly "${as_root[@]}" DEBIAN_FRONTEND=noninteractive \
    apt-get -o DPkg::Lock::Timeout="$apt_lock_timeout" install -qq -y --no-install-recommends "${missing[@]}"
}

ensure_build_packages() {
  ensure_packages build-essential pkg-config liblua5.4-dev libopenblas-pthread-dev libjansson-dev \
    zlib1g-dev libedit-dev
  ensure_compiler
}

ensure_test_packages() {
  ensure_packages lua-unit dataset-fashion-mnist fortunes libsdl2-dev libsimde-dev lua5.4 luajit g++ python3
}

has_conda() {
  has_command micromamba || has_command mamba || has_command conda
}

# create_conda_environment DIRECTORY PACKAGE...
create_conda_environment() {
  local directory=$1 client action=create
  shift
  client=$(command -v micromamba || command -v mamba || command -v conda)
  if [[ -d $directory/conda-meta ]]; then
    action=install
  else
    rm -rf "$directory"
  fi
  log "installing $* into $directory"
  "$client" "$action" --quiet --yes --prefix "$directory" --override-channels --channel conda-forge "$@" >&2
}

# ensure_lint_tools TOOL...: puts on PATH those linters that Debian does not package.
ensure_lint_tools() {
  local tool
  # The pinned versions come first: formatters change their output between releases.
  PATH=$cache/lint/bin:$PATH
  for tool in "$@"; do
    has_command "$tool" && continue
    has_conda || fail "$tool is missing. Install StyLua 2.5.2, lua-language-server 3.17.1, ruff and mypy," \
      "or install micromamba, mamba or conda, with which this script fetches them."
    create_conda_environment "$cache/lint" stylua=2.5.2 lua-language-server=3.17.1 ruff mypy
  done
}

# Sets parity_python to an interpreter that has the peers and pytest. PyTorch is the version that docs/pytorch.md
# compares with, and ONNX the one whose node tests docs/topics/onnx.md counts.
ensure_parity_tools() {
  local packages=('torch==2.16.*' onnx==1.24.0 onnxruntime huggingface_hub numpy safetensors pytest)
  local directory=$cache/parity
  parity_python=$directory/bin/python
  export ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1 DO_NOT_TRACK=1
  [[ -x $parity_python && $(cat "$directory/packages.txt" 2>/dev/null) == "${packages[*]}" ]] && return
  ensure_packages python3-venv
  log "installing ${packages[*]} into $directory"
  python3 -m venv --clear "$directory"
  "$parity_python" -m pip install --quiet "${packages[@]}" >&2
  echo "${packages[*]}" >"$directory/packages.txt"
}
