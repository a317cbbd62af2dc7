"""What is stored and how it is restored.

A checkpoint is a folder: `checkpoint.json` (format version, config, progress, checksums), and the
orbax trees `variables` and, unless it was exported, `optimizer`. A work folder keeps its
checkpoints in `checkpoints/STEP`.
"""

import contextlib
import dataclasses
import errno
import itertools
import json
import logging
import os
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
from orbax.checkpoint import v1 as ocp

from avsal_jax import hosts, outputs
from avsal_jax.config import stored_config
from avsal_jax.errors import UserError
from avsal_jax.features import dinov2
from avsal_jax.inputs import Needs
from avsal_jax.models.base import SCREEN_BIAS
from avsal_jax.validation import Share

FORMAT_VERSION = 2
SHIPPED = Path(__file__).parent / "shipped"
_RECORD = "checkpoint.json"
_OVERHEAD = 1 << 18  # bytes for orbax's own files
log = logging.getLogger(__name__)


class DamagedCheckpoint(UserError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"The checkpoint {path} is damaged ({str(cause)[:120]}). Restore a copy.")


@dataclasses.dataclass(frozen=True)
class Unlisted:
    """A dataset that was trained on without a record of its videos, as all were in format 1."""

    name: str
    identity: str
    folder: str


@dataclasses.dataclass(frozen=True)
class Progress:
    """Where a run stands.

    Attributes:
        dataset: The identity of the files and settings that it trains on.
        schedule_steps: The length of its learning-rate schedule, fixed when it began.
        best_step: The checkpoint with the best validation CC so far, if any was validated.
        gaze: A digest of the gaze that was read from those files.
        trained_on: The content of each video that it, or a run that it started from, learned from.
        validated_on: Likewise for the videos by which a best checkpoint was chosen.
        unlisted: The datasets whose videos are missing from those two.
        screens: The identities of the flat datasets, in the order of their centre biases.
    """

    step: int = 0
    dataset: str = ""
    schedule_steps: int = 0
    best_step: int | None = None
    best_score: float | None = None
    gaze: str = ""
    trained_on: tuple[str, ...] = ()
    validated_on: tuple[str, ...] = ()
    unlisted: tuple[Unlisted, ...] = ()
    screens: tuple[str, ...] = ()

    def inherited(self) -> "Progress":
        """The start of a run that takes these weights along, and with them what they have seen."""
        return Progress(
            trained_on=self.trained_on, validated_on=self.validated_on, unlisted=self.unlisted
        )


def screen_number(screens: tuple[str, ...], identity: str) -> int:
    """A dataset's `Inputs.screen`."""
    return screens.index(identity) + 1 if identity in screens else 0


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A model's settings and weights.

    Attributes:
        front_prior: The share of viewers whom its predictions take to favour the front.
        extractors: The fingerprint, or the end of it, of each that it was trained on.
        path: The folder that it was read from.
    """

    config: dict[str, Any]
    variables: dict[str, Any]
    progress: Progress = Progress()
    optimizer: dict[str, Any] | None = None
    front_prior: float = 1.0
    extractors: dict[str, str] = dataclasses.field(default_factory=dict)
    path: Path | None = None

    def check_extractors(self, needs: Needs) -> None:
        """Its weights mean nothing on other features than those that they were fitted to."""
        for extractor in needs.features:
            if not extractor.fingerprint.endswith(known := self.extractors.get(extractor.name, "")):
                raise UserError(
                    f"{self.path} was trained on other {extractor.name} features: their "
                    f"fingerprint is {known} there and {extractor.fingerprint} here. Use the "
                    "encoder's weights (--encoder, or model.encoder) and the model's settings of "
                    "its training."
                )

    @property
    def fingerprint(self) -> str:
        """Stands for its weights."""
        return f"{_checksum(self.variables):08x}"


@dataclasses.dataclass(frozen=True)
class _Record:
    """checkpoint.json. The defaults are what format 1 means by leaving a key out."""

    format_version: int
    config: dict[str, Any]
    progress: Progress
    checksums: dict[str, int]
    front_prior: Share = 1.0
    extractors: dict[str, str] = dataclasses.field(default_factory=dict)


def _checksum(tree: Any) -> int:
    total = 0
    for leaf in jax.tree.leaves(tree):
        total = zlib.crc32(np.ascontiguousarray(leaf).view(np.uint8), total)
    return total


def _finish(folder: Path, record: _Record) -> None:
    text = json.dumps(dataclasses.asdict(record), indent=1) + "\n"
    (folder / _RECORD).write_text(text, encoding="utf-8")
    # orbax only looks for this file, but writes into it a path that a shared copy should not show.
    for marker in folder.glob("*/commit_success.txt"):
        marker.write_text("")


def target_at(path: Path, overwrite: bool = False, *inputs: Path | None) -> outputs.Target:
    """A place for a checkpoint. At most it replaces an exported one, and never one of `inputs`."""
    return outputs.Target(path, overwrite, outputs.Protected(*inputs), f"{_RECORD}|variables")


def check_room(folder: Path, trees: Any) -> None:
    """On a full disk, orbax's threads would bury the cause under their own errors."""
    needed = sum(leaf.nbytes for leaf in jax.tree.leaves(trees)) + _OVERHEAD
    if (free := shutil.disk_usage(folder).free) < needed:
        raise OSError(errno.ENOSPC, f"A checkpoint takes {needed:,} bytes, and {free:,} are free")


