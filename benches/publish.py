"""Rewrites the measured tables of some pages from a folder of results: publish.py FOLDER PAGE..."""

import json
import re
import statistics
import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

Times = dict[str, dict[str, float]]

CUDA, VULKAN, FLOOR = "cuda:0", "vulkan:0", "floor"
PEERS = ["PyTorch", "torch.compile", "CUB", "FlashInfer"]
PEER_FILES = ["pytorch", "cub", "flashinfer"]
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


def names(workloads_file: str) -> list[str]:
    return [w["name"] for w in json.loads(Path(__file__).with_name(f"{workloads_file}.json").read_text())]


def best_peer(entry: dict[str, float]) -> float:
    return min(entry[peer] for peer in PEERS if peer in entry)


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


def against_targets(times: Times, workloads_file: str) -> str:
    targets = json.loads(Path(__file__).with_name("targets.json").read_text())
    rows = []
    for name in filter(targets.__contains__, names(workloads_file)):
        (limit, base), entry = targets[name], times[name]
        base_time = entry[FLOOR] if base == FLOOR else best_peer(entry)
        reached = against(entry[CUDA] / base_time, limit)
        vulkan = against(entry[VULKAN] / entry[CUDA], vulkan_limit(name, entry[CUDA]))
        rows.append(
            [f"`{name}`", *(figure(entry.get(column)) for column in [FLOOR, CUDA, VULKAN, *PEERS])]
            + [f"{limit} × {base}", reached, vulkan]
        )
    return table(["Workload", "Floor", "CUDA", "Vulkan", *PEERS, "Target", "Reached", "Vulkan ÷ CUDA"], rows)


def workloads(folder: Path) -> str:
    return against_targets(read(folder, "main", *PEER_FILES), "workloads")


def models(folder: Path) -> str:
    return against_targets(read(folder, "models", *PEER_FILES), "models")


def models_nearby(folder: Path) -> str:
    times, rows = read(folder, "models-nearby", *PEER_FILES), []
    for name in names("models-nearby"):
        ours, best = times[name][CUDA], best_peer(times[name])
        rows.append([f"`{name}`", figure(ours), figure(best), against(ours / best, 1.03)])
    return table(["Workload", "CUDA", "Best peer", "Ratio"], rows)


def keys(folder: Path) -> str:
    times, rows = read(folder, "keys"), []
    kinds = {
        "narrow": "From 1 to 1.001",
        "across-2": "From 1.999 to 2.001",
        "bf16": "`bf16` values",
        "ties": "Many ties",
        "sorted": "Sorted",
    }
    for name in [name.removesuffix("-normal") for name in times if name.endswith("-normal")]:
        normal, outliers = times[f"{name}-normal"][CUDA], times[f"{name}-outliers"][CUDA]
        ratios = [against(times[f"{name}-{kind}"][CUDA] / normal, 1.3) for kind in kinds]
        rows.append([f"`{name}`", figure(normal), *ratios, f"{outliers / normal:.2f}"])
    return table(["Workload", "Normal keys, µs", *kinds.values(), "Outliers"], rows)


def tenfold(folder: Path) -> str:
    times, rows = read(folder, "tenfold"), []
    for name in [name.removesuffix("-x1") for name in names("tenfold") if name.endswith("-x1")]:
        sizes = [times[f"{name}-x{scale}"] for scale in (1, 10, 100, 1000)]
        steps = [against(larger[CUDA] / smaller[CUDA], 10) for smaller, larger in pairwise(sizes)]
        rows.append([f"`{name}`", figure(sizes[0][CUDA]), *steps, f"{sizes[2][CUDA] / sizes[2][FLOOR]:.2f}"])
    return table(["Workload", "0.2M, µs", "2M ÷ 0.2M", "20M ÷ 2M", "200M ÷ 20M", "20M ÷ floor"], rows)


def headlines(folder: Path) -> str:
    times, columns = read(folder, "main", *PEER_FILES), [FLOOR, CUDA, VULKAN, *PEERS]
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
    times, rows = read(folder, "sort-sizes", "cub"), []
    for name in names("sort-sizes"):
        size, entry = name.removeprefix("sort/"), times[name]
        keys = 2 ** int(size.removeprefix("2^"))
        rows.append([size, *(figure(keys / entry[device]) for device in [CUDA, "CUB"])])
    return table(["Keys", "cubeops", "CUB"], rows)


