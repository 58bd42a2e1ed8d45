# shellcheck shell=bash
# Installs what is missing, or says exactly what to install. Sourced from the repository's root by deploy/demo,
# tests/run and benches/run, which call `need` and `need_rust`.

say() { printf '==> %s\n' "$*" >&2; }

fail() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# Looks where src/sandbox/programs.rs looks.
have() {
    PATH="$PATH:/usr/sbin:/usr/local/sbin:/usr/local/bin:/opt/homebrew/bin" command -v "$1" >/dev/null 2>&1
}

have_postgres() {
    [ -n "${SANDBOX_POSTGRES_BIN:-}" ] && return
    have initdb && have postgres && return
    local server
    for server in /usr/lib/postgresql/*/bin/postgres /usr/pgsql-*/bin/postgres \
        {/opt/homebrew,/usr/local,/home/linuxbrew/.linuxbrew}/opt/postgresql@*/bin/postgres; do
        [ -x "$server" ] && return
    done
    return 1
}

is_installed() {
    case $1 in
    postgres) have_postgres ;;
    redis) [ -n "${SANDBOX_REDIS_SERVER:-}" ] || have redis-server || have valkey-server ;;
    venv) python3 -c 'import ensurepip, venv' 2>/dev/null ;;
    nchan) [ -e /usr/lib/nginx/modules/ngx_nchan_module.so ] ;;
    *) have "$1" ;;
    esac
}

# package_for MANAGER TOOL
package_for() {
    case $1:$2 in
    apt:postgres) echo postgresql ;;
    apt:redis) echo redis-server ;;
    apt:cc) echo build-essential ;;
    apt:curl) echo curl ca-certificates ;;
    apt:h2load) echo nghttp2-client ;;
    *:h2load) echo nghttp2 ;;
    apt:nchan) echo libnginx-mod-nchan ;;
    apt:ps) echo procps ;;
    apt:chromedriver) echo chromium-driver ;;
    apt:npx | other:npx) echo npm ;;
    brew:npx) echo node ;;
    apt:venv) echo python3-venv ;;
    *:venv) echo python3 ;;
    *:promtool) echo prometheus ;;
    apt:varnishd | other:varnishd) echo varnish ;;
    apt:taskset | other:taskset) echo util-linux ;;
    brew:postgres) echo postgresql@17 ;;
    brew:cc) echo gcc ;;
    other:postgres) echo "postgresql-server postgresql-contrib" ;;
    other:cc) echo gcc ;;
    other:ps) echo procps ;;
    *) echo "$2" ;;
    esac
}

package_manager() {
    if have apt-get; then
        echo apt
    elif command -v brew >/dev/null; then
        echo brew
    else
        echo other
    fi
}

install_with_apt() {
    local by_hand="as root, run: apt-get update && apt-get install $*" elevate=(env)
    if [ "$(id -u)" != 0 ]; then
        have sudo || fail "can't install packages without sudo; $by_hand"
        elevate=(sudo env)
    fi
    # One unreachable source fails the update, though the packages may well come from another.
    "${elevate[@]}" apt-get update -qq >&2 || true
    "${elevate[@]}" DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=120 "$@" >&2 || fail "the installation failed; $by_hand"
}

# need TOOL...: each is a program's name, or `postgres`, `redis` or Python's `venv`.
need() {
    local manager tool names packages=()
    manager=$(package_manager)
    for tool in "$@"; do
        is_installed "$tool" && continue
        read -ra names <<<"$(package_for "$manager" "$tool")"
        packages+=("${names[@]}")
    done
    [ ${#packages[@]} -eq 0 ] && return

    [ "$manager" = other ] &&
        fail "found neither apt nor Homebrew. Install these with your package manager, then run this again: ${packages[*]}"
    say "Installing with $manager: ${packages[*]}"
    if [ "$manager" = apt ]; then
        install_with_apt "${packages[@]}"
    else
        brew install "${packages[@]}" >&2 || fail "the installation failed; run: brew install ${packages[*]}"
    fi
    for tool in "$@"; do
        is_installed "$tool" || fail "$tool is still not found: put it on PATH"
    done
}

rust_version() { rustc --version 2>/dev/null | cut -d ' ' -f 2; }

# rust_is_at_least 1.N
rust_is_at_least() {
    local minor
    minor=$(rust_version | cut -d . -f 2)
    have cargo && [ "${minor:-0}" -ge "$(echo "$1" | cut -d . -f 2)" ]
}

install_rustup() {
    need curl
    say "Installing Rust with rustup, in ${CARGO_HOME:-$HOME/.cargo}"
    curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path --profile minimal >&2 ||
        fail "couldn't install Rust: follow https://rustup.rs, then run this again"
}

# The version that Cargo.toml asks for. The user's default toolchain is never changed.
need_rust() {
    local wanted rustup_bin="${CARGO_HOME:-$HOME/.cargo}/bin"
    wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    rust_is_at_least "$wanted" || export PATH="$rustup_bin:$PATH"

    if ! rust_is_at_least "$wanted"; then
        [ -z "$(rust_version)" ] || say "Rust $(rust_version) is too old: Levee needs $wanted or later"
        have rustup || install_rustup
        hash -r
    fi
    if ! rust_is_at_least "$wanted"; then
        say "Installing Rust $wanted with rustup, for this project only"
        export RUSTUP_TOOLCHAIN=$wanted
        rustup toolchain install "$wanted" --profile minimal --no-self-update >&2 || true
        rust_is_at_least "$wanted" || fail "Levee needs Rust $wanted or later: run \`rustup update stable\`"
    fi
}

need_rust_linters() {
    local component
    for component in rustfmt clippy; do
        cargo "${component#rust}" --version >/dev/null 2>&1 && continue
        say "Installing $component with rustup"
        rustup component add "$component" >&2 || fail "install $component for Rust $(rust_version), then run this again"
    done
}

# PostgREST's clients and the Python linter, at the versions that tests/clients/ names, in target/clients/.
need_clients() {
    local folder=target/clients wanted
    wanted=$(cat tests/clients/{package-lock.json,requirements.txt} | cksum)
    [ "$(cat "$folder/installed" 2>/dev/null)" = "$wanted" ] && "$folder/python/bin/python" -c '' 2>/dev/null && return

    need npx venv
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "postgrest-py needs Python 3.11 or later: put such a python3 on PATH"
    say "Installing supabase-js, postgrest-js, postgrest-py and ruff, in $folder"
    mkdir -p "$folder"
    cp tests/clients/package{,-lock}.json "$folder"
    (cd "$folder" && npm ci --ignore-scripts --no-audit --no-fund >&2) || fail "npm couldn't install postgrest-js"
    python3 -m venv --clear "$folder/python"
    "$folder/python/bin/pip" install --quiet --disable-pip-version-check -r tests/clients/requirements.txt >&2 ||
        fail "pip couldn't install postgrest-py"
    echo "$wanted" >"$folder/installed"
}