def save(destination: outputs.Destination, checkpoint: Checkpoint) -> None:
    """Writes a checkpoint that appears whole or not at all. Every process of a job calls it."""
    target = destination if isinstance(destination, outputs.Target) else target_at(destination)
    trees = {"variables": checkpoint.variables, "optimizer": checkpoint.optimizer}
    trees = {name: jax.tree.map(np.asarray, tree) for name, tree in trees.items() if tree}
    checksums = {name: _checksum(tree) for name, tree in trees.items()}
    record = _Record(
        FORMAT_VERSION,
        checkpoint.config,
        checkpoint.progress,
        checksums,
        checkpoint.front_prior,
        checkpoint.extractors,
    )
    hosts.on_first(lambda: str(target.check()))
    try:
        with contextlib.ExitStack() as stack:
            scratch = Path(hosts.on_first(lambda: str(stack.enter_context(outputs.whole(target)))))
            scratch.mkdir(exist_ok=True)
            hosts.on_first(lambda: check_room(scratch, trees))
            for name, tree in trees.items():
                ocp.save(scratch / name, tree)
            hosts.on_first(lambda: _finish(scratch, record))
    except (OSError, ValueError) as error:  # tensorstore reports a full disk as a ValueError.
        raise UserError(
            f"The checkpoint {target.path} could not be written ({str(error)[:200]}). Earlier ones "
            "are intact: free some disk space and run the same command again."
        ) from None


def _from_format_1(record: _Record) -> _Record:
    data, progress = record.config["data"], record.progress
    if progress.dataset:
        unlisted = Unlisted(data["name"], progress.dataset, data["manual_dir"])
        progress = dataclasses.replace(progress, unlisted=(unlisted,))
    model, extractors = dict(record.config["model"]), {}
    if model["name"] == "readout":
        features = model.pop("encoder_features", dinov2.FEATURES["small"])
        model["encoder_size"] = "small" if features == dinov2.FEATURES["small"] else "base"
        model["token_layers"] = [model.pop("encoder_layers", dinov2.DEPTH)]
        if model.get("encoder", dinov2.SMALL) == dinov2.SMALL:
            extractors["tokens"] = f"-{dinov2.SMALL_SHA256[:24]}"
    config = record.config | {"model": model}
    return dataclasses.replace(record, config=config, progress=progress, extractors=extractors)


def _read_record(path: Path) -> _Record:
    try:
        fields = json.loads((path / _RECORD).read_text(encoding="utf-8"))
        if (version := fields["format_version"]) <= FORMAT_VERSION:
            record = msgspec.convert(fields, _Record)
            config = stored_config(record.config).to_dict()
            record = dataclasses.replace(record, config=json.loads(json.dumps(config)))
            return _from_format_1(record) if version == 1 else record
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedCheckpoint(path, f"{_RECORD}: {error}") from None
    raise UserError(f"{path} has format {version}, from a newer avsal_jax. Upgrade avsal_jax.")


def read(path: Path, with_optimizer: bool = False) -> Checkpoint:
    """One checkpoint, verified. It holds only arrays and JSON, so no code of its author runs."""
    record, trees = _read_record(path), {}
    if with_optimizer and "optimizer" not in record.checksums:
        raise UserError(f"{path} was exported and cannot be resumed. Use it as train.init_from.")
    for name in ("variables", "optimizer") if with_optimizer else ("variables",):
        try:
            stored = ocp.load((path / name).resolve())
        except Exception as error:  # orbax and tensorstore raise many kinds for a bad file.
            raise DamagedCheckpoint(path, error) from None
        # orbax gives scalars back as Python numbers.
        trees[name] = jax.tree.map(lambda x: np.asarray(x, jax.numpy.result_type(x)), stored)
        if _checksum(trees[name]) != record.checksums.get(name):
            raise DamagedCheckpoint(path, f"the checksum of its {name} differs")
    return Checkpoint(
        record.config,
        progress=record.progress,
        front_prior=record.front_prior,
        extractors=record.extractors,
        path=path,
        **trees,
    )


