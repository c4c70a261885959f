#!/usr/bin/env bash
# Runs a command with conda-forge's CUDA toolkit, which it installs once. candle needs one to build, with or without a GPU.
#
#   scripts/with-cuda-toolkit.sh cargo test --package cubeops-candle
set -euo pipefail

prefix="${XDG_CACHE_HOME:-$HOME/.cache}/cubeops/cuda"
[ -d "$prefix" ] || micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge cuda-version=13.0 \
    cuda-nvcc-impl cuda-driver-dev cuda-nvrtc-dev libcublas-dev libcurand-dev >&2

export CUDA_PATH="$prefix/targets/x86_64-linux"
export PATH="$prefix/bin:$PATH" CUDARC_CUDA_VERSION=13000
export LIBRARY_PATH="$CUDA_PATH/lib:$CUDA_PATH/lib/stubs" LD_LIBRARY_PATH="$CUDA_PATH/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
# Without a GPU to ask, candle must be told which to build for.
command -v nvidia-smi >/dev/null || export CUDA_COMPUTE_CAP="${CUDA_COMPUTE_CAP:-90}"
exec "$@"
