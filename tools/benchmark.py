"""Times avsal_jax beside its yardsticks, in one run, and prints a Markdown table.

    python -m tools.benchmark              # every row
    python -m tools.benchmark accelerator  # needs only jax, flax, optax, jaxtyping and torch

Each measurement runs in a process of its own, so that JAX and PyTorch never share threads or
memory. Run it on an idle machine. docs/performance.md explains the rows.
"""

import argparse
import importlib
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tools.benchmarks import shapes

type Row = tuple[str, str, str, str]  # work, ours, yardsticks, ratios


def measure(function: str, **arguments: Any) -> dict[str, float]:
    """Calls `tools.benchmarks.MODULE.FUNCTION` in a new process."""
    command = [sys.executable, "-m", "tools.benchmark", "--call", function, json.dumps(arguments)]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def _versus(work: str, ours: float, **yardsticks: float) -> Row:
    others = ", ".join(f"{name} {seconds:.3g} s" for name, seconds in yardsticks.items())
    ratios = ", ".join(f"{seconds / ours:.2f}× {name}" for name, seconds in yardsticks.items())
    return work, f"{ours:.3g} s", others, ratios


def _three_ways(
    function: str, **arguments: Any
) -> tuple[dict[str, float], Callable[[str, str], Row]]:
    ours = measure(f"ours.{function}", **arguments)
    others = {
        kind: measure(f"pytorch.{function}", kind=kind, **arguments)
        for kind in ("baseline", "planar")
    }
    return ours, lambda work, key: _versus(
        work, ours[key], **{k: v[key] for k, v in others.items()}
    )


def convs() -> Iterator[Row]:
    _, row = _three_ways("convs", layers=shapes.THESIS_CONVS)
    yield row("The thesis' 22 convs, forward", "forward")
    yield row("The thesis' 22 convs, forward and backward", "both")


def network(batch: int = 1, precision: str = "float32") -> Iterator[Row]:
    rate = measure("ours.matrix_product", precision=precision)["flops_per_second"]
    yield f"Matrix product, {precision}", f"{rate / 1e9:.0f} GFLOP/s", "", ""
    for mode, title, passes in (("forward", "forward", 1), ("step", "training step", 3)):
        ours, row = _three_ways("network", mode=mode, batch=batch, precision=precision)
        yield row(f"Thesis network, {title}, batch {batch}, {precision}", "seconds")
        share = passes * batch * shapes.THESIS_FLOPS / ours["seconds"] / rate
        figures = (
            f"{batch / ours['seconds']:.3g} windows/s, {ours['peak_bytes'] / 1e9:.2f} GB at peak"
        )
        yield "", figures, "", f"{share:.0%} of the matrix-product rate, as direct sums"


def _conv_in_turns(layer: shapes.Layer) -> tuple[np.ndarray, np.ndarray]:
    """Our times and the baseline's. A close call gets five turns, since one may be 25% off."""
    sides, turns = (("ours.convs", {}), ("pytorch.convs", {"kind": "baseline"})), []
    for _ in range(5):
        turns.append(
            [list(measure(side, layers=[layer], seconds=1, **how).values()) for side, how in sides]
        )
        ours, theirs = np.min(turns, axis=0)
        if len(turns) == 1 and (theirs / ours).min() > 1.5:
            break
    return ours, theirs


def other_shapes() -> Iterator[Row]:
    """Each cell holds the forward pass, then forward and backward."""

    def cell(values: np.ndarray, form: str) -> str:
        return ", ".join(map(form.format, values))

    ratios = []
    for layer in shapes.CORNER_CONVS + shapes.drawn_convs(count=24, seed=3):
        ours, theirs = _conv_in_turns(layer)
        ratios.append(theirs / ours)
        times = cell(1e3 * ours, "{:.4g} ms"), cell(1e3 * theirs, "{:.4g} ms")
        yield shapes.name_of(layer), *times, cell(ratios[-1], "{:.2f}×")
    yield "Geometric mean", "", "", cell(np.exp(np.log(ratios).mean(axis=0)), "{:.2f}×")
    yield "Least", "", "", cell(np.min(ratios, axis=0), "{:.2f}×")


def transformer(batch: int = 1, precision: str = "float32") -> Iterator[Row]:
    for mode, title in (("forward", "forward"), ("step", "training step")):
        arguments = {"mode": mode, "batch": batch, "precision": precision}
        ours, theirs = (
            measure(f"{side}.transformer", **arguments)["seconds"] for side in ("ours", "pytorch")
        )
        yield _versus(f"Transformer, {title}, batch {batch}, {precision}", ours, PyTorch=theirs)


def accelerator() -> Iterator[Row]:
    yield from network(batch=8, precision="bfloat16")
    yield from transformer(batch=8, precision="bfloat16")


def reading() -> Iterator[Row]:
    return importlib.import_module("tools.benchmarks.around").reading()


def predicting() -> Iterator[Row]:
    return importlib.import_module("tools.benchmarks.around").predicting()


SECTIONS = {
    section.__name__: section
    for section in (convs, network, other_shapes, transformer, reading, predicting, accelerator)
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "sections", nargs="*", choices=[*SECTIONS, []], help="by default, all but accelerator"
    )
    parser.add_argument("--call", nargs=2, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.call:
        module, function = flags.call[0].split(".")
        called = getattr(importlib.import_module(f"tools.benchmarks.{module}"), function)
        print(json.dumps(called(**json.loads(flags.call[1]))))
        return
    print("| Work | avsal_jax | Yardstick | Ratio |\n|---|---|---|---|")
    for name in flags.sections or list(SECTIONS)[:-1]:
        for row in SECTIONS[name]():
            print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    main()
