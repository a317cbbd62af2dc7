"""Predict where people look in 360° video, from its picture and its spatial sound."""

# Each command imports what it needs when it runs, so that --help answers at once.

import argparse
import contextlib
import dataclasses
import json
import logging
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from avsal_jax import errors
from avsal_jax.media.options import HELP, ReadOptions
from avsal_jax.validation import choices_of, validated

if TYPE_CHECKING:
    from avsal_jax.outputs import Target

log = logging.getLogger(__name__)


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _given(kind: type, flags: argparse.Namespace) -> dict[str, Any]:
    return {field.name: getattr(flags, field.name) for field in dataclasses.fields(kind)}


def _read_options(flags: argparse.Namespace) -> ReadOptions:
    return validated(ReadOptions, _given(ReadOptions, flags), _flag)


def _refuse_unused(flags: argparse.Namespace, reason: str, *keys: str) -> None:
    for key in keys:
        if getattr(flags, key) is not None:
            raise errors.UserError(f"{_flag(key)} has no effect {reason}. Leave it out.")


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


def _predict(flags: argparse.Namespace) -> None:
    options = _read_options(flags)
    from avsal_jax.inference import batch

    for written in batch.predict_files(batch.Request(**_given(batch.Request, flags)), options):
        print(written, flush=True)


def _features(flags: argparse.Namespace) -> None:
    from avsal_jax.media import frames, source

    target = _file_target(flags, ".npz", flags.video)
    probed = source.probe(flags.video, _read_options(flags))
    if probed.sound_note:
        log.warning("%s", probed.sound_note)
    frames.write_features(frames.read_frames(probed, 128, flags.start, flags.end), target)
    print(target.path)


def _inspect(flags: argparse.Namespace) -> None:
    from avsal_jax.media import inspection, source

    options, gaze = _read_options(flags), None
    target = _file_target(flags, ".mp4", flags.video, flags.gaze) if flags.outputs else None
    if not target:
        _refuse_unused(flags, "without -o", "height")
    if flags.dataset and not flags.gaze:
        raise errors.UserError("--dataset needs that dataset's raw folder as --gaze.")
    if flags.gaze:
        from avsal_jax.datasets.loose import Loose

        if flags.dataset:
            loose = Loose.of_dataset(flags.video, flags.dataset, flags.gaze, options)
        else:
            loose = Loose.of_files(flags.video, flags.gaze, options)
        assert loose.source
        probed, gaze = loose.source, loose.gaze.per_frame(loose.frame_times())
    else:
        probed = source.probe(flags.video, options)
    summary = inspection.summarise(probed, gaze)
    print(json.dumps(summary, indent=1) if flags.json else inspection.as_text(summary))
    if target:
        from avsal_jax.media import marks

        marks.write_marked(target, probed, gaze, flags.height)
        log.info("Wrote %s: green dots are gaze, the blue ring is the sound.", target.path)


def _score(flags: argparse.Namespace) -> None:
    from avsal_jax import config
    from avsal_jax.datasets.loose import Loose
    from avsal_jax.evaluation import others, report
    from avsal_jax.inference import compile_cache

    if bool(flags.gaze) == bool(flags.config) or (flags.gaze and flags.overrides):
        raise errors.UserError("Give either MAPS and GAZE, or a folder of maps and --config.")
    inputs = flags.maps, flags.gaze, flags.video
    target = _target(flags, *inputs, contents=report.CONTENTS) if flags.outputs else None
    compile_cache.enable()
    if flags.config:
        _refuse_unused(flags, "with --config", "video", *_given(ReadOptions, flags))
        asked = {key: getattr(flags, key) for key in ("split", "convention")}
        overrides = flags.overrides | {
            f"evaluation.{k}": value for k, value in asked.items() if value
        }
        loaded = config.load_config(flags.config, overrides)
        scores, about = others.score_folder(flags.maps, loaded, overrides)
    else:
        _refuse_unused(flags, "on one video", "split")
        options = _read_options(flags)
        loose = Loose.of_files(flags.video, flags.gaze, options)
        scores, about = others.score_one(
            flags.maps, loose, options.fps, flags.convention or "sphere"
        )
    summary = report.summarise(scores, about)
    if target:
        report.write_report(target, scores, summary)
    print(json.dumps(summary, indent=1) if flags.json else report.as_text(summary))


