"""`avsal predict`: several inputs, each to an output of its own."""

import collections
import dataclasses
import functools
import logging
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from avsal_jax import outputs
from avsal_jax.errors import UserError, explain
from avsal_jax.inference import writers
from avsal_jax.inference.predictor import load
from avsal_jax.inputs import TimedMap
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.overlay import overlay_height
from avsal_jax.media.source import probe

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Request:
    """The flags of `avsal predict`."""

    inputs: Sequence[Path]
    output: str
    format: str | None = None
    checkpoint: str | None = None
    encoder: str | None = None
    start: float = 0.0
    end: float = math.inf
    stride: int | None = None
    height: int | None = None
    front_prior: bool = True
    overwrite: bool = False


def _targets(request: Request) -> list[Path]:
    """One file if the output is named like one, and else a name for each input in that folder."""
    output = Path(request.output)
    is_folder = output.is_dir() or request.output.endswith(("/", os.sep)) or not output.suffix
    if not is_folder:
        if output.suffix.lower() not in writers.SUFFIXES:
            raise UserError(
                f"{output}: -o takes {', '.join(writers.SUFFIXES)}, or a folder ending in /."
            )
        if len(request.inputs) > 1 or request.format:
            raise UserError(
                f"{output} is one file. For several inputs or --format, make -o a folder."
            )
        return [output]
    suffix = "_maps" if request.format == "images" else f".{request.format or 'npz'}"
    names = [
        (path.resolve().name if path.is_dir() else path.stem) + suffix for path in request.inputs
    ]
    name, count = collections.Counter(name.casefold() for name in names).most_common(1)[0]
    if count > 1:
        raise UserError(f"{count} inputs would be written to {output / name}. Run them apart.")
    return [output / name for name in names]


def _with_progress(maps: Iterator[TimedMap], view: writers.View) -> Iterator[TimedMap]:
    length = min(view.source.pictures.duration or 0, view.end) - view.start
    layout = "{l_bar}{bar}| {n:.0f}/{total:.0f} s [{elapsed}<{remaining}]"
    total, name = max(length, 1e-3), view.source.path.name
    with tqdm(total=total, desc=name, bar_format=layout, disable=None, leave=False) as bar:
        for time, saliency in maps:
            bar.update(min(time - view.start, total) - bar.n)
            yield time, saliency


def predict_files(request: Request, options: ReadOptions) -> Iterator[Path]:
    """Yields each output once it is whole. A bad input is reported, and raises at the end."""
    if options.audio and len(request.inputs) > 1:
        raise UserError("--audio belongs to one video. Run the inputs apart.")
    sources = [*request.inputs, *filter(None, [options.audio])]
    predictor = functools.cache(lambda: load(request.checkpoint, encoder=request.encoder))
    failed = []
    for path, target in zip(request.inputs, _targets(request), strict=True):
        loading = False
        try:
            outputs.check_target(target, sources, request.overwrite, writers.IMAGE_CONTENTS)
            view = writers.View(probe(path, options), request.start, request.end, request.height)
            overlay_height(view.source, request.height)
            loading = True
            stream = predictor().stream_file
            loading = False
            how = {"stride": request.stride, "front_prior": request.front_prior}
            maps = stream(view.source, request.start, request.end, **how)
            writers.write_maps(target, _with_progress(maps, view), view)
        except (UserError, OSError) as error:
            if loading or len(request.inputs) == 1:
                raise
            log.error("%s", explain(error))
            failed.append(os.fspath(path))
        else:
            yield target
    if failed:
        raise UserError(
            f"{len(failed)} of {len(request.inputs)} inputs failed: {', '.join(failed)}"
        )
