# shellcheck shell=bash
# Gets what a build needs. The other scripts source this. Tools and build output stay in one folder, outside the checkout.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${CITYPRO_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/citypro}
OLDEST_RUST=1.95
CONDA_RUST=1.96.0
OLDEST_JAVA=17
WASM=wasm32-unknown-unknown

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$CACHE/target}
export CITYPRO_WASM_TARGET_DIR=${CITYPRO_WASM_TARGET_DIR:-$CACHE/target-wasm}
export PATH=$PATH:$HOME/.cargo/bin:$CACHE/bin:/usr/sbin
mkdir -p "$CACHE/bin"

say() { printf '==> %s\n' "$*" >&2; }

fail() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# Prints the comment that the running script opens with, and ends it.
usage() {
    awk 'NR > 1 { if (!sub(/^# ?/, "")) exit; print }' "$0"
    exit
}

has() { command -v "$1" >/dev/null 2>&1; }

# Installs those of these Debian packages that are missing.
need_packages() {
    local package missing=() as_root=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    has apt-get || fail "install what Debian calls ${missing[*]}, and run this again"
    if [ "$(id -u)" != 0 ]; then
        has sudo || fail "have root run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "Installing with apt-get: ${missing[*]}"
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# Installs packages from conda-forge into a folder, unless that has been done.
need_conda() {
    local folder=$1 platform
    shift
    [ ! -e "$folder/.complete" ] || return 0
    if ! has micromamba; then
        case "$(uname -sm)" in
        'Linux x86_64') platform=linux-64 ;;
        'Linux aarch64') platform=linux-aarch64 ;;
        'Darwin x86_64') platform=osx-64 ;;
        'Darwin arm64') platform=osx-arm64 ;;
        *) fail "micromamba has no build for $(uname -sm)" ;;
        esac
        has bzip2 || need_packages bzip2
        has curl || need_packages curl ca-certificates
        say "Installing micromamba into $CACHE/bin"
        curl -fsSL "https://micro.mamba.pm/api/micromamba/$platform/latest" | tar -xj -C "$CACHE" bin/micromamba
    fi
    say "Installing from conda-forge into $folder: $*"
    rm -rf "$folder"
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$@" >&2 || fail "micromamba cannot install $*"
    touch "$folder/.complete"
}

need_conda_rust() {
    CONDA_TOOLCHAIN=$CACHE/rust-$CONDA_RUST
    need_conda "$CONDA_TOOLCHAIN" "rust=$CONDA_RUST" "rust-std-$WASM=$CONDA_RUST"
}

rust_is_at_least() {
    local version
    version=$(rustc --version 2>/dev/null | cut -d ' ' -f 2) || return 1
    [ "$(printf '%s\n' "$1" "$version" | sort -V | head -n 1)" = "$1" ]
}

need_build_tools() {
    if [ "$(uname)" = Darwin ]; then
        has cc || fail "install Apple's command line tools: xcode-select --install"
        has brew || fail "install Homebrew, which supplies OpenSSL"
        brew list openssl@3 >/dev/null 2>&1 || { say "Installing with brew: openssl@3" && brew install openssl@3 >&2; }
    elif has dpkg-query; then
        need_packages build-essential pkg-config libssl-dev zlib1g-dev ca-certificates
    fi
    if ! rust_is_at_least "$OLDEST_RUST"; then
        need_conda_rust
        ln -sf "$CONDA_TOOLCHAIN"/bin/{cargo,cargo-clippy,cargo-fmt,clippy-driver,rustc,rustdoc,rustfmt} "$CACHE/bin"
        PATH=$CACHE/bin:$PATH
    fi
    [ ! -d "$(rustc --print sysroot)/lib/rustlib/$WASM" ] || return 0
    if [ ! -e "$CACHE/rust-$CONDA_RUST/.complete" ] && has rustup; then
        say "Installing with rustup: the $WASM target"
        ! rustup target add "$WASM" >/dev/null 2>&1 || return 0
        say "rustup cannot supply it"
    fi
    need_conda_rust
    export CITYPRO_WASM_TOOLCHAIN=$CONDA_TOOLCHAIN
}

# From the root, so that the workspace's members share one build of each dependency.
cargo_here() { (cd "$ROOT" && cargo "$@"); }

java_is_at_least() {
    local version
    version=$(javac -version 2>/dev/null) || return 1
    version=${version#javac }
    [ "${version%%.*}" -ge "$1" ]
}

# The system's own comes first, since only that trusts the system's certificate authorities, as behind a proxy.
need_java() {
    if ! java_is_at_least "$OLDEST_JAVA" && has apt-get; then need_packages default-jdk-headless; fi
    ! java_is_at_least "$OLDEST_JAVA" || return 0
    need_conda "$CACHE/jdk-$OLDEST_JAVA" "openjdk=$OLDEST_JAVA"
    export JAVA_HOME=$CACHE/jdk-$OLDEST_JAVA/lib/jvm
    PATH=$JAVA_HOME/bin:$PATH
}

need_maven() {
    need_java
    if ! has mvn && has apt-get; then need_packages maven; fi
    ! has mvn || return 0
    need_conda "$CACHE/maven" maven "openjdk=$OLDEST_JAVA"
    PATH=$PATH:$CACHE/maven/bin
}

need_browser() {
    if [ -z "${CITYPRO_CHROMIUM:-}" ] && ! has google-chrome && grep -qs '^ID=ubuntu' /etc/os-release; then
        # Ubuntu's own package only points to a snap.
        say "Installing with Playwright: Chromium, and the libraries that it needs"
        (cd "$ROOT/tests/browser" && npx playwright-core install --with-deps --no-shell chromium) >&2
        CITYPRO_CHROMIUM=$(cd "$ROOT/tests/browser" && node -p 'require("playwright-core").chromium.executablePath()')
    elif [ -z "${CITYPRO_CHROMIUM:-}" ]; then
        has chromium || has google-chrome || need_packages chromium fonts-dejavu-core
        CITYPRO_CHROMIUM=$(command -v chromium || command -v google-chrome)
    fi
    export CITYPRO_CHROMIUM
}

need_node() {
    if ! has npm || ! node -e 'process.exit(parseInt(process.versions.node) >= 20 ? 0 : 1)'; then
        need_conda "$CACHE/node" nodejs=22
        PATH=$CACHE/node/bin:$PATH
    fi
}

need_node_modules() {
    need_node
    if [ ! "$ROOT/tests/browser/node_modules" -nt "$ROOT/tests/browser/package-lock.json" ]; then
        say "Installing with npm: the browser tests' packages"
        npm --prefix "$ROOT/tests/browser" ci --no-audit --no-fund --loglevel error >&2
    fi
}
