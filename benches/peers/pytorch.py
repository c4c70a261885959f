#!/usr/bin/env python3
"""Times the workloads in PyTorch, eager and compiled, as the median of CUDA-graph replays."""

import contextlib
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from timing import DTYPES, capture, median_micros, random_operands, wall_micros
from torch import Tensor
from workloads import Options, Report, Workload, command_line, load

Kernel = Callable[..., Any]

MAX_WORKERS = 16

ACTIVATIONS: dict[str | None, Kernel] = {
    None: lambda x: x,
    "relu": torch.relu,
    "relu6": F.relu6,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
}

BINARY: dict[str, Kernel] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "squared_difference": lambda a, b: (a - b).square(),
    "div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "floor_div": torch.floor_divide,
    "rem": torch.fmod,
    "mod": torch.remainder,
    "min": torch.minimum,
    "max": torch.maximum,
    "pow": torch.pow,
    "atan2": torch.atan2,
    "mul_silu": lambda a, b: a * F.silu(b),
    "less": torch.lt,
    "less_equal": torch.le,
    "greater": torch.gt,
    "greater_equal": torch.ge,
    "equal": torch.eq,
    "not_equal": torch.ne,
    "and": torch.bitwise_and,
    "or": torch.bitwise_or,
    "xor": torch.bitwise_xor,
    "shift_left": torch.bitwise_left_shift,
    "shift_right": torch.bitwise_right_shift,
}

# Any other function has the same name in PyTorch.
FUNCTIONS = ACTIVATIONS | {"not": torch.bitwise_not, "is_nan": torch.isnan, "is_inf": torch.isinf}


def evaluate(formula: Any, known: dict[str, Any]) -> Any:
    """An expression's value. `known` has the operands, and gains each part, which is then computed once."""
    if not isinstance(formula, list):
        return known[formula] if isinstance(formula, str) else formula
    key, (head, *rest) = spelling(formula), formula
    if key not in known:
        if head in ("cast", "bitcast"):
            x, dtype = evaluate(rest[1], known), DTYPES[rest[0]]
            known[key] = x.to(dtype) if head == "cast" else x.view(dtype)
        else:
            function = BINARY.get(head) or FUNCTIONS.get(head) or getattr(torch, head)
            known[key] = function(*[evaluate(part, known) for part in rest])
    return known[key]


def spelling(formula: Any) -> str:
    """As `str`, in a way that torch.compile can trace."""
    if isinstance(formula, list):
        return "(" + " ".join([spelling(part) for part in formula]) + ")"
    return str(formula)


# Each operation turns its options into a kernel, which takes the operands by name.


def binary(op: Options) -> Kernel:
    combine, activate = BINARY[op["kind"]], ACTIVATIONS[op.get("activation")]
    if "result" in op:
        dtype = DTYPES[op["result"]]
        return lambda a, b: activate(combine(a, b).to(dtype))
    return lambda a, b: activate(combine(a, b))


def map_(op: Options) -> Kernel:
    formulas = list(op["outputs"].values())
    return lambda **known: [evaluate(formula, known) for formula in formulas]


def upsample(op: Options) -> Kernel:
    """PyTorch lacks ONNX's coordinates; its half-pixel ones are the same work."""
    batch, channels, *scales = op["scales"]
    if (batch, channels) != (1, 1):
        raise ValueError("PyTorch cannot scale the first two axes")
    mode = op.get("mode", "nearest")
    if mode == "linear":
        mode = ("linear", "bilinear", "trilinear")[len(scales) - 1]
    return interpolate({"mode": mode, "scale_factor": scales})


def interpolate(op: Options) -> Kernel:
    # The nearest and area modes refuse even a false `align_corners`.
    options = {name: value for name, value in op.items() if name != "op" and value}

    def kernel(x: Tensor) -> Tensor:
        if x.is_floating_point() or op.get("mode", "nearest").startswith("nearest"):
            return F.interpolate(x, **options)
        # CUDA filters no integers.
        limits = torch.iinfo(x.dtype)
        return F.interpolate(x.float(), **options).round().clamp(limits.min, limits.max).to(x.dtype)

    return kernel


