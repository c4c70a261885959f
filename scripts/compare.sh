#!/usr/bin/env bash
# On an NVIDIA host with PyTorch and nvcc: times cubeops and its peers, and remakes the docs' tables and charts.
#
#   scripts/compare.sh [measure|publish] [FOLDER]
#
# With no step it takes both. FOLDER holds the measurements, and CUBEOPS and BURN_PEER name programs that are
# already built. To measure, CCCL_INCLUDE and FLASHINFER_INCLUDE name the folders of headers that
# `benches/peers/flashinfer.py --help` describes. FLASHINFER_PEER, a library that it built, may replace the second.
set -euo pipefail
cd "$(dirname "$0")/.."

step=${1:-both}
results=${2:-target/comparison}
if [ -z "${CUBEOPS:-}" ]; then
    make cuda
    CUBEOPS=${CARGO_TARGET_DIR:-target}/release/cubeops
fi

cub() { python3 benches/peers/cub.py --include "$CCCL_INCLUDE" "$@"; }

burn_peer() {
    if [ -n "${BURN_PEER:-}" ]; then
        "$BURN_PEER" "$@"
    else
        scripts/with-debian-llvm.sh cargo run --release --features "cuda burn-fusion burn/autotune burn/optim burn/persistence" --example burn_peer -- "$@"
    fi
}

if [ "$step" != publish ]; then
    : "${CCCL_INCLUDE:?set it to the folder of the headers of CUB}"
    mkdir -p "$results"
    if [ -z "${FLASHINFER_PEER:-}" ]; then
        FLASHINFER_PEER=$results/flashinfer.so
        python3 benches/peers/flashinfer.py --build-only --library "$FLASHINFER_PEER" \
            --include "${FLASHINFER_INCLUDE:?set it or FLASHINFER_PEER}" --include "$CCCL_INCLUDE"
    fi
    "$CUBEOPS" bench --device cuda --device vulkan --json "$results/main.json"
    "$CUBEOPS" bench random --permutations 100 --device cuda --json "$results/permutations.json"
    "$CUBEOPS" bench --workloads benches/models.json --device cuda --device vulkan --json "$results/models.json"
    cub --workloads benches/models.json --json "$results/cub-models.json"
    python3 benches/peers/flashinfer.py --library "$FLASHINFER_PEER" --workloads benches/models.json --json "$results/flashinfer-models.json"
    python3 benches/peers/pytorch.py --workloads benches/models.json --json "$results/pytorch-models.json"
    for set in nearby sort-sizes keys; do
        "$CUBEOPS" bench --workloads "benches/$set.json" --device cuda --json "$results/$set.json"
    done
    cub --json "$results/cub.json"
    cub --workloads benches/sort-sizes.json --json "$results/cub-sizes.json"
    cub --workloads benches/nearby.json --json "$results/cub-nearby.json"
    python3 benches/peers/flashinfer.py --library "$FLASHINFER_PEER" --json "$results/flashinfer.json"
    python3 benches/peers/flashinfer.py --library "$FLASHINFER_PEER" --workloads benches/nearby.json --json "$results/flashinfer-nearby.json"
    python3 benches/peers/pytorch.py --json "$results/pytorch.json"
    python3 benches/peers/pytorch.py sort/ topk/ scan/ index/ --workloads benches/nearby.json --modes eager --json "$results/pytorch-nearby.json"
    for runtime in cuda wgpu; do
        burn_peer --device $runtime --json "$results/burn-$runtime.json"
        burn_peer --device $runtime --install --json "$results/install-$runtime.json"
    done
fi

if [ "$step" != measure ]; then
    "$CUBEOPS" bench --from "$results/main.json" --peers "$results"/{pytorch,cub,flashinfer,burn-cuda,burn-wgpu}.json \
        --chart docs/comparison.svg >/dev/null
    "$CUBEOPS" bench --from "$results/models.json" --peers "$results"/{pytorch,cub,flashinfer}-models.json \
        --chart docs/models.svg >/dev/null
    python3 benches/publish.py "$results" backends.md docs/performance.md
fi
