"""Rewrites the measured tables of some pages from a folder of results: publish.py FOLDER PAGE..."""

import json
import re
import statistics
import sys
from pathlib import Path

Times = dict[str, dict[str, float]]

CUDA, VULKAN, FLOOR = "cuda:0", "vulkan:0", "floor"
PEERS = ["PyTorch", "torch.compile", "CUB", "FlashInfer"]
HEADLINES = [
    "binary/add-f32",
    "permute/2d-f32",
    "resize/bicubic-2x-f32",
    "reduce/all-f32",
    "sort/rows-1024",
    "topk/vocab-k50",
    "map/adam",
    "scan/flat-f32",
    "index/embedding-grad",
]


def read(folder: Path, *names: str) -> Times:
    """Microseconds by workload and then by device, with CUDA's floor as one more."""
    times: Times = {}
    for name in names:
        for row in json.loads((folder / f"{name}.json").read_text()):
            entry = times.setdefault(row["workload"], {})
            entry[row["device"]] = row["micros"]
            if row["device"] == CUDA and row.get("floor_micros"):
                entry[FLOOR] = row["floor_micros"]
    return times


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(head: list[str], rows: list[list[str]]) -> str:
    lines = [head, ["---"] + ["--:"] * (len(head) - 1), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def against(value: float, limit: float) -> str:
    """A ratio, in bold if it misses its limit."""
    return f"{value:.2f}" if round(value, 2) <= limit else f"**{value:.2f}**"


def vulkan_limit(name: str, cuda_micros: float) -> float:
    """The most that Vulkan's time may be, over CUDA's. A job under 50 µs may take 6 µs more."""
    if name in ("sort/flat-1m", "sort/flat-64m", "sort/m-edges-i64", "sort/m-splats-3m"):
        ratio = 1.4
    elif name.startswith(("sort/", "topk/", "scan/", "select/", "sample/")):
        ratio = 2
    else:
        ratio = 1.2
    return round(ratio + 6 / cuda_micros, 2) if cuda_micros < 50 else ratio


def against_targets(times: Times) -> str:
    targets = json.loads(Path(__file__).with_name("targets.json").read_text())
    rows = []
    for name in filter(times.__contains__, targets):
        (limit, base), entry = targets[name], times[name]
        base_time = entry[FLOOR] if base == FLOOR else min(entry[peer] for peer in PEERS if peer in entry)
        reached = against(entry[CUDA] / base_time, limit)
        vulkan = against(entry[VULKAN] / entry[CUDA], vulkan_limit(name, entry[CUDA]))
        rows.append(
            [f"`{name}`", *(figure(entry.get(column)) for column in [FLOOR, CUDA, VULKAN, *PEERS])]
            + [f"{limit} × {base}", reached, vulkan]
        )
    return table(["Workload", "Floor", "CUDA", "Vulkan", *PEERS, "Target", "Reached", "Vulkan ÷ CUDA"], rows)


def workloads(folder: Path) -> str:
    return against_targets(read(folder, "main", "pytorch", "cub", "flashinfer"))


def models(folder: Path) -> str:
    return against_targets(read(folder, "models", "pytorch-models", "cub-models", "flashinfer-models"))


def keys(folder: Path) -> str:
    times, kinds = read(folder, "keys"), ["narrow", "bf16", "ties", "sorted"]
    rows = []
    for name in [name.removesuffix("-normal") for name in times if name.endswith("-normal")]:
        normal = times[f"{name}-normal"][CUDA]
        ratios = [against(times[f"{name}-{kind}"][CUDA] / normal, 1.3) for kind in kinds]
        rows.append([f"`{name}`", figure(normal), *ratios])
    return table(["Workload", "Normal keys", "From 1 to 1.001", "`bf16` values", "Many ties", "Sorted"], rows)


def headlines(folder: Path) -> str:
    times, columns = read(folder, "main", "pytorch", "cub", "flashinfer"), [FLOOR, CUDA, VULKAN, *PEERS]
    rows = [[f"`{name}`", *(figure(times[name].get(column)) for column in columns)] for name in HEADLINES]
    return table(["Workload", "Floor", "CUDA", "Vulkan", *PEERS], rows)


def calls(folder: Path) -> str:
    times = read(folder, "main")
    tiny, bare = times["call/tiny"], times["call/bare"]
    rows = [
        [label, figure(tiny[device]), figure(bare[device]), against(tiny[device] / bare[device], 1.25)]
        for label, device in [("CUDA", CUDA), ("Vulkan", VULKAN)]
    ]
    return table(["Backend", "`binary_into`", "Bare CubeCL launch", "Ratio"], rows)


def permutations(folder: Path) -> str:
    ratios = [entry[CUDA] / entry[FLOOR] for entry in read(folder, "permutations").values()]
    row = [str(len(ratios)), against(statistics.median(ratios), 1.15), against(max(ratios), 1.6)]
    return table(["Permutations", "Median × floor", "Worst × floor"], [row])


def sort_sizes(folder: Path) -> str:
    rows = []
    for name, entry in read(folder, "sort-sizes", "cub-sizes").items():
        size = name.removeprefix("sort/")
        keys = 2 ** int(size.removeprefix("2^"))
        rows.append([size, *(figure(keys / entry[device]) for device in [CUDA, "CUB"])])
    return table(["Keys", "cubeops", "CUB"], rows)


def nearby(folder: Path) -> str:
    rows = []
    for name, entry in read(folder, "nearby", "pytorch-nearby", "cub-nearby", "flashinfer-nearby").items():
        peers = [entry[peer] for peer in PEERS if peer in entry]
        best = f"{entry[CUDA] / min(peers):.2f}" if peers else ""
        rows.append([f"`{name}`", figure(entry[CUDA]), f"{entry[CUDA] / entry[FLOOR]:.2f}", best])
    return table(["Workload", "CUDA", "× floor", "× best"], rows)


def burn(folder: Path) -> str:
    columns = [f"{way}, {runtime}" for runtime in ["CUDA", "wgpu"] for way in ["Burn", "install", "Trait"]]
    times = read(folder, "install-cuda", "install-wgpu", "burn-cuda", "burn-wgpu")
    rows = [[f"`{name}`", *(figure(entry.get(column)) for column in columns)] for name, entry in sorted(times.items())]
    return table(["Workload", *columns], rows)


def main() -> None:
    folder, *pages = map(Path, sys.argv[1:])
    makers = [headlines, workloads, models, keys, calls, permutations, sort_sizes, burn, nearby]
    sections = {make.__name__: make for make in makers}

    def remake(found: re.Match[str]) -> str:
        return f"<!-- {found[1]} -->\n{sections[found[1]](folder)}\n<!-- end -->"

    for page in pages:
        page.write_text(re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", remake, page.read_text(), flags=re.DOTALL))


if __name__ == "__main__":
    main()
