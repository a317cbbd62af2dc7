"""Refusing evaluations whose scores would not mean what they say."""

import logging
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from avsal_jax.checkpoints import Progress
from avsal_jax.config import flatten, stored_config
from avsal_jax.datasets.store import BuiltDataset
from avsal_jax.errors import UserError

_DATASET_KEYS = ("data.data_dir", "data.max_videos", "evaluation.dataset", "evaluation.manual_dir")
log = logging.getLogger(__name__)


def dataset_keys(config: ConfigDict) -> set[str]:
    """The keys that decide which dataset is scored."""
    asked, keys = config.evaluation, set(_DATASET_KEYS)
    if not asked.dataset:
        keys.add("data.mix" if config.data.mix else "data.name")
    if not asked.manual_dir and (config.data.mix or not asked.dataset):
        keys.add("data.manual_dir")
    return keys


def check_take_effect(
    config: ConfigDict, chosen: Collection[str], runs: Iterable[Mapping[str, Any]]
) -> None:
    """Refuses a chosen setting that an evaluation ignores, unless it repeats one of the `runs`."""
    given, trained = dict(flatten(config)), [dict(flatten(stored_config(run))) for run in runs]
    for key in sorted(set(chosen) - dataset_keys(config) - {"model.encoder"}):
        if not key.startswith("evaluation.") and all(run.get(key) != given[key] for run in trained):
            raise UserError(
                f"{key} = {given[key]!r} has no effect on an evaluation: the checkpoint was "
                f"trained with {trained[0].get(key)!r}. Leave it out, or train with it in a new "
                "--workdir."
            )


def check_front_prior(config: ConfigDict, has_prior: bool) -> None:
    if config.evaluation.front_prior is not None and not has_prior:
        raise UserError(
            "evaluation.front_prior has no effect on a model without a position prior. "
            "Leave it out, or train with model.prior."
        )


def check_held_out(progress: Progress, dataset: BuiltDataset, split: str) -> None:
    """Refuses to call a video held out if it shaped the checkpoint, under any name."""
    uses = {"trained on": progress.trained_on} if split in ("validation", "test") else {}
    if split == "test":
        uses["chosen by validating on"] = progress.validated_on
    for use, contents in uses.items():
        if seen := [video.name for video in dataset.split(split) if video.content in contents]:
            raise UserError(
                f"The checkpoint is {use} {len(seen)} of the videos in the {split} split of "
                f"{dataset.name} ({', '.join(seen[:5])}), so their scores would flatter it. Use "
                "the splits or the fold of its training, with each video in only one split. To "
                "score them anyway, set evaluation.split to all."
            )


def check_unlisted(
    progress: Progress, dataset: BuiltDataset, config: ConfigDict, is_own_run: bool
) -> None:
    """Where a checkpoint names no videos, its dataset must be unchanged for them to be held out."""
    asked = config.evaluation
    for old in progress.unlisted if asked.split in ("validation", "test") else ():
        if old.name != dataset.name or old.identity == dataset.identity:
            continue
        in_place = bool(old.folder) and Path(old.folder).expanduser().resolve() == dataset.folder
        is_its_own = is_own_run and old.identity == progress.dataset
        if (in_place or is_its_own) and not asked.manual_dir:
            raise UserError(
                f"The files or settings of {dataset.name} are not those that the checkpoint was "
                f"trained on, and it is too old to tell whether the {asked.split} videos are still "
                "held out. Restore them; or, if you know that it has not seen these videos, name "
                "their folder as evaluation.manual_dir."
            )
        log.warning("The checkpoint is too old to tell whether it has seen these videos.")


def count_trained_on(progress: Progress, dataset: BuiltDataset, split: str) -> int | None:
    """How many of a split's videos the checkpoint learned from. None if it does not tell."""
    identities = {old.identity for old in progress.unlisted}
    if identities - {dataset.identity}:
        return None
    its_own = dataset.splits.get("train", ()) if identities else ()
    return sum(v in its_own or v.content in progress.trained_on for v in dataset.split(split))
