"""The flags of each command."""

import argparse
import contextlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from avsal_jax.cli import commands
from avsal_jax.inference.formats import FORMATS, file_formats
from avsal_jax.media.options import HELP, ReadOptions
from avsal_jax.validation import choices_of

type _Add = Callable[..., Any]  # A command's `add_argument`.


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


def _command(group: Any, run: Callable, summary: str, reads: bool = True, **output: Any) -> _Add:
    new = group.add_parser(run.__name__, help=summary, description=summary, allow_abbrev=False)
    new.set_defaults(run=run)
    new.add_argument(
        "-o", "--output", dest="outputs", action="append", type=_output, metavar="OUT", **output
    )
    new.add_argument("--overwrite", action="store_true", help="replace an existing output")
    if reads:
        reading = new.add_argument_group("what the file does not say itself")
        for key, words in choices_of(ReadOptions).items():
            metavar = "{" + ",".join(words) + "}" if words else None
            reading.add_argument(commands.flag_for(key), metavar=metavar, help=HELP[key])
    return new.add_argument


def _add_span(add: _Add) -> None:
    add("--start", type=float, default=0.0, help="in seconds")
    add("--end", type=float, default=math.inf, help="in seconds")


def _predict(group: Any) -> None:
    forms = f"{file_formats()}, or a folder; may be repeated"
    add = _command(group, commands.predict, "predict where people look", required=True, help=forms)
    add("inputs", nargs="+", type=Path, metavar="VIDEO_OR_IMAGE")
    _add_span(add)
    add("--format", choices=list(FORMATS), help="of each output in a folder")
    add("--checkpoint", help="a work folder or a checkpoint; by default, the shipped model")
    add("--encoder", help="a folder with the pretrained encoder, instead of a download")
    add("--stride", type=int, help="frames from one window to the next; by default windows abut")
    add("--height", type=int, help="of overlays and images")
    front = "the share of viewers, 0 to 1, who favour the front; by default the checkpoint's own"
    add("--front-prior", type=_share, metavar="SHARE", help=front)
    add("--no-front-prior", dest="front_prior", action="store_const", const=0, help="a share of 0")


def _features(group: Any) -> None:
    add = _command(
        group, commands.features, "write what a model sees", required=True, help="an .npz"
    )
    add("video", type=Path)
    _add_span(add)


def _inspect(group: Any) -> None:
    drawn = "an .mp4 with gaze and sound drawn"
    add = _command(group, commands.inspect, "say how a file is understood", help=drawn)
    add("video", type=Path)
    add("--json", action="store_true")
    add("--gaze", type=Path, help="a gaze table; with --dataset, the raw folder")
    add("--dataset", help="read the video and its gaze as this dataset's builder does")
    add("--height", type=int, help="of the drawn video")


def _score(group: Any) -> None:
    folder = "a folder for tables and a report"
    add = _command(group, commands.score, "score any model's maps against the truth", help=folder)
    add("maps", type=Path, help="an .npz, images or a video; with --config, a folder of these")
    add("truth", type=Path, nargs="?", help="one video's or still's gaze table, or its true maps")
    add("--video", type=Path, help="that video or still, for its times and for more baselines")
    add("--config", help="whose dataset to score on; takes --config.KEY=VALUE")
    add("--split")
    add("--convention", choices=("sphere", "published", "symmetric"))
    add("--json", action="store_true")


def _export(group: Any) -> None:
    summary = "copy a checkpoint without its optimiser state"
    add = _command(group, commands.export, summary, reads=False, required=True)
    add("checkpoint", help="a work folder or a checkpoint")
    add("--front-prior", type=_share, metavar="SHARE", help="the copy's default for avsal predict")


def parser() -> argparse.ArgumentParser:
    about = "Predict where people look in 360° video, from its picture and its spatial sound."
    whole = argparse.ArgumentParser("avsal", description=about)
    group = whole.add_subparsers(required=True, metavar="COMMAND")
    for add_command in (_predict, _features, _inspect, _score, _export):
        add_command(group)
    return whole