def step_path(workdir: Path, step: int) -> Path:
    return workdir / "checkpoints" / str(step)


def saved_steps(workdir: Path) -> list[int]:
    """Newest first."""
    names = (path.name for path in workdir.glob("checkpoints/*"))
    return sorted((int(name) for name in names if name.isdigit()), reverse=True)


def _best_first(workdir: Path) -> Iterator[int]:
    for step in saved_steps(workdir):
        try:
            best = _read_record(step_path(workdir, step)).progress.best_step
        except DamagedCheckpoint:
            best = None
        yield from [step] if best is None else [best, step]


def _first_intact(workdir: Path, steps: list[int], with_optimizer: bool) -> Checkpoint:
    for step in steps[:-1]:
        try:
            return read(step_path(workdir, step), with_optimizer)
        except DamagedCheckpoint as error:
            log.warning("%s Using another checkpoint.", str(error).removesuffix(" Restore a copy."))
    return read(step_path(workdir, steps[-1]), with_optimizer)


def restore(source: str | os.PathLike | None = None) -> Checkpoint:
    """A checkpoint folder, a work folder's best checkpoint, or the shipped model ("shipped")."""
    path = SHIPPED if source in (None, "shipped") else Path(source or ".").expanduser()
    if (path / _RECORD).exists():
        return read(path)
    if steps := list(dict.fromkeys(_best_first(path))):
        return _first_intact(path, steps, with_optimizer=False)
    if (path / "stages").is_dir():
        raise UserError(f"{path} is still in its stages. Continue it with its whole command.")
    raise UserError(f"{path} holds no checkpoint. Name the --workdir of a training run.")


def newest_config(workdir: Path) -> dict[str, Any] | None:
    """The config with which a work folder's run was last continued, if it holds one."""
    for step in saved_steps(workdir):
        with contextlib.suppress(DamagedCheckpoint):
            return _read_record(step_path(workdir, step)).config
    return None


def holds_one(folder: Path) -> bool:
    return (folder / _RECORD).exists() or bool(saved_steps(folder))


def latest(workdir: Path) -> Checkpoint | None:
    """The newest intact checkpoint with its optimiser state, or None if nothing was saved."""
    steps = saved_steps(workdir)
    return _first_intact(workdir, steps, with_optimizer=True) if steps else None


def tidy(workdir: Path, step: int) -> None:
    """Keeps `step`, the checkpoint before it and the best of each, and clears killed saves away."""
    steps = saved_steps(workdir)
    for damaged in (step_path(workdir, other) for other in steps if other > step):
        shutil.rmtree(damaged.with_suffix(".damaged"), ignore_errors=True)
        damaged.rename(damaged.with_suffix(".damaged"))
    steps = [other for other in steps if other <= step]
    kept = set(steps[:2]) | set(itertools.islice(_best_first(workdir), 4))
    for old in (step_path(workdir, other) for other in steps if other not in kept):
        old.rename(old.with_name(f".partial-{old.name}"))
    for leftover in workdir.glob("checkpoints/.partial-*"):
        shutil.rmtree(leftover)


def export(
    source: str | Path, path: Path, overwrite: bool = False, front_prior: float | None = None
) -> None:
    """Writes only what inference and fine-tuning need: no local paths, and no centre biases."""
    checkpoint = restore(source)
    checkpoint.variables["params"].pop(SCREEN_BIAS, None)
    config = checkpoint.config
    config["data"] |= {"manual_dir": "", "data_dir": "", "mix": ""}
    config["train"] |= {"init_from": "", "stages": ""}
    config["evaluation"] |= {"manual_dir": "", "checkpoint": ""}
    if "encoder" in config["model"]:
        config["model"]["encoder"] = dinov2.portable_name(config["model"]["encoder"])
    unlisted = tuple(dataclasses.replace(one, folder="") for one in checkpoint.progress.unlisted)
    progress = dataclasses.replace(checkpoint.progress, unlisted=unlisted, screens=())
    checkpoint = dataclasses.replace(checkpoint, progress=progress)
    if front_prior is not None:
        checkpoint = dataclasses.replace(checkpoint, front_prior=front_prior)
    save(target_at(path, overwrite, Path(source).expanduser(), checkpoint.path), checkpoint)