def interpolate_backward(op: Options) -> Kernel:
    mode, shape = op.get("mode", "nearest"), op["input_shape"]
    rank = len(shape) - 2
    if mode == "area":
        pool = getattr(torch.ops.aten, f"_adaptive_avg_pool{rank}d_backward").default
        return lambda x: pool(x, x.new_empty(shape))
    if mode == "nearest-exact":
        name = f"_upsample_nearest_exact{rank}d_backward"
    elif op.get("antialias"):
        name = f"_upsample_{mode}{rank}d_aa_backward"
    else:
        name = f"upsample_{mode}{rank}d_backward"
    backward = getattr(torch.ops.aten, name).default
    corners = [] if mode.startswith("nearest") else [bool(op.get("align_corners"))]
    scale = op.get("scale_factor")
    scales = scale if isinstance(scale, list) else [scale] * rank
    return lambda x: backward(x, list(x.shape[2:]), shape, *corners, *scales)


def permute(op: Options) -> Kernel:
    axes, activate = op["axes"], ACTIVATIONS[op.get("activation")]

    def kernel(x: Tensor, bias: Tensor | None = None) -> Tensor:
        y = activate(x if bias is None else x + bias)
        # Unlike `contiguous`, this also copies when the view happens to be dense.
        return y.permute(axes).clone(memory_format=torch.contiguous_format)

    return kernel


def pad(x: Tensor, widths: list[int]) -> Tensor:
    """`F.pad`, less the copy that it makes when there is nothing to add."""
    return F.pad(x, widths) if max(widths) > 0 else x


def pack_nc4hw4(_: Options) -> Kernel:
    def kernel(x: Tensor) -> Tensor:
        padded = pad(x, [0, 0] * (x.dim() - 2) + [0, -x.shape[1] % 4])
        return padded.unflatten(1, (-1, 4)).movedim(2, -1).contiguous()

    return kernel


def unpack_nc4hw4(op: Options) -> Kernel:
    channels = op["channels"]
    return lambda x: x.movedim(-1, 2).flatten(1, 2)[:, :channels].contiguous()


def tile4x4(_: Options) -> Kernel:
    def kernel(x: Tensor) -> Tensor:
        padded = pad(x, [0, -x.shape[1] % 4, 0, -x.shape[0] % 4])
        return padded.unflatten(1, (-1, 4)).unflatten(0, (-1, 4)).transpose(1, 2).contiguous()

    return kernel


def untile4x4(op: Options) -> Kernel:
    rows, columns = op["rows"], op["columns"]

    def straight(x: Tensor, bias: Tensor | None = None) -> Tensor:
        y = x.permute(0, 2, 1, 3).reshape(4 * x.shape[0], -1)[:rows, :columns]
        return (y if bias is None else y + bias).contiguous()

    def transposed(x: Tensor, bias: Tensor | None = None) -> Tensor:
        y = x.permute(1, 3, 0, 2).reshape(4 * x.shape[1], -1)[:columns, :rows]
        return (y if bias is None else y + bias[:, None]).contiguous()

    return transposed if op.get("transpose") else straight


def sort(op: Options) -> Kernel:
    axis, descending = op.get("axis", -1), op.get("descending", False)
    return lambda x: torch.sort(x, stable=True, dim=axis, descending=descending)


def top_k(op: Options) -> Kernel:
    return lambda x: torch.topk(x, op["k"], op.get("axis", -1), op.get("largest", True))


def sort_indices(op: Options) -> Kernel:
    """Not in place, or every replay after the first would meet sorted keys."""
    descending = op.get("descending", False)

    def kernel(keys: Tensor, indices: Tensor) -> Tensor:
        order = torch.argsort(keys.index_select(0, indices), stable=True, descending=descending)
        return indices.index_select(0, order)

    return kernel


def reduce(op: Options) -> Kernel:
    kind: str = op["kind"]
    axes, keep = op["axes"], op.get("keep_dims", False)
    if not axes:
        return lambda x: x.clone()
    if kind == "var":
        return lambda x: torch.var_mean(x, axes, correction=op.get("correction", 0), keepdim=keep)
    fold = getattr(torch, {"min": "amin", "max": "amax"}.get(kind, kind))
    dim = axes[0] if len(axes) == 1 else axes
    if kind in ("sum", "prod"):  # These would widen integers to i64.
        return lambda x: fold(x, dim, keepdim=keep, dtype=x.dtype)
    return lambda x: fold(x, dim, keepdim=keep)


