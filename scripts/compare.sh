#!/usr/bin/env bash
# On an NVIDIA host with PyTorch and nvcc: times cubeops and its peers, and remakes the docs' tables and charts.
#
#   scripts/compare.sh [STEP] [FOLDER]
#
# STEP is one of peers, interfaces, burn and publish. Without one it takes all, in that order. FOLDER holds the
# measurements, and CUBEOPS, INTERFACES and BURN_PEER name programs that are already built. For the peers, CCCL_INCLUDE
# and FLASHINFER_INCLUDE name the folders of headers that `benches/peers/flashinfer.py --help` describes.
# FLASHINFER_PEER, a library that it built, may replace the second.
set -Euo pipefail
cd "$(dirname "$0")/.." || exit
# One failure does not cost the other measurements.
status=0
trap 'status=1' ERR

results=${2:-target/comparison}
mkdir -p "$results"

# Runs the program that a variable names, or else a target of Cargo's with some features.
built() {
    local program=${!1:-}
    if [ -n "$program" ]; then
        "$program" "${@:4}"
    else
        scripts/with-debian-llvm.sh cargo run --release "$2" --features "$3" -- "${@:4}"
    fi
}

bench() { built CUBEOPS --bin=cubeops cuda bench "$@"; }

# Runs a peer's script on some workloads files, into one file of results.
peer() {
    local script=$1 name=$2 files=()
    for set in $3; do files+=(--workloads "benches/$set.json"); done
    python3 "benches/peers/$script.py" "${files[@]}" --json "$results/$name.json" "${@:4}"
}

peers() {
    : "${CCCL_INCLUDE:?set it to the folder of the headers of CUB}"
    if [ -z "${FLASHINFER_PEER:-}" ]; then
        FLASHINFER_PEER=$results/flashinfer.so
        python3 benches/peers/flashinfer.py --build-only --library "$FLASHINFER_PEER" \
            --include "${FLASHINFER_INCLUDE:?set it or FLASHINFER_PEER}" --include "$CCCL_INCLUDE"
    fi
    bench --device cuda --device vulkan --json "$results/main.json"
    bench --workloads benches/models.json --device cuda --device vulkan --json "$results/models.json"
    peer cub cub "workloads models models-nearby nearby sort-sizes" --include "$CCCL_INCLUDE"
    peer flashinfer flashinfer "workloads models models-nearby nearby" --library "$FLASHINFER_PEER"
    peer pytorch pytorch "workloads models models-nearby"
    for set in models-nearby keys sort-sizes tenfold nearby; do
        bench --workloads "benches/$set.json" --device cuda --json "$results/$set.json"
    done
    peer pytorch pytorch-nearby nearby
    bench random --permutations 100 --device cuda --json "$results/permutations.json"
}

interfaces() {
    time_all() { built INTERFACES --example=interfaces "cuda hosted-cuda" --device "$1" --json "$results/$2-$1.json" "${@:3}"; }
    peer pytorch pytorch-calls calls --modes calls call/
    time_all cuda calls --workloads benches/calls.json
    time_all vulkan calls --workloads benches/calls.json call/
    time_all cuda interfaces
    time_all vulkan interfaces
}

burn() {
    time_all() { built BURN_PEER --example=burn_peer "cuda burn-fusion burn/autotune burn/optim burn/persistence" "$@"; }
    for runtime in cuda wgpu; do
        time_all --device $runtime --json "$results/burn-$runtime.json"
        time_all --device $runtime --install --json "$results/install-$runtime.json"
    done
}

publish() {
    bench --from "$results/main.json" --peers "$results"/{pytorch,cub,flashinfer,burn-cuda,burn-wgpu}.json \
        --chart docs/comparison.svg >/dev/null
    bench --from "$results/models.json" --peers "$results"/{pytorch,cub,flashinfer}.json --chart docs/models.svg >/dev/null
    python3 benches/publish.py "$results" backends.md docs/performance.md
}

for step in ${1:-peers interfaces burn publish}; do
    case $step in
        peers | interfaces | burn | publish) "$step" ;;
        *) echo "no step is called $step: take peers, interfaces, burn or publish" >&2 && exit 2 ;;
    esac
done
exit $status
