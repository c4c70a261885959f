#!/usr/bin/env bash
# On a GPU host: runs the whole test suite on one device, and then the test that takes all of its memory.
#
#   scripts/test-gpu.sh DEVICE [FILTER...]
#
# SUITE names the suite's program, if it is already built with the feature `cuda`.
set -euo pipefail
cd "$(dirname "$0")/.."

export CUBEOPS_SWEEP=${CUBEOPS_SWEEP:-all}
export CUBEOPS_DEVICE=${1:?name a device, such as cuda or vulkan}
shift
suite=${SUITE:-$(scripts/with-debian-llvm.sh cargo test --features cuda --test suite --no-run 2>&1 |
    tee /dev/stderr | sed -n 's/^ *Executable .*(\(.*\))$/\1/p')}

# A process compiles one kernel at a time, so each test has its own.
status=0
"$suite" --list "$@" | sed -n 's/: test$//p' | grep -v out_of_memory | xargs -n 1 -P "$(nproc)" bash -c \
    'if output=$("$0" --exact "$1" 2>&1); then echo "ok $1"; else echo "FAILED $1: $output"; exit 1; fi' "$suite" || status=1
"$suite" --ignored out_of_memory || status=1
exit $status