def dense(op: Options) -> Kernel:
    combine, fold = BINARY[op["combine"]], getattr(torch, op["reduce"])
    activate = ACTIVATIONS[op.get("activation")]
    linear = (op["combine"], op["reduce"]) == ("mul", "sum")

    def kernel(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        if linear and weights.dim() == 3 and x.shape[2] == 1:
            y = F.linear(x[..., 0], weights[..., 0], None if bias is None else bias[..., 0])
            return activate(y)[..., None]
        y = fold(combine(x[:, None], weights), 2)
        return activate(y if bias is None else y + bias)

    return kernel


def scan(op: Options) -> Kernel:
    if op.get("exclusive") or op.get("reverse"):
        raise ValueError("PyTorch scans only forwards, with each element in its own result")
    running, axis = getattr(torch, "cum" + op["kind"]), op["axis"]
    return lambda x: running(x, axis)


def gather(op: Options) -> Kernel:
    axis = op["axis"]
    return lambda x, indices: x.index_select(axis, indices.flatten())


def gather_elements(op: Options) -> Kernel:
    axis = op["axis"]
    return lambda x, indices: x.gather(axis, indices)


def scatter(op: Options) -> Kernel:
    """With atomics, so its sums are not repeatable."""
    axis, kind = op["axis"], op.get("reduce", "replace")
    if kind in ("min", "max"):
        return lambda x, indices, updates: x.index_reduce(axis, indices, updates, "a" + kind)
    combine = torch.index_add if kind == "add" else torch.index_copy
    return lambda x, indices, updates: combine(x, axis, indices, updates)


def scatter_elements(op: Options) -> Kernel:
    axis, kind = op["axis"], op.get("reduce", "replace")
    if kind in ("min", "max"):
        return lambda x, indices, updates: x.scatter_reduce(axis, indices, updates, "a" + kind)
    combine = torch.scatter_add if kind == "add" else torch.scatter
    return lambda x, indices, updates: combine(x, axis, indices, updates)


def search_sorted(op: Options) -> Kernel:
    right = op.get("right", False)
    return lambda sorted, values: torch.searchsorted(sorted, values, right=right, out_int32=True)


def softmax(op: Options) -> Kernel:
    function, axis = F.log_softmax if op.get("log") else F.softmax, op["axis"]
    return lambda x: function(x, axis)


def normalize(op: Options) -> Kernel:
    layer, epsilon = op["kind"] == "layer", op.get("epsilon", 1e-5)
    norm: Kernel = F.layer_norm if layer else F.rms_norm
    activate = ACTIVATIONS[op.get("activation")]

    def kernel(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        axes = sorted([axis % x.dim() for axis in op["axes"]])
        last, shape = list(range(x.dim() - len(axes), x.dim())), [x.shape[axis] for axis in axes]
        affine = [list(t.shape) for t in (weight, bias) if t is not None]
        if axes == last and all(s == shape for s in affine) and (layer or bias is None):
            return activate(norm(x, shape, *([weight, bias] if layer else [weight]), epsilon))
        # A group norm is on a view of [batch, groups, channels of a group, ...].
        channels = [*x.shape[1:3]] + [1] * (x.dim() - 3)
        if layer and axes == last and last[:1] == [2] and all(s == channels for s in affine):
            weight, bias = [None if t is None else t.flatten() for t in (weight, bias)]
            y = F.group_norm(x.flatten(1, 2), x.shape[1], weight, bias, epsilon)
            return activate(y).view(x.shape)
        y = norm(x.movedim(axes, last), shape, eps=epsilon).movedim(last, axes)
        y = y if weight is None else y * weight
        return activate(y if bias is None else y + bias)

    return kernel


def sample(op: Options) -> Kernel:
    """Draws by an exponential race, as `torch.multinomial` does, so `uniform` goes unused."""
    temperature, k = op.get("temperature", 1), op.get("top_k", 0)
    top_p, min_p = op.get("top_p", 1), op.get("min_p", 0)

    def kernel(logits: Tensor, uniform: Tensor) -> Tensor:
        if temperature <= 0:
            return logits.argmax(1)
        tokens = None
        if 0 < k < logits.shape[1]:
            logits, tokens = logits.topk(k)
        elif top_p < 1:
            logits, tokens = logits.sort(descending=True)
        shares = F.softmax(logits / temperature, 1, dtype=torch.float32)
        if top_p < 1:
            shares = shares.masked_fill(shares.cumsum(1) - shares >= top_p, 0)
        if min_p > 0:
            shares = shares.masked_fill(shares < min_p * shares.amax(1, keepdim=True), 0)
        winners = (shares / torch.empty_like(shares).exponential_()).argmax(1, keepdim=True)
        return (winners if tokens is None else tokens.gather(1, winners))[:, 0]

    return kernel


# These need a count on the host, which no graph can hold.
UNTIMED = {"compress", "nonzero", "bincount", "sort_pairs_in_place"}
# torch.compile calls the eager kernels for these, or for most of their work.
EAGER_ONLY = {op.__name__: op for op in (sort, top_k, sort_indices, sample)}
OPERATIONS = EAGER_ONLY | {
    op.__name__: op
    for op in (
        binary,
        upsample,
        interpolate,
        interpolate_backward,
        permute,
        pack_nc4hw4,
        unpack_nc4hw4,
        tile4x4,
        untile4x4,
        reduce,
        dense,
        scan,
        gather,
        gather_elements,
        scatter,
        scatter_elements,
        search_sorted,
        softmax,
        normalize,
    )
}
OPERATIONS["map"] = map_


def operation(op: Options) -> Kernel:
    """The kernel, with the options that any operation may have."""
    plain = OPERATIONS[op["op"]](
        {k: v for k, v in op.items() if k not in ("of", "then", "row_major")}
    )
    beside = ("weight", "bias") if op["op"] == "normalize" else ()

    def kernel(**operands: Any) -> Any:
        if "of" in op:
            # torch.compile would write out every part that joined the kernel's own arguments.
            terms = evaluate(op["of"], dict(operands))
            result = plain(terms, *[operands.get(name) for name in beside])
        elif "then" in op:
            result = evaluate(op["then"], operands | {"y": plain(operands["x"].float())})
        else:
            result = plain(**operands)
        if op.get("row_major"):
            return [y.contiguous() for y in (result if isinstance(result, list) else [result])]
        return result

    return kernel


def prepare(workload: Workload, compiled: bool) -> Callable[[], Any]:
    """The workload's kernel, bound to seeded operands."""
    op = workload["op"]
    kernel = operation(op)
    operands = random_operands(workload)
    if "counter" in operands:  # PyTorch needs the count on the host, so it is read untimed.
        count = int(operands.pop("counter")[op.get("count_at", 0)])
        operands["indices"] = operands["indices"][:count]
    if compiled:
        # Kernels share code objects, which would soon reach the limit on recompilations.
        torch.compiler.reset()
        kernel = torch.compile(kernel, fullgraph=True, dynamic=False)
    return partial(kernel, **operands)


def time_replays(workload: Workload, compiled: bool) -> float:
    run = prepare(workload, compiled)
    return median_micros(capture(run))


def time_calls(workload: Workload) -> float:
    return wall_micros(prepare(workload, compiled=False))


def compile_once(workload: Workload) -> None:
    with contextlib.suppress(Exception):  # The timed run meets the same error and reports it.
        prepare(workload, compiled=True)()
        torch.cuda.synchronize()
    torch.cuda.empty_cache()


def warm_cache(workloads: list[Workload], cache: Path) -> None:
    """Compiles in parallel into `cache`, and returns once every worker has left the device."""
    workers = min(MAX_WORKERS, os.cpu_count() or 1)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for workload in workloads:
            pool.submit(compile_once, workload)
    # The workers chose launch sizes while sharing the device. Have them chosen again in quiet.
    for choice in list(cache.rglob("*.best_config")):
        choice.unlink()


def main() -> int:
    parser = command_line(__doc__)
    parser.add_argument("--modes", default="eager,compile", help="default: %(default)s")
    args = parser.parse_intermixed_args()
    modes = set(args.modes.split(","))
    if not modes <= {"eager", "compile", "calls"}:
        parser.error(f"--modes takes any of eager, compile and calls, not {args.modes!r}")
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device")
    workloads = [w for w in load(args.workloads, args.filters) if w["op"]["op"] not in UNTIMED]
    report = Report(args.json)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Or each worker starts its own pool.
        if "eager" in modes:
            for workload in workloads:
                report.measure(workload, "PyTorch", partial(time_replays, compiled=False))
        if "calls" in modes:
            for workload in workloads:
                report.measure(workload, "PyTorch calls", time_calls)
        if "compile" in modes:
            workloads = [w for w in workloads if w["op"]["op"] not in EAGER_ONLY]
            warm_cache(workloads, Path(cache))
            for workload in workloads:
                report.measure(workload, "torch.compile", partial(time_replays, compiled=True))
    return int(report.failed)


if __name__ == "__main__":
    sys.exit(main())
