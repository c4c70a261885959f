"""What the peer benchmarks share: the command line, the workloads file, building and the report."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

Workload = dict[str, Any]
Options = dict[str, Any]


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "filters", nargs="*", metavar="FILTER", help="time only names that hold one of these"
    )
    parser.add_argument(
        "--workloads",
        type=Path,
        action="append",
        metavar="FILE",
        help="may be given several times; default: benches/workloads.json",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the times here")
    return parser


def load(paths: list[Path] | None, filters: list[str]) -> list[Workload]:
    """The workloads whose name holds a filter; all of them if there is none."""
    workloads: list[Workload] = []
    for path in paths or [Path(__file__).resolve().parent.parent / "workloads.json"]:
        try:
            workloads += json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            sys.exit(f"cannot read {path}: {error}")
    return [w for w in workloads if not filters or any(f in w["name"] for f in filters)]


def nvcc(source: Path, output: Path, options: list[str]) -> None:
    try:
        subprocess.run(["nvcc", *options, source, "-o", output], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cannot compile {source.name}: {error}")


class Report:
    """Prints times as they come and keeps the JSON file current, so a run can be cut short."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.rows: list[dict[str, str | float]] = []
        self.failed = False
        self._save()

    def measure(self, workload: Workload, device: str, time: Callable[[Workload], float]) -> None:
        """Records `time(workload)`, in microseconds. A failure costs one line on stderr."""
        name = workload["name"]
        try:
            micros = time(workload)
        except Exception as error:  # noqa: BLE001 - a peer may raise anything, and the rest must run
            self.failed = True
            reason = " ".join(str(error).split())[:400]
            print(f"{name} ({device}): {type(error).__name__}: {reason}", file=sys.stderr)
            return
        print(f"{name:<30} {device:<14} {micros:>10.1f} us", flush=True)
        self.rows.append({"workload": name, "device": device, "micros": micros})
        self._save()

    def _save(self) -> None:
        if self.path:
            self.path.write_text(json.dumps(self.rows, indent=1) + "\n")
