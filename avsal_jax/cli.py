"""Predict where people look in 360° video, from its picture and its spatial sound."""

# Each command imports what it needs when it runs, so that --help answers at once.

import argparse
import dataclasses
import json
import logging
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from avsal_jax import errors
from avsal_jax.media.options import CHOICES, ReadOptions

log = logging.getLogger(__name__)


def _fields[T](kind: type[T], flags: argparse.Namespace) -> T:
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: getattr(flags, name) for name in names})


def _check_output(flags: argparse.Namespace, suffix: str, *inputs: Path | None) -> None:
    from avsal_jax import outputs

    if flags.output.suffix.lower() != suffix:
        raise errors.UserError(f"{flags.output}: this command writes a {suffix} file. Change -o.")
    outputs.check_target(flags.output, filter(None, [*inputs, flags.audio]), flags.overwrite)


def _predict(flags: argparse.Namespace) -> None:
    from avsal_jax.inference import batch

    for written in batch.predict_files(_fields(batch.Request, flags), _fields(ReadOptions, flags)):
        print(written, flush=True)


def _features(flags: argparse.Namespace) -> None:
    from avsal_jax.media import frames, source

    _check_output(flags, ".npz", flags.video)
    probed = source.probe(flags.video, _fields(ReadOptions, flags))
    if probed.sound_note:
        log.warning("%s", probed.sound_note)
    frames.write_features(frames.read_frames(probed, 128, flags.start, flags.end), flags.output)
    print(flags.output)


def _inspect(flags: argparse.Namespace) -> None:
    from avsal_jax.media import inspection, source

    options, gaze = _fields(ReadOptions, flags), None
    if flags.output:
        _check_output(flags, ".mp4", flags.video, flags.gaze)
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
    if flags.output:
        from avsal_jax.media import marks

        marks.write_marked(flags.output, probed, gaze, flags.height)
        log.info("Wrote %s: green dots are gaze, the blue ring is the sound.", flags.output)


def _score(flags: argparse.Namespace) -> None:
    from avsal_jax import config, outputs
    from avsal_jax.datasets.loose import Loose
    from avsal_jax.evaluation import others, report
    from avsal_jax.inference import compile_cache

    if bool(flags.gaze) == bool(flags.config):
        raise errors.UserError("Give either MAPS and GAZE, or a folder of maps and --config.")
    if flags.output:
        inputs = filter(None, [flags.maps, flags.gaze, flags.video])
        outputs.check_target(flags.output, inputs, flags.overwrite, contents=report.CONTENTS)
    compile_cache.enable()
    asked = {
        f"evaluation.{key}": value
        for key in ("split", "convention")
        if (value := getattr(flags, key))
    }
    if flags.config:
        loaded = config.load_config(flags.config, flags.overrides | asked)
        scores, about = others.score_folder(flags.maps, loaded)
    else:
        loose = Loose.of_files(flags.video, flags.gaze, _fields(ReadOptions, flags))
        scores, about = others.score_one(flags.maps, loose, flags.fps, flags.convention or "sphere")
    summary = report.summarise(scores, about)
    if flags.output:
        report.write_report(flags.output, scores, summary)
    print(json.dumps(summary, indent=1) if flags.json else report.as_text(summary))


def _export(flags: argparse.Namespace) -> None:
    from avsal_jax import checkpoints

    checkpoints.export(flags.checkpoint, flags.output, flags.overwrite)
    print(flags.output)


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
        output.setdefault("type", Path)
        new.add_argument("-o", "--output", metavar="OUT", **output)
        new.add_argument("--overwrite", action="store_true", help="replace an existing output")
        if span:
            new.add_argument("--start", type=float, default=0.0, help="in seconds")
            new.add_argument("--end", type=float, default=math.inf, help="in seconds")
        group = new.add_argument_group("what the file does not say itself")
        for field in dataclasses.fields(ReadOptions) if reads else ():
            how: dict[str, Any] = dict(field.metadata)
            if field.name in CHOICES:
                how.update(type=str.lower, choices=CHOICES[field.name])
            group.add_argument("--" + field.name.replace("_", "-"), **how)
        return new.add_argument

    forms = ".npz (maps), .mp4 or .png (overlay), .csv (peaks), or a folder"
    add = command(
        _predict, "predict where people look", span=True, required=True, type=str, help=forms
    )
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
        "--no-front-prior", dest="front_prior", action="store_false", help="do not favour the front"
    )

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
    add("--convention", choices=("sphere", "published"))
    add("--json", action="store_true")

    add = command(
        _export, "copy a checkpoint without its optimiser state", reads=False, required=True
    )
    add("checkpoint", help="a work folder or a checkpoint")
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
