#!/usr/bin/env bash
# On an NVIDIA host: checks case files under all four compilers, and every family under compute-sanitizer. Under NVRTC and
# SPIR-V the cases run twice with CubeCL's disk cache on, so the second run loads its kernels from there.
#
#   scripts/check-gpu.sh [CASES...]
#
# Without CASES it takes the command's built-in set. DEFAULT_BUILD and OTHER_BUILD name commands that are already
# built: with the features `cuda`, and with `cuda spirv cubecl/cuda-cpp cubecl/persistence`.
set -euo pipefail
root=$(dirname "$0")/..

build() {
    make -C "$root" cuda FEATURES="$2" >&2 || return
    (cd "$root" && cp "${CARGO_TARGET_DIR:-target}/release/cubeops" "$work/$1") && echo "$work/$1"
}

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
default=${DEFAULT_BUILD:-$(build default "")}
other=$(realpath "${OTHER_BUILD:-$(build other "spirv cubecl/cuda-cpp cubecl/persistence")}")

# A process compiles one kernel at a time, so the files are dealt out to several.
cases=()
for path; do cases+=("$(realpath "$path")"); done
verify() {
    [ ${#cases[@]} -gt 0 ] || { "$1" verify --device "$2"; return; }
    find -L "${cases[@]}" -name '*.safetensors' -print0 | sort -z |
        xargs -0 -n 40 -P $((($(nproc) + 2) / 3)) "$1" verify --device "$2"
}

verify_twice_cached() {
    mkdir "$work/cache-$2" && cd "$work/cache-$2" || return
    printf '[compilation]\ncache = true\n[environment]\npath = "local"\n' >cubecl.toml
    verify "$@" || return
    [ "$(du -sk . | cut -f1)" -gt 100 ] || { echo "the disk cache is empty"; return 1; }
    verify "$@"
}

names=()
start() {
    names+=("$1")
    { ("${@:2}") >"$work/$1" 2>&1 || touch "$work/$1.failed"; } &
}
start "CUDA, LLVM" verify "$default" cuda
start "CUDA, NVRTC, twice" verify_twice_cached "$other" cuda
start "Vulkan, WGSL" verify "$default" vulkan
start "Vulkan, SPIR-V, twice" verify_twice_cached "$other" vulkan
for tool in memcheck racecheck; do
    start "$tool" compute-sanitizer --tool "$tool" --error-exitcode 1 "$default" verify --device cuda
done
wait

status=0
for name in "${names[@]}"; do
    awk -v name="$name" '/^[0-9]+ passed, / { passed += $1; failed += $3; unsupported += $5 }
        END { printf "%s: %d passed, %d failed, %d unsupported\n", name, passed, failed, unsupported }' "$work/$name"
    if [ -e "$work/$name.failed" ]; then
        status=1
        echo "$name FAILED:"
        grep -vE '^(on |[0-9]+ passed, )' "$work/$name" | tail -n 20 || true
    fi
done
exit $status