def _export(flags: argparse.Namespace) -> None:
    from avsal_jax import checkpoints

    path = _only_output(flags)
    checkpoints.export(flags.checkpoint, path, flags.overwrite, flags.front_prior)
    print(path)


def _output(text: str) -> str:
    if text.strip() in ("", "-"):
        raise argparse.ArgumentTypeError(
            f"{text!r} names no file or folder, and nothing is written to standard output"
        )
    return text


def _share(text: str) -> float:
    """True and False are 1 and 0, as in Python."""
    with contextlib.suppress(ValueError):
        if 0 <= (share := float({"true": "1", "false": "0"}.get(text.lower(), text))) <= 1:
            return share
    raise argparse.ArgumentTypeError(f"{text!r} is no share from 0 to 1")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("avsal", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        run: Any, summary: str, reads: bool = True, span: bool = False, **output: Any
    ) -> Any:
        new = commands.add_parser(
            run.__name__[1:], help=summary, description=summary, allow_abbrev=False
        )
        new.set_defaults(run=run)
        new.add_argument(
            "-o", "--output", dest="outputs", action="append", type=_output, metavar="OUT", **output
        )
        new.add_argument("--overwrite", action="store_true", help="replace an existing output")
        if span:
            new.add_argument("--start", type=float, default=0.0, help="in seconds")
            new.add_argument("--end", type=float, default=math.inf, help="in seconds")
        group = new.add_argument_group("what the file does not say itself")
        for key, words in choices_of(ReadOptions).items() if reads else ():
            metavar = "{" + ",".join(words) + "}" if words else None
            group.add_argument(_flag(key), metavar=metavar, help=HELP[key])
        return new.add_argument

    forms = ".npz (maps), .mp4 or .png (overlay), .csv (peaks), or a folder; may be repeated"
    add = command(_predict, "predict where people look", span=True, required=True, help=forms)
    add("inputs", nargs="+", type=Path, metavar="VIDEO_OR_IMAGE")
    add(
        "--format",
        choices=("npz", "mp4", "csv", "png", "images"),
        help="of each output in a folder",
    )
    add("--checkpoint", help="a work folder or a checkpoint; by default, the shipped model")
    add("--encoder", help="a folder with the pretrained encoder, instead of a download")
    add("--stride", type=int, help="frames from one window to the next; by default windows abut")
    add("--height", type=int, help="of overlays and images, which are twice as wide")
    add(
        "--front-prior",
        type=_share,
        metavar="SHARE",
        help="the share of viewers, 0 to 1, who favour the front; by default the checkpoint's own",
    )
    add("--no-front-prior", dest="front_prior", action="store_const", const=0, help="a share of 0")

    add = command(_features, "write what a model sees", span=True, required=True, help="an .npz")
    add("video", type=Path)

    add = command(
        _inspect, "say how a file is understood", help="an .mp4 with gaze and sound drawn"
    )
    add("video", type=Path)
    add("--json", action="store_true")
    add("--gaze", type=Path, help="a gaze table; with --dataset, the raw folder")
    add("--dataset", help="read the video and its gaze as this dataset's builder does")
    add("--height", type=int, help="of the drawn video")

    add = command(
        _score, "score any model's maps against gaze", help="a folder for tables and a report"
    )
    add(
        "maps",
        type=Path,
        help="an .npz, a folder of images or a video; with --config, a folder of these",
    )
    add("gaze", type=Path, nargs="?", help="one video's gaze table")
    add("--video", type=Path, help="that video, for its frame times and for more baselines")
    add("--config", help="whose dataset to score on; takes --config.KEY=VALUE")
    add("--split")
    add("--convention", choices=("sphere", "published", "symmetric"))
    add("--json", action="store_true")

    add = command(
        _export, "copy a checkpoint without its optimiser state", reads=False, required=True
    )
    add("checkpoint", help="a work folder or a checkpoint")
    add("--front-prior", type=_share, metavar="SHARE", help="the copy's default for avsal predict")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    with errors.command_line():
        overrides: dict[str, str] = {}
        if words[:1] == ["score"]:
            from avsal_jax import config

            overrides, words = config.split_overrides(words)
        flags = _parser().parse_args(words, argparse.Namespace(overrides=overrides))
        flags.run(flags)
