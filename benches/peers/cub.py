#!/usr/bin/env python3
"""Times CUB on the workloads that sort dense f32 rows, or scan or compress one. Needs nvcc."""

import math
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from workloads import Report, Workload, command_line, load


def arguments(workload: Workload) -> list[str] | None:
    """Those of the program, if it does this job. It sorts ascending: on random keys the other way is the same work."""
    op, x = workload["op"], workload["inputs"].get("x")
    if x is None or x["dtype"] != "f32" or "strides" in x or not x["shape"]:
        return None
    *outer, length = x["shape"]
    sorts = op["op"] == "sort" and op.get("axis", -1) in (-1, len(outer))
    sums = op["op"] == "scan" and op["kind"] == "sum"
    if sorts or (not outer and (sums or op["op"] == "compress")):
        return [op["op"], str(math.prod(outer)), str(length)]
    return None


def build(program: Path) -> None:
    source = Path(__file__).with_suffix(".cu")
    try:
        subprocess.run(["nvcc", "-O3", "-arch=native", source, "-o", program], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cannot compile {source.name}: {error}")


def time_job(program: Path, workload: Workload) -> float:
    command = [str(program), *(arguments(workload) or [])]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        raise RuntimeError(run.stderr or f"exit status {run.returncode}")
    return float(run.stdout)


def main() -> int:
    args = command_line(__doc__).parse_intermixed_args()
    workloads = [w for w in load(args.workloads, args.filters) if arguments(w)]
    report = Report(args.json)
    if not workloads:
        return 0
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "cub"
        build(program)
        for workload in workloads:
            report.measure(workload, "CUB", partial(time_job, program))
    return int(report.failed)


if __name__ == "__main__":
    sys.exit(main())
