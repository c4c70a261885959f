#!/usr/bin/env python3
"""Times CUB on the workloads that sort dense f32 rows. Needs nvcc."""

import math
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from workloads import Report, Workload, command_line, load


def sorts_f32_rows(workload: Workload) -> bool:
    op = workload["op"]
    if op["op"] != "sort":
        return False
    x = workload["inputs"]["x"]
    last_axis = op.get("axis", -1) in (-1, len(x["shape"]) - 1)
    return last_axis and x["dtype"] == "f32" and "strides" not in x


def build(program: Path) -> None:
    source = Path(__file__).with_suffix(".cu")
    try:
        subprocess.run(["nvcc", "-O3", "-arch=native", source, "-o", program], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cannot compile {source.name}: {error}")


def time_sort(program: Path, workload: Workload) -> float:
    """Always sorts ascending: on random keys the other direction is the same work."""
    *outer, length = workload["inputs"]["x"]["shape"]
    command = [str(program), str(math.prod(outer)), str(length)]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        raise RuntimeError(run.stderr or f"exit status {run.returncode}")
    return float(run.stdout)


def main() -> int:
    args = command_line(__doc__).parse_intermixed_args()
    workloads = [w for w in load(args.workloads, args.filters) if sorts_f32_rows(w)]
    report = Report(args.json)
    if not workloads:
        return 0
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "cub"
        build(program)
        for workload in workloads:
            report.measure(workload, "CUB", partial(time_sort, program))
    return int(report.failed)


if __name__ == "__main__":
    sys.exit(main())
