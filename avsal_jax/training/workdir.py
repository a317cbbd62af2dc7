"""Protecting a work folder, and finding the state that a run starts from."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import flax.traverse_util
import numpy as np
from ml_collections import ConfigDict

from avsal_jax import checkpoints, hosts, locks
from avsal_jax.config import flatten
from avsal_jax.datasets.store import BuiltDataset
from avsal_jax.errors import UserError
from avsal_jax.models.base import SaliencyModel, Variables, initial_variables, with_defaults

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


def check_continues(
    workdir: Path, progress: checkpoints.Progress, dataset: BuiltDataset, steps: int
) -> None:
    if progress.dataset != dataset.identity:
        difference = f"{progress.dataset} there, {dataset.identity} here"
        raise _refuse(workdir, [f"the dataset's files or settings: {difference}"])
    if progress.gaze not in ("", dataset.gaze_digest):
        raise _refuse(workdir, ["the dataset's reader now gives other gaze for the same files"])
    if steps < progress.step:
        raise _refuse(workdir, [f"train.steps: {progress.step} done there, {steps} here"])


def with_videos_of(dataset: BuiltDataset, progress: checkpoints.Progress) -> checkpoints.Progress:
    """Adds the videos that a run on `dataset` sees to those that `progress` names."""

    def with_split(known: tuple[str, ...], split: str) -> tuple[str, ...]:
        contents = (video.content for video in dataset.splits.get(split, ()))
        return tuple(sorted({*known, *filter(None, contents)}))

    unlisted = [one for one in progress.unlisted if one.identity != dataset.identity]
    if not all(video.content for video in dataset.split("train")):
        unlisted.append(checkpoints.Unlisted(dataset.name, dataset.identity, str(dataset.folder)))
    return dataclasses.replace(
        progress,
        dataset=dataset.identity,
        gaze=dataset.gaze_digest,
        trained_on=with_split(progress.trained_on, "train"),
        validated_on=with_split(progress.validated_on, "validation"),
        unlisted=tuple(unlisted),
    )


def starting_variables(model: SaliencyModel, seed: int, source: str) -> Variables:
    """Fresh variables, or those of the checkpoint `source`. The position prior may come or go."""
    fresh = initial_variables(model, seed)
    if not source:
        return fresh
    wanted = flax.traverse_util.flatten_dict(fresh, sep="/")
    given = flax.traverse_util.flatten_dict(checkpoints.restore(source).variables, sep="/")

    def shape(tree: Mapping[str, Any], name: str) -> object:
        return np.shape(tree[name]) if name in tree else "missing"

    names = [name for name in wanted | given if "position_prior" not in name]
    if misfits := [name for name in names if shape(wanted, name) != shape(given, name)]:
        first = misfits[0]
        raise UserError(
            f"train.init_from: {len(misfits)} arrays of {source} do not fit this model; {first} is "
            f"{shape(given, first)} there and {shape(wanted, first)} here. Use its config."
        )
    merged = {name: given.get(name, value) for name, value in wanted.items()}
    return fresh | flax.traverse_util.unflatten_dict(merged, sep="/")
