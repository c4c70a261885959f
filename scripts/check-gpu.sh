#!/usr/bin/env bash
# On an NVIDIA host: checks case files under all four compilers, and every family under compute-sanitizer.
#
#   scripts/check-gpu.sh [CASES...]
#
# Without CASES it takes the command's built-in set. DEFAULT_BUILD and OTHER_BUILD name commands that are already
# built: with the features `cuda`, and with `cuda spirv cubecl/cuda-cpp`.
set -euo pipefail
cd "$(dirname "$0")/.."

build() {
    make cuda FEATURES="$2" >&2
    cp "${CARGO_TARGET_DIR:-target}/release/cubeops" "$work/$1"
    echo "$work/$1"
}

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
default=${DEFAULT_BUILD:-$(build default "")}
other=${OTHER_BUILD:-$(build other "spirv cubecl/cuda-cpp")}

names=()
start() {
    names+=("$1")
    ("${@:2}" >"$work/$1" 2>&1 || touch "$work/$1.failed") &
}
start "CUDA, LLVM" "$default" verify --device cuda "$@"
start "CUDA, NVRTC" "$other" verify --device cuda "$@"
start "Vulkan, WGSL" "$default" verify --device vulkan "$@"
start "Vulkan, SPIR-V" "$other" verify --device vulkan "$@"
for tool in memcheck racecheck; do
    start "$tool" compute-sanitizer --tool "$tool" --error-exitcode 1 "$default" verify --device cuda
done
wait

status=0
for name in "${names[@]}"; do
    if [ -e "$work/$name.failed" ]; then
        status=1
        echo "$name: FAILED"
        tail -n 20 "$work/$name"
    else
        echo "$name: $(tail -n 1 "$work/$name")"
    fi
done
exit $status
