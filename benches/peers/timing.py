"""What the peers that run under PyTorch share: seeded operands, and the timing of graphs and calls."""

import math
import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from workloads import Workload

REPLAYS = 11
# As in cubeops' own timing, a graph holds enough calls to last this long, which share its start.
SAMPLE_MICROS = 2000
MAX_CALLS = 256

# PyTorch hardly computes with unsigned types past u8, so signed ones of their width stand in.
DTYPES = {
    "bool": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "u16": torch.int16,
    "i16": torch.int16,
    "u32": torch.int32,
    "i32": torch.int32,
    "u64": torch.int64,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}


def random_tensor(spec: dict[str, Any]) -> Tensor:
    dtype, shape, strides = DTYPES[spec["dtype"]], spec["shape"], spec.get("strides")
    stored = [1 + sum((n - 1) * s for n, s in zip(shape, strides))] if strides else shape
    if dtype.is_floating_point:
        data = torch.empty(stored, dtype=dtype, device="cuda")
        data = data.uniform_(*spec["range"]) if "range" in spec else data.normal_()
    else:
        default = (0, 2) if dtype == torch.bool else (1, torch.iinfo(dtype).max)
        low, high = spec.get("range", default)
        data = torch.randint(low, high, stored, dtype=dtype, device="cuda")
    if "rounded_to" in spec:
        data = data.to(DTYPES[spec["rounded_to"]]).to(dtype)
    if spec.get("masked"):
        data[torch.rand_like(data, dtype=torch.float32) < spec["masked"]] = -torch.inf
    data = data.sort().values if spec.get("sorted") else data
    return data.as_strided(shape, strides) if strides else data


def random_operands(workload: Workload) -> dict[str, Tensor]:
    torch.manual_seed(0)
    return {name: random_tensor(spec) for name, spec in workload["inputs"].items()}


class Batch(NamedTuple):
    graph: torch.cuda.CUDAGraph
    calls: int


def record(run: Callable[[], Any], calls: int) -> Batch:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run()  # Compiling, tuning and loading cannot happen during capture.
        with torch.cuda.graph(graph, stream=stream):
            for _ in range(calls):
                run()
    torch.cuda.synchronize()
    return Batch(graph, calls)


def capture(run: Callable[[], Any]) -> Batch:
    """Enough calls for one sample. The graph does not keep the operands of `run` alive."""
    once = median_micros(record(run, 1))
    return record(run, min(math.ceil(SAMPLE_MICROS / once), MAX_CALLS))


def median_micros(batch: Batch) -> float:
    """The time of one call."""
    graph, calls = batch
    graph.replay()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    # Stall the device for a millisecond or so: the host gets ahead, and its launches go untimed.
    torch.cuda._sleep(2_000_000)
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    millis: float = statistics.median(start.elapsed_time(end) for start, end in pairwise(marks))
    return 1000 * millis / calls


def wall_micros(run: Callable[[], Any]) -> float:
    """The host's time for one call with no graph, in batches of about 10 ms that end in a wait."""

    def batch(calls: int) -> float:
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(calls):
            run()
        torch.cuda.synchronize()
        return 1e6 * (time.perf_counter() - started) / calls

    batch(1)
    calls = min(max(int(10_000 / batch(4)), 4), 1000)
    return statistics.median(batch(calls) for _ in range(7))
