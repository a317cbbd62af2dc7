"""Protecting a work folder: one run at a time, and only ever the same run."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from avsal_jax import checkpoints, hosts, locks
from avsal_jax.config import flatten
from avsal_jax.errors import UserError
from avsal_jax.models.base import with_defaults
from avsal_jax.training.data import TrainingData

# What a continued run may change. A dataset is compared by its content, not by its place.
_FREE = (
    "data.manual_dir",
    "data.data_dir",
    "model.encoder",
    "train.steps",
    "train.epochs",
    "train.remat",
    "train.checkpoint_every",
    "train.log_every",
    "evaluation.",
)


@contextlib.contextmanager
def locked(workdir: Path) -> Iterator[None]:
    """Holds the folder for this run."""
    with contextlib.ExitStack() as stack:

        def acquire() -> None:
            try:
                stack.enter_context(locks.held(workdir / "run.lock", wait=False))
            except locks.Busy:
                raise UserError(
                    f"Another run is using {workdir}. Stop it, or change --workdir."
                ) from None

        hosts.on_first(acquire)
        yield


def _refuse(workdir: Path, differences: list[str]) -> UserError:
    lines = "".join(f"\n  {line}" for line in differences)
    return UserError(
        f"{workdir} holds another run:{lines}\nUse a new --workdir; to start from this run's "
        f"weights, add --config.train.init_from={workdir}."
    )


def check_same_run(workdir: Path, stored: Mapping[str, Any], config: ConfigDict) -> None:
    old, new = (
        dict(flatten({**values, "model": with_defaults(values["model"])}))
        for values in (stored, config.to_dict())
    )
    keys = [key for key in old | new if old.get(key) != new.get(key) and not key.startswith(_FREE)]
    if keys:
        keys = ["model.name"] if "model.name" in keys else keys
        raise _refuse(
            workdir, [f"{key}: {old.get(key)!r} there, {new.get(key)!r} here" for key in keys]
        )


def check_same_data(workdir: Path, progress: checkpoints.Progress, dataset: TrainingData) -> None:
    if progress.dataset != dataset.identity:
        difference = f"{progress.dataset} there, {dataset.identity} here"
        raise _refuse(workdir, [f"the dataset's files or settings: {difference}"])
    if progress.gaze not in ("", dataset.gaze_digest):
        raise _refuse(workdir, ["the dataset's reader now gives other gaze for the same files"])


def check_not_shorter(workdir: Path, done: int, steps: int) -> None:
    if steps < done:
        raise _refuse(workdir, [f"train.steps: {done} done there, {steps} here"])
