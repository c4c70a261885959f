#!/usr/bin/env bash
# Runs a command, such as `cargo build --features cuda`, with Debian's LLVM 22 in place of the LLVM 23 that CubeCL's
# build would download from GitHub.
set -euo pipefail

"$(dirname "$0")/apt-install.sh" llvm-22-dev libpolly-22-dev libzstd-dev libz3-dev

home="${XDG_CACHE_HOME:-$HOME/.cache}/cubeops/llvm"
bundle="$home/tracel/tracel-llvm-23.1.0-4"
mkdir -p "$bundle/bin" "$home/lib"
ln -sf /usr/lib/llvm-22/bin/llvm-config "$bundle/bin/llvm-config"
[ -e "$bundle/.tracel-llvm-installed" ] || touch "$bundle/.tracel-llvm-installed"
# This llvm-config names z3 by its path, which reaches the linker as -llibz3.
ln -sf "$(cc -print-file-name=libz3.so)" "$home/lib/liblibz3.so"

# Without nvcc to ask, cudarc assumes a CUDA newer than most drivers.
command -v nvcc >/dev/null || export CUDARC_CUDA_VERSION="${CUDARC_CUDA_VERSION:-13000}"
XDG_DATA_HOME="$home" LIBRARY_PATH="$home/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" exec "$@"