def nearby(folder: Path) -> str:
    times, rows = read(folder, "nearby", "pytorch-nearby", "cub", "flashinfer"), []
    for name in names("nearby"):
        entry = times[name]
        best = against(entry[CUDA] / best_peer(entry), 1.03) if entry.keys() & PEERS else ""
        rows.append([f"`{name}`", figure(entry[CUDA]), f"{entry[CUDA] / entry[FLOOR]:.2f}", best])
    return table(["Workload", "CUDA", "× floor", "× best"], rows)


def small_calls(folder: Path) -> str:
    cuda, vulkan = read(folder, "calls-cuda", "pytorch-calls"), read(folder, "calls-vulkan")
    ways, rows = ["Hosted", "`_into`", "Allocating"], []
    for name, on_vulkan in vulkan.items():
        pytorch, hosted = cuda[name]["PyTorch calls"], cuda[name]["Hosted"]
        times = [figure(entry[way]) for entry in (cuda[name], on_vulkan) for way in ways]
        rows.append([f"`{name}`", figure(pytorch), against(hosted / pytorch, 0.6), *times])
    return table(["Workload", "PyTorch", "Hosted ÷ PyTorch", *ways, *(f"{way}, Vulkan" for way in ways)], rows)


def against_interfaces(times: Times) -> str:
    """Each interface against the one that it should match."""
    pairs = [("Hosted graph", "Graph"), ("Hosted", "`_into`"), ("`_into`", "Graph"), ("Allocating", "`_into`")]
    rows = []
    for way, base in pairs:
        ratios = {name: entry[way] / entry[base] for name, entry in times.items()}
        worst = sorted(ratios, key=ratios.__getitem__, reverse=True)[:3]
        within = [str(sum(round(ratio, 2) <= limit for ratio in ratios.values())) for limit in (1.02, 1.07)]
        median = f"{statistics.median(ratios.values()):.2f}"
        slowest = ", ".join(f"`{name}` {ratios[name]:.2f}" for name in worst)
        rows.append([f"{way} ÷ {base}", str(len(ratios)), *within, median, slowest])
    return table(["Ratio", "Workloads", "Up to 1.02", "Up to 1.07", "Median", "Highest"], rows)


def cuda_interfaces(folder: Path) -> str:
    odd = {name: entry for name, entry in read(folder, "calls-cuda").items() if name.startswith("odd/")}
    return against_interfaces(read(folder, "interfaces-cuda") | odd)


def vulkan_interfaces(folder: Path) -> str:
    return against_interfaces(read(folder, "interfaces-vulkan"))


def first_calls(folder: Path) -> str:
    measured = [row for name in ("main", "models") for row in json.loads((folder / f"{name}.json").read_text())]
    rows = []
    for label, device in [("CUDA", CUDA), ("Vulkan", VULKAN)]:
        millis = {r["workload"]: r["first_call_millis"] for r in measured if r["device"] == device and r["floor_micros"]}
        slowest = max(millis, key=millis.__getitem__)
        quick, median = sum(time <= 500 for time in millis.values()), statistics.median(millis.values())
        rows.append([label, f"{quick} of {len(millis)}", figure(median), f"`{slowest}` {figure(millis[slowest])}"])
    return table(["Backend", "Within 500 ms", "Median", "Slowest"], rows)


def against_burn(folder: Path, ways: list[str], wanted: Callable[[str], bool]) -> str:
    columns = [f"{way}, {runtime}" for runtime in ["CUDA", "wgpu"] for way in ways]
    times = read(folder, "install-cuda", "install-wgpu", "burn-cuda", "burn-wgpu")
    rows = [[f"`{name}`", *(figure(times[name].get(way)) for way in columns)] for name in sorted(filter(wanted, times))]
    return table(["Workload", *columns], rows)


def burn(folder: Path) -> str:
    return against_burn(folder, ["Burn", "install", "Trait"], lambda name: "nearest-grad" not in name)


def nearest_gradients(folder: Path) -> str:
    return against_burn(folder, ["Burn", "install"], lambda name: "nearest-grad" in name)


def main() -> None:
    folder, *pages = map(Path, sys.argv[1:])
    makers = [headlines, workloads, models, models_nearby, keys, calls, small_calls, first_calls]
    makers += [cuda_interfaces, vulkan_interfaces, permutations, sort_sizes, tenfold, burn, nearest_gradients, nearby]
    sections = {make.__name__: make for make in makers}

    def remake(found: re.Match[str]) -> str:
        return f"<!-- {found[1]} -->\n{sections[found[1]](folder)}\n<!-- end -->"

    for page in pages:
        page.write_text(re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", remake, page.read_text(), flags=re.DOTALL))


if __name__ == "__main__":
    main()
