"""`avsal predict`: several inputs, each to outputs of its own."""

import collections
import dataclasses
import functools
import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from avsal_jax import outputs
from avsal_jax.errors import UserError, explain
from avsal_jax.inference import writers
from avsal_jax.inference.formats import FORMATS, file_formats, format_of
from avsal_jax.inference.predictor import Predictor, load
from avsal_jax.inputs import TimedMap
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.overlay import overlay_size
from avsal_jax.media.source import probe

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Request:
    """The flags of `avsal predict`."""

    inputs: Sequence[Path]
    outputs: Sequence[str]
    format: str | None = None
    checkpoint: str | None = None
    encoder: str | None = None
    start: float = 0.0
    end: float = math.inf
    stride: int | None = None
    height: int | None = None
    front_prior: float | None = None
    overwrite: bool = False


def _is_folder(output: str) -> bool:
    path = Path(output)
    return outputs.resolved(path).is_dir() or output.endswith(("/", os.sep)) or not path.suffix


def _path_for(source: Path, output: str, request: Request) -> Path:
    """`output` if it is named like a file, and else the name for `source` in that folder."""
    if _is_folder(output):
        name = source.resolve().name if source.is_dir() else source.stem
        return Path(output, name + FORMATS[request.format or "npz"].suffixes[0])
    if not format_of(Path(output).suffix):
        raise UserError(f"{output}: -o takes {file_formats()}, or a folder ending in /.")
    if len(request.inputs) > 1:
        raise UserError(f"{output} is one file. For several inputs, make -o a folder.")
    return Path(output)


def _targets(request: Request, options: ReadOptions) -> list[list[outputs.Target]]:
    """Each input's outputs."""
    if request.format and not any(map(_is_folder, request.outputs)):
        raise UserError(f"{request.outputs[0]} is one file. For --format, make -o a folder.")
    paths = [[_path_for(one, out, request) for out in request.outputs] for one in request.inputs]
    # Other file systems than this one may ignore letter case.
    places = collections.defaultdict(list)
    for path in (path for own in paths for path in own):
        places[str(outputs.resolved(path)).casefold()].append(path)
    if len(clash := max(places.values(), key=len)) > 1:
        what = "inputs" if len(request.outputs) == 1 else "outputs"
        raise UserError(f"{len(clash)} {what} would be written to {clash[0]}. Run them apart.")
    protected = outputs.Protected(*request.inputs, options.audio)

    def target_at(path: Path) -> outputs.Target:
        chosen = format_of(path.name)
        return outputs.Target(
            path, request.overwrite, protected, chosen.contents if chosen else None
        )

    return [list(map(target_at, own)) for own in paths]


def _with_progress(maps: Iterator[TimedMap], view: writers.View) -> Iterator[TimedMap]:
    length = min(view.source.pictures.duration or 0, view.end) - view.start
    layout = "{l_bar}{bar}| {n:.0f}/{total:.0f} s [{elapsed}<{remaining}]"
    total, name = max(length, 1e-3), view.source.path.name
    with tqdm(total=total, desc=name, bar_format=layout, disable=None, leave=False) as bar:
        for time, saliency in maps:
            bar.update(min(time - view.start, total) - bar.n)
            yield time, saliency


class _NoModel(UserError):
    """A mistake that every input would meet."""


def _predictor(request: Request) -> Predictor:
    try:
        return load(request.checkpoint, encoder=request.encoder)
    except (UserError, OSError) as error:
        raise _NoModel(explain(error)) from None


def _predict_file(
    path: Path,
    targets: Sequence[outputs.Target],
    predictor: Callable[[], Predictor],
    request: Request,
    options: ReadOptions,
) -> Iterator[Path]:
    for target in targets:  # Before the work, and not only after it.
        target.check()
    view = writers.View(probe(path, options), request.start, request.end, request.height)
    overlay_size(view.source, request.height)
    maps = predictor().stream_file(
        view.source, view.start, view.end, stride=request.stride, front_prior=request.front_prior
    )
    yield from writers.write_each(targets, _with_progress(maps, view), view)


def predict_files(request: Request, options: ReadOptions) -> Iterator[Path]:
    """Yields each output once it is whole. A bad input is reported, and raises at the end."""
    if options.audio and len(request.inputs) > 1:
        raise UserError("--audio belongs to one video. Run the inputs apart.")
    predictor = functools.cache(lambda: _predictor(request))
    failed = []
    for path, targets in zip(request.inputs, _targets(request, options), strict=True):
        try:
            yield from _predict_file(path, targets, predictor, request, options)
        except (UserError, OSError) as error:
            if isinstance(error, _NoModel) or len(request.inputs) == 1:
                raise
            log.error("%s", explain(error))
            failed.append(os.fspath(path))
    if failed:
        raise UserError(
            f"{len(failed)} of {len(request.inputs)} inputs failed: {', '.join(failed)}"
        )
