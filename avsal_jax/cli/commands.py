"""What each command calls. It imports that only when it runs, so that --help answers at once."""

import argparse
import dataclasses
import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from avsal_jax import errors
from avsal_jax.media.options import ReadOptions
from avsal_jax.validation import validated

if TYPE_CHECKING:
    from avsal_jax.outputs import Target

log = logging.getLogger(__name__)


def flag_for(key: str) -> str:
    return "--" + key.replace("_", "-")


def _given(kind: type, flags: argparse.Namespace) -> dict[str, Any]:
    return {field.name: getattr(flags, field.name) for field in dataclasses.fields(kind)}


def _read_options(flags: argparse.Namespace) -> ReadOptions:
    return validated(ReadOptions, _given(ReadOptions, flags), flag_for)


def _refuse_unused(flags: argparse.Namespace, reason: str, *keys: str) -> None:
    for key in keys:
        if getattr(flags, key) is not None:
            raise errors.UserError(f"{flag_for(key)} has no effect {reason}. Leave it out.")


def _only_output(flags: argparse.Namespace) -> Path:
    if len(flags.outputs) > 1:
        raise errors.UserError("This command has one output. Give -o once.")
    return Path(flags.outputs[0])


def _target(
    flags: argparse.Namespace, *inputs: Path | None, contents: str | None = None
) -> "Target":
    """The command's one output, checked before any work is done."""
    from avsal_jax.outputs import Protected, Target

    target = Target(_only_output(flags), flags.overwrite, Protected(*inputs, flags.audio), contents)
    target.check()
    return target


def _file_target(flags: argparse.Namespace, suffix: str, *inputs: Path | None) -> "Target":
    if (path := _only_output(flags)).suffix.lower() != suffix:
        raise errors.UserError(f"{path}: this command writes a {suffix} file. Change -o.")
    return _target(flags, *inputs)


def predict(flags: argparse.Namespace) -> None:
    options = _read_options(flags)
    from avsal_jax.inference import batch

    for written in batch.predict_files(batch.Request(**_given(batch.Request, flags)), options):
        print(written, flush=True)


def features(flags: argparse.Namespace) -> None:
    from avsal_jax.media import frames, source

    target = _file_target(flags, ".npz", flags.video)
    probed = source.probe(flags.video, _read_options(flags))
    if probed.sound_note:
        log.warning("%s", probed.sound_note)
    frames.write_features(frames.read_frames(probed, 128, flags.start, flags.end), target)
    print(target.path)


def inspect(flags: argparse.Namespace) -> None:
    from avsal_jax.inference import inspection

    target = _file_target(flags, ".mp4", flags.video, flags.gaze) if flags.outputs else None
    if not target:
        _refuse_unused(flags, "without -o", "height")
    source, gaze = inspection.read(flags.video, _read_options(flags), flags.gaze, flags.dataset)
    summary = inspection.summarise(source, gaze)
    print(json.dumps(summary, indent=1) if flags.json else inspection.as_text(summary))
    if target:
        from avsal_jax.media import gaze_overlay

        gaze_overlay.write_marked(target, source, gaze, flags.height)
        log.info("Wrote %s: green dots are gaze, the blue ring is the sound.", target.path)


def score(flags: argparse.Namespace) -> None:
    from avsal_jax.evaluation import report, stored_scoring
    from avsal_jax.inference import compile_cache

    if bool(flags.truth) == bool(flags.config) or (flags.truth and flags.overrides):
        raise errors.UserError("Give either MAPS and TRUTH, or a folder of maps and --config.")
    inputs = flags.maps, flags.truth, flags.video
    target = _target(flags, *inputs, contents=report.CONTENTS) if flags.outputs else None
    compile_cache.enable()
    if flags.config:
        _refuse_unused(flags, "with --config", "video", *_given(ReadOptions, flags))
        asked = {"evaluation.split": flags.split, "evaluation.convention": flags.convention}
        overrides = flags.overrides | {key: value for key, value in asked.items() if value}
        scores, about = stored_scoring.score_folder(flags.maps, flags.config, overrides)
    else:
        _refuse_unused(flags, "on one video", "split")
        convention = flags.convention or "sphere"
        scores, about = stored_scoring.score_one(*inputs, _read_options(flags), convention)
    summary = report.summarise(scores, about)
    if target:
        report.write_report(target, scores, summary)
    print(json.dumps(summary, indent=1) if flags.json else report.as_text(summary))


def export(flags: argparse.Namespace) -> None:
    from avsal_jax import checkpoints

    path = _only_output(flags)
    checkpoints.export(flags.checkpoint, path, flags.overwrite, flags.front_prior)
    print(path)
