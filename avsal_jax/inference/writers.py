"""Writing a stream of maps in the form that an output's name asks for."""

import dataclasses
import math
import pkgutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from avsal_jax import outputs
from avsal_jax.inference.formats import format_of
from avsal_jax.inference.peaks import find_peaks
from avsal_jax.inputs import TimedMap
from avsal_jax.media import overlay
from avsal_jax.media.source import Source
from avsal_jax.sphere.grid import Grid, points_at
from avsal_jax.sphere.resampling import resize_maps


@dataclasses.dataclass(frozen=True)
class View:
    """The part of a source that maps stand for, and the height to draw them at."""

    source: Source
    start: float = 0.0
    end: float = math.inf
    height: int | None = None


def _covered(view: View) -> dict[str, float]:
    """For a part of the sphere, its share, by which `avsal score` knows such maps."""
    coverage, grid = view.source.geometry.coverage, Grid(128, 256)
    if coverage.is_whole:
        return {}
    from avsal_jax.media.stored_maps import COVERED  # It needs pandas, which loads slowly.

    return {COVERED: round(float(grid.mean(coverage.mask(grid).astype(float))), 4)}


def _peak_rows(maps: Iterable[TimedMap]) -> Iterator[tuple[float, ...]]:
    for time, saliency in maps:
        for rank, (azimuth, elevation, share) in enumerate(find_peaks(saliency), start=1):
            u, v = points_at(np.array([azimuth, elevation])).round(4).tolist()
            yield (
                round(time, 4),
                rank,
                round(azimuth, 1),
                round(elevation, 1),
                u,
                v,
                round(share, 4),
            )


def write_images(folder: outputs.Target, maps: Iterable[TimedMap], view: View) -> None:
    """8-bit grey with peak 255, which every tool opens. The index restores times and scale."""
    from avsal_jax.media.stored_maps import IMAGE_INDEX  # It needs pandas, which loads slowly.

    height, covered = view.height, _covered(view)
    with outputs.whole(folder) as scratch:
        scratch.mkdir()
        rows = []
        for number, (time, saliency) in enumerate(maps):
            sized = resize_maps(saliency, Grid(height, 2 * height)) if height else saliency
            name, peak = f"{number:06}.png", float(sized.max())
            Image.fromarray((sized * (255 / peak)).round().astype(np.uint8)).save(scratch / name)
            rows.append((name, round(time, 6), round(peak, 4), *covered.values()))
        outputs.write_csv(scratch / IMAGE_INDEX, ("file", "time", "peak", *covered), rows)


def write_arrays(target: outputs.Target, maps: Iterable[TimedMap], view: View) -> None:
    covered = _covered(view)
    outputs.write_npz(target, ({"saliency": one, "times": time, **covered} for time, one in maps))


def write_peaks(target: outputs.Target, maps: Iterable[TimedMap], view: View) -> None:
    header = ("time", "rank", "azimuth", "elevation", "u", "v", "share")
    outputs.write_csv(target, header, _peak_rows(maps))


def _layers(maps: Iterable[TimedMap], view: View) -> Iterator[tuple[float, overlay.Layer]]:
    return ((time, overlay.heat_layer(one, view.source.geometry.coverage)) for time, one in maps)


def write_video(target: outputs.Target, maps: Iterable[TimedMap], view: View) -> None:
    overlay.write_overlay(
        target, view.source, _layers(maps, view), view.height, view.start, view.end
    )


def write_picture(target: outputs.Target, maps: Iterable[TimedMap], view: View) -> None:
    layers = _layers(maps, view)
    overlay.write_still_overlay(target, view.source, layers, view.height, view.start, view.end)


def write_maps(target: outputs.Target, maps: Iterable[TimedMap], view: View) -> None:
    """In the format that the target's name asks for."""
    chosen = format_of(target.path.name)
    assert chosen
    pkgutil.resolve_name(chosen.writer)(target, maps, view)


def write_each(
    targets: Sequence[outputs.Target], maps: Iterable[TimedMap], view: View
) -> Iterator[Path]:
    """Yields each path once it is written. For several, the maps wait in a temporary file."""
    if len(targets) == 1:
        write_maps(targets[0], maps, view)
        yield targets[0].path
        return
    with tempfile.TemporaryFile() as spool:
        times = []
        for time, saliency in maps:
            times.append(time)
            np.save(spool, saliency)
        for target in targets:
            spool.seek(0)
            write_maps(target, ((time, np.load(spool)) for time in times), view)
            yield target.path
