#!/usr/bin/env python3
"""Times FlashInfer's softmax, sampling and top-k on dense f32 rows, as the median of CUDA-graph
replays. Needs PyTorch, and either nvcc and the headers or a library that it built before."""

import ctypes
import math
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from ctypes import c_bool, c_float, c_uint32, c_uint64, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import torch
from timing import capture, median_micros, random_operands
from torch import Tensor
from workloads import Options, Report, Workload, command_line, load, nvcc

# FlashInfer builds itself with fast math and no assertions.
FLAGS = [
    "-std=c++17",
    "-O3",
    "-use_fast_math",
    "--expt-relaxed-constexpr",
    "-DNDEBUG",
    "-DCCCL_DISABLE_CTK_COMPATIBILITY_CHECK",
    "-DFLASHINFER_ENABLE_BF16",
    "-DFLASHINFER_ENABLE_F16",
    "-shared",
    "-cudart=static",
    "-Xfatbin=-compress-all",
    "-Xcompiler=-fPIC",
    "-Xlinker=--strip-all",
]
# Those of flashinfer.cu, less the stream that each takes last.
SIGNATURES: dict[str, list[Any]] = {
    "softmax": [c_void_p, c_void_p, c_uint32, c_uint32, c_float],
    "top_k": [c_void_p, c_void_p, c_void_p, c_void_p, c_uint32, c_uint32, c_uint32, c_bool],
    "top_p": [c_void_p, c_void_p, c_void_p, c_uint32, c_uint32, c_float, c_uint64],
    "look_up": [c_void_p, c_void_p, c_uint32, c_uint32],
}

# FlashInfer sorts no more than this.
MAX_K = 2048
# The blocks of one row's top-k wait for each other, so it hangs unless all fit the device at once.
MAX_TOP_K_LENGTH = 2**20
STATE_BYTES = 2**20
# A draw takes as many rounds of rejection as its seed decides, so the time is a median over seeds.
SEEDS = range(5)
# Both top-k algorithms are timed and the faster counts, unless this names one, or `auto`.
ALGORITHM = "FLASHINFER_TOPK_ALGO"


class Library:
    def __init__(self, path: Path) -> None:
        try:
            self.library = ctypes.CDLL(str(path.resolve()))
        except OSError as error:
            sys.exit(f"cannot load the library: {error}")

    def call(self, name: str, *arguments: Tensor | float) -> None:
        """Enqueues a function's work on PyTorch's current stream."""
        function = self.library[f"peer_{name}"]
        function.argtypes, function.restype = [*SIGNATURES[name], c_void_p], ctypes.c_char_p
        plain = [a.data_ptr() if isinstance(a, Tensor) else a for a in arguments]
        if error := function(*plain, torch.cuda.current_stream().cuda_stream):
            raise RuntimeError(f"{name}: {error.decode()}")


def build(library: Path, includes: list[Path], arch: str) -> None:
    options = [*FLAGS, f"-arch={arch}", *(f"-I{folder}" for folder in includes)]
    nvcc(Path(__file__).with_suffix(".cu"), library, options)


def covers(workload: Workload) -> bool:
    op, inputs = workload["op"], workload["inputs"]
    operands = {"logits", "uniform"} if op["op"] == "sample" else {"x"}
    if op["op"] not in OPERATIONS or set(inputs) != operands:
        return False
    x = inputs.get("x") or inputs["logits"]
    shape = x["shape"]
    if x["dtype"] != "f32" or "strides" in x or not shape or not 0 < math.prod(shape) < 2**31:
        return False
    if op.get("axis", -1) not in (-1, len(shape) - 1) or op.get("temperature", 1) <= 0:
        return False
    if op.get("of") or op.get("log") or op.get("min_p") or not op.get("largest", True):
        return False
    k = selected(op, shape[-1])
    return k is None or (0 < k <= min(MAX_K, shape[-1]) and shape[-1] <= MAX_TOP_K_LENGTH)


def selected(op: Options, length: int) -> int | None:
    """The k of the operation's top-k, if it has one."""
    k: int = op.get("top_k", 0)
    return k if 0 < k < length else op.get("k")


def time_into(run: Callable[[], Any], *results: Tensor) -> float:
    """Spoils the warm-up's results, so that those left to check are the replays' own."""
    batch = capture(run)
    for result in results:
        result.fill_(-1)
    return median_micros(batch)


def require(holds: Tensor, fault: str) -> None:
    if not holds.all():
        raise RuntimeError(fault)


def pick(x: Tensor, indices: Tensor) -> Tensor:
    """`gather` along rows, less the device-side assertion that would fail all later workloads."""
    require((indices >= 0) & (indices < x.shape[1]), "an index is outside its row")
    return x.gather(1, indices.long())


