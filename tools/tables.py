"""Runs a table's variants over seeds and prints it in the paper's layout.

    python -m tools.tables synthetic --workdir runs/tables --seeds 2
    python -m tools.tables 5.3 --workdir runs/tables --config.data.manual_dir=RAW

The same command continues where it stopped, and tables share the runs that they have in common.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from avsal_jax import outputs


class Table(NamedTuple):
    """`rows` maps the cells that name a row to its config."""

    headings: str
    rows: dict[str, str]
    metrics: tuple[str, ...] = ("cc", "nss", "sim", "bc", "kld")
    convention: str = "published"
    under_yaw: bool = False


def _ablation(base: str) -> dict[str, str]:
    """Table 5.3's rows, and the one without any sound that its text mentions."""
    rows = {
        "✓ | ✓ | ✓ | ✓": "",
        "  | ✓ | ✓ | ✓": "no_aem",
        "✓ |   | ✓ | ✓": "no_spectrogram",
        "  |   | ✓ | ✓": "no_sound",
        "✓ | ✓ |   | ✓": "2d",
        "✓ | ✓ | ✓ |  ": "planar",
    }
    return {cells: f"{base}{variant}".rstrip(":,") for cells, variant in rows.items()}


_PARTS = "AEM | Audio spec. | 3D conv. | Spher. conv."
TABLES = {
    "5.1": Table(
        "Model",
        {"512 features": "thesis:no_shifts", "256 features": "thesis:no_shifts,features256"},
    ),
    "5.2": Table("Model", {"Proposed model": "thesis"}, under_yaw=True),
    "5.3": Table(_PARTS, _ablation("thesis:no_shifts,")),
    "larger": Table(
        "Model", {"1024 features": "thesis:no_shifts,wide", "12 frames": "thesis:no_shifts,long"}
    ),
    "transformer": Table(
        "Model", {"Transformer": "vivit"}, ("sim", "cc", "kld", "nss"), convention="symmetric"
    ),
    "synthetic": Table(_PARTS, _ablation("demo:"), convention="sphere"),
}


def _scores(table: Table, config: str, seed: int, root: Path, extra: list[str]) -> dict[str, Any]:
    """Trains and evaluates one run, unless exactly that has been done."""
    workdir = root / config.replace(":", "-").replace(",", "-") / f"seed{seed}"
    settings = {
        "seed": seed,
        "evaluation.convention": table.convention,
        "evaluation.yaw_shifts": table.under_yaw,
        "evaluation.without": False,
    }
    flags = [
        f"--config={config}",
        *(f"--config.{key}={value}" for key, value in settings.items()),
        *extra,
    ]
    done = workdir / "table.json"
    if not done.exists() or json.loads(done.read_text())["flags"] != flags:
        print(f"{config}, seed {seed}", file=sys.stderr)
        command = [sys.executable, "-m", "avsal_jax.main", f"--workdir={workdir}", *flags]
        if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
            sys.exit(f"The run in {workdir} stopped. The same command continues it.")
        newest = max(
            workdir.glob("evaluations/*/metrics.json"), key=lambda path: path.stat().st_mtime
        )
        (scores,) = json.loads(newest.read_text()).values()
        outputs.write_text(
            outputs.Target(done, overwrite=True), json.dumps({"flags": flags, "scores": scores})
        )
    return json.loads(done.read_text())["scores"]


def _cells(table: Table, runs: list[dict[str, Any]]) -> list[str]:
    """Mean (deviation over videos) for each metric, averaged over seeds; then each seed's CC."""

    def over_seeds(trees: list[dict[str, Any]], metric: str) -> list[float]:
        return [
            (tree["yaw"]["mean"] if table.under_yaw else tree["model"])[metric] for tree in trees
        ]

    deviations = [run["std"] for run in runs]
    cells = [
        f"{np.mean(over_seeds(runs, m)):.3f} ({np.mean(over_seeds(deviations, m)):.3f})"
        for m in table.metrics
    ]
    return [*cells, ", ".join(f"{cc:.3f}" for cc in over_seeds(runs, "cc"))]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    flags, extra = parser.parse_known_args(arguments)
    table = TABLES[flags.table]

    arrows = [f"{metric.upper()} {'↓' if metric == 'kld' else '↑'}" for metric in table.metrics]
    heading = " | ".join([table.headings, *arrows, "CC by seed"])
    lines = [f"| {heading} |", "|---" * (heading.count("|") + 1) + "|"]
    pool = ThreadPoolExecutor(flags.jobs)
    try:
        rows = {
            cells: [
                pool.submit(_scores, table, config, seed, flags.workdir, extra)
                for seed in range(flags.seeds)
            ]
            for cells, config in table.rows.items()
        }
        for cells, runs in rows.items():
            lines.append(
                f"| {' | '.join([cells, *_cells(table, [run.result() for run in runs])])} |"
            )
    finally:
        pool.shutdown(cancel_futures=True)
    print("\n".join(lines))


if __name__ == "__main__":
    main()
