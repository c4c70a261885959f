#!/usr/bin/env bash
# On an NVIDIA host with PyTorch and nvcc: times cubeops and its peers, and remakes the docs' tables and chart.
#
#   scripts/compare.sh [measure|publish] [FOLDER]
#
# With no step it takes both. FOLDER holds the measurements, and CUBEOPS and BURN_PEER name programs that are
# already built.
set -euo pipefail
cd "$(dirname "$0")/.."

step=${1:-both}
results=${2:-target/comparison}
if [ -z "${CUBEOPS:-}" ]; then
    make cuda
    CUBEOPS=${CARGO_TARGET_DIR:-target}/release/cubeops
fi

burn_peer() {
    if [ -n "${BURN_PEER:-}" ]; then
        "$BURN_PEER" "$@"
    else
        scripts/with-debian-llvm.sh cargo run --features "cuda burn burn/autotune burn/fusion" --example burn_peer -- "$@"
    fi
}

if [ "$step" != publish ]; then
    mkdir -p "$results"
    "$CUBEOPS" bench --device cuda --device vulkan --json "$results/main.json"
    "$CUBEOPS" bench random --permutations 100 --device cuda --json "$results/permutations.json"
    for set in nearby sort-sizes; do
        "$CUBEOPS" bench --workloads "benches/$set.json" --device cuda --json "$results/$set.json"
    done
    python3 benches/peers/cub.py --json "$results/cub.json"
    python3 benches/peers/cub.py --workloads benches/sort-sizes.json --json "$results/cub-sizes.json"
    python3 benches/peers/cub.py --workloads benches/nearby.json --json "$results/cub-nearby.json"
    python3 benches/peers/pytorch.py --json "$results/pytorch.json"
    python3 benches/peers/pytorch.py sort/ topk/ scan/ index/ --workloads benches/nearby.json --modes eager --json "$results/pytorch-nearby.json"
    for runtime in cuda wgpu; do
        burn_peer --device $runtime --json "$results/burn-$runtime.json"
    done
fi

if [ "$step" != measure ]; then
    "$CUBEOPS" bench --from "$results/main.json" --peers "$results"/{pytorch,cub,burn-cuda,burn-wgpu}.json \
        --chart docs/comparison.svg >/dev/null
    python3 benches/publish.py "$results" backends.md docs/performance.md
fi