def selection(
    library: Library, x: Tensor, k: int, sort: bool
) -> tuple[Callable[[], None], Tensor, Tensor]:
    """A top-k that is ready to run, and the values and indices that it writes."""
    rows, length = x.shape
    values, indices = x.new_empty(rows, k), x.new_empty(rows, k, dtype=torch.int32)
    states = x.new_zeros(STATE_BYTES, dtype=torch.uint8)
    run = partial(library.call, "top_k", x, values, indices, states, rows, length, k, sort)
    return run, values, indices


# Each operation times itself on a matrix, and then checks its results.


def softmax(library: Library, _: Options, x: Tensor) -> float:
    out = torch.empty_like(x)
    micros = time_into(lambda: library.call("softmax", x, out, *x.shape, 1.0), out)
    require(out.isclose(x.softmax(1), rtol=1e-3, atol=1e-30), "the softmax is not PyTorch's")
    return micros


def top_k(library: Library, op: Options, x: Tensor) -> float:
    run, values, indices = selection(library, x, op["k"], sort=True)
    micros = time_into(run, values, indices)
    require(values == x.topk(op["k"]).values, "the values are not PyTorch's")
    require(pick(x, indices) == values, "an index does not lead to its value")
    require(indices.sort().values.diff() != 0, "an index comes twice")
    return micros


def sample(library: Library, op: Options, x: Tensor) -> float:
    temperature, top_p = op.get("temperature", 1), op.get("top_p", 1)
    rows, length = x.shape
    k = selected(op, length)
    if k:  # Rejection needs no order among the candidates.
        select, candidates, indices = selection(library, x, k, sort=False)
    else:
        candidates = x
    probabilities, count = torch.empty_like(candidates), k or length
    tokens, valid = x.new_empty(rows, dtype=torch.int32), x.new_empty(rows, dtype=torch.bool)

    def run(seed: int) -> None:
        if k:
            select()
        library.call("softmax", candidates, probabilities, rows, count, temperature)
        library.call("top_p", probabilities, tokens, valid, rows, count, top_p, seed)
        if k:
            library.call("look_up", indices, tokens, rows, k)

    best = x.topk(k).values if k else x
    shares = (best / temperature).softmax(1)
    times = []
    for seed in SEEDS:
        times.append(time_into(partial(run, seed), tokens))
        drawn = pick(x, tokens[:, None])
        require(valid, "a row gave no token")
        require(drawn >= best.amin(1, keepdim=True), "a token is outside top_k")
        require((shares * (best > drawn)).sum(1) < top_p + 1e-4, "a token is outside top_p")
    return statistics.median(times)


OPERATIONS = {op.__name__: op for op in (softmax, top_k, sample)}


def time_job(library: Library, algorithms: list[str], workload: Workload) -> float:
    op, operands = workload["op"], random_operands(workload)
    x = operands["logits" if op["op"] == "sample" else "x"]
    length = x.shape[-1]
    times = []
    for algorithm in algorithms if selected(op, length) else algorithms[:1]:
        os.environ[ALGORITHM] = algorithm
        times.append(OPERATIONS[op["op"]](library, op, x.view(-1, length)))
    return min(times)


def main() -> int:
    parser = command_line(__doc__)
    parser.add_argument(
        "--include",
        type=Path,
        action="append",
        metavar="FOLDER",
        help="build with these headers: once for flashinfer/data/include of flashinfer-python "
        "0.7.8, and once for nvidia/cu13/include/cccl of nvidia-cuda-cccl 13.3.5",
    )
    parser.add_argument(
        "--library",
        type=Path,
        metavar="FILE",
        help="keep the library here, or with no --include take it from here",
    )
    parser.add_argument("--arch", default="native", help="to build for; default: %(default)s")
    parser.add_argument("--build-only", action="store_true", help="time nothing, and need no GPU")
    args = parser.parse_intermixed_args()
    if not (args.include or args.library):
        parser.error("give --include to build the library, or --library to take a built one")
    if args.build_only and not (args.include and args.library):
        parser.error("--build-only needs --include and --library")
    if not (args.build_only or torch.cuda.is_available()):
        sys.exit("PyTorch finds no CUDA device")
    workloads = [w for w in load(args.workloads, args.filters) if covers(w)]
    with tempfile.TemporaryDirectory() as folder:
        path = args.library or Path(folder) / "flashinfer.so"
        if args.include:
            build(path, args.include, args.arch)
        if args.build_only:
            return 0
        library = Library(path)
    algorithms = [os.environ[ALGORITHM]] if ALGORITHM in os.environ else ["filtered", "multi_cta"]
    report = Report(args.json)
    for workload in workloads:
        report.measure(workload, "FlashInfer", partial(time_job, library, algorithms))
    return int(report.failed)


if __name__ == "__main__":
    sys.exit(main())
