#!/usr/bin/env bash
# Runs a command with a Rust that has the target wasm32-unknown-unknown, and with the lock file's wasm-bindgen.
# What is missing is installed: by rustup, or else from conda-forge.
set -euo pipefail

target=wasm32-unknown-unknown
cache="${XDG_CACHE_HOME:-$HOME/.cache}/cubeops"
version=$(sed -n '/^name = "wasm-bindgen"$/{n;s/version = "\(.*\)"/\1/p}' "$(dirname "$0")/../Cargo.lock")
PATH="$cache/wasm-bindgen/bin:$PATH"
if [ "$(wasm-bindgen --version 2>/dev/null)" != "wasm-bindgen $version" ]; then
    # It runs for seconds, and optimising it would take minutes.
    env -u CARGO_TARGET_DIR cargo install --debug --locked --root "$cache/wasm-bindgen" --bin wasm-bindgen "wasm-bindgen-cli@$version"
fi

rust="$cache/wasm-rust"
if [ ! -d "$(rustc --print target-libdir --target $target)" ] && { [ -d "$rust" ] || ! rustup target add $target; }; then
    [ -d "$rust" ] || micromamba create --quiet --yes --prefix "$rust" --channel conda-forge rust=1.96.0 rust-std-$target=1.96.0
    PATH="$rust/bin:$PATH"
fi
exec "$@"
