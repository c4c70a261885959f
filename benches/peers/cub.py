#!/usr/bin/env python3
"""Times CUB on the workloads that sort dense rows of normal f32s, scan or compress one, or sort one
of i64s in a range. Needs nvcc."""

import math
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from workloads import Report, Workload, command_line, load, nvcc


def arguments(workload: Workload) -> list[str] | None:
    """Those of the program, if it does this job. It sorts ascending: on random keys the other way is the same work."""
    op, x = workload["op"], workload["inputs"].get("x")
    if x is None or not x["shape"]:
        return None
    *outer, length = x["shape"]
    sorts = op["op"] == "sort" and op.get("axis", -1) in (-1, len(outer))
    sums = op["op"] == "scan" and op["kind"] == "sum"
    keys = (x["dtype"], x.keys() - {"dtype", "shape"})
    if keys == ("f32", set()) and (sorts or (not outer and (sums or op["op"] == "compress"))):
        return [op["op"], str(math.prod(outer)), str(length)]
    if keys == ("i64", {"range"}) and sorts and math.prod(outer) == 1:
        return ["sort", "1", str(length), *(str(int(bound)) for bound in x["range"])]
    return None


def build(program: Path, include: Path | None) -> None:
    options = ["-std=c++17", "-O3", "-arch=native"]
    if include:
        options += [f"-I{include}", "-DCCCL_DISABLE_CTK_COMPATIBILITY_CHECK"]
    nvcc(Path(__file__).with_suffix(".cu"), program, options)


def time_job(program: Path, workload: Workload) -> float:
    command = [str(program), *(arguments(workload) or [])]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        raise RuntimeError(run.stderr or f"exit status {run.returncode}")
    return float(run.stdout)


def main() -> int:
    parser = command_line(__doc__)
    parser.add_argument(
        "--include",
        type=Path,
        metavar="FOLDER",
        help="nvidia/cu13/include/cccl of the nvidia-cuda-cccl wheel; default: the toolkit's CUB",
    )
    args = parser.parse_intermixed_args()
    workloads = [w for w in load(args.workloads, args.filters) if arguments(w)]
    report = Report(args.json)
    if not workloads:
        return 0
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "cub"
        build(program, args.include)
        for workload in workloads:
            report.measure(workload, "CUB", partial(time_job, program))
    return int(report.failed)


if __name__ == "__main__":
    sys.exit(main())
