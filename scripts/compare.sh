#!/usr/bin/env bash
# On an NVIDIA host with PyTorch and nvcc: times cubeops and its peers, and remakes the docs' tables and chart.
#
#   scripts/compare.sh [measure|publish] [FOLDER]
#
# With no step it takes both. FOLDER holds the measurements, and CUBEOPS and BURN_PEER name programs that are
# already built. To measure, FLASHINFER_INCLUDE and CCCL_INCLUDE name the folders of headers that
# `benches/peers/flashinfer.py --help` describes, or FLASHINFER_PEER names a library that it built from them.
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
        scripts/with-debian-llvm.sh cargo run --release --features "cuda burn-fusion burn/autotune burn/optim burn/persistence" --example burn_peer -- "$@"
    fi
}

if [ "$step" != publish ]; then
    mkdir -p "$results"
    if [ -z "${FLASHINFER_PEER:-}" ]; then
        FLASHINFER_PEER=$results/flashinfer.so
        python3 benches/peers/flashinfer.py --build-only --library "$FLASHINFER_PEER" \
            --include "${FLASHINFER_INCLUDE:?set it or FLASHINFER_PEER}" --include "${CCCL_INCLUDE:?set it or FLASHINFER_PEER}"
    fi
    "$CUBEOPS" bench --device cuda --device vulkan --json "$results/main.json"
    "$CUBEOPS" bench random --permutations 100 --device cuda --json "$results/permutations.json"
    "$CUBEOPS" bench --workloads benches/models.json --device cuda --device vulkan --json "$results/models.json"
    python3 benches/peers/cub.py --workloads benches/models.json --json "$results/cub-models.json"
    python3 benches/peers/flashinfer.py --library "$FLASHINFER_PEER" --workloads benches/models.json --json "$results/flashinfer-models.json"
    python3 benches/peers/pytorch.py --workloads benches/models.json --json "$results/pytorch-models.json"
    for set in nearby sort-sizes keys; do
        "$CUBEOPS" bench --workloads "benches/$set.json" --device cuda --json "$results/$set.json"
    done
    python3 benches/peers/cub.py --json "$results/cub.json"
    python3 benches/peers/cub.py --workloads benches/sort-sizes.json --json "$results/cub-sizes.json"
    python3 benches/peers/cub.py --workloads benches/nearby.json --json "$results/cub-nearby.json"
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
    python3 benches/publish.py "$results" backends.md docs/performance.md
fi
