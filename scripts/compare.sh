#!/usr/bin/env bash
# On an NVIDIA host with PyTorch and nvcc: times cubeops and its peers, and remakes the tables and chart of backends.md.
#
#   scripts/compare.sh [measure|publish] [FOLDER]
#
# With no step it takes both. FOLDER holds the measurements, and CUBEOPS names a command that is already built.
set -euo pipefail
cd "$(dirname "$0")/.."

step=${1:-both}
results=${2:-target/comparison}
if [ -z "${CUBEOPS:-}" ]; then
    make cuda
    CUBEOPS=${CARGO_TARGET_DIR:-target}/release/cubeops
fi

if [ "$step" != publish ]; then
    mkdir -p "$results"
    "$CUBEOPS" bench --device cuda --device vulkan --json "$results/main.json"
    "$CUBEOPS" bench random --permutations 100 --device cuda --json "$results/permutations.json"
    for set in nearby sort-sizes; do
        "$CUBEOPS" bench --workloads "benches/$set.json" --device cuda --json "$results/$set.json"
    done
    python3 benches/peers/cub.py --json "$results/cub.json"
    python3 benches/peers/cub.py --workloads benches/sort-sizes.json --json "$results/cub-sizes.json"
    python3 benches/peers/pytorch.py --json "$results/pytorch.json"
fi

if [ "$step" != measure ]; then
    "$CUBEOPS" bench --from "$results/main.json" --peers "$results/pytorch.json" "$results/cub.json" \
        --chart docs/comparison.svg >/dev/null
    python3 benches/publish.py "$results" backends.md
fi
