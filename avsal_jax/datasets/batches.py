"""Training batches: windows of built datasets, shuffled, mixed and augmented."""

import dataclasses
from collections.abc import Iterator, Sequence

import grain
import numpy as np

from avsal_jax import sphere
from avsal_jax.datasets.store import Video
from avsal_jax.datasets.windows import windows_of
from avsal_jax.errors import UserError
from avsal_jax.inputs import Example, Needs, stack_inputs, turn_inputs, turn_maps


def turn_points(points: np.ndarray, share: float, mirror: bool = False) -> np.ndarray:
    """Mirrors (u, v) if asked, then moves it to the right by `share` of a full turn."""
    u = 1 - points[..., 0] if mirror else points[..., 0]
    return np.stack([(u + share) % 1, points[..., 1]], axis=-1)


def augment(example: Example, needs: Needs, share: float, mirror: bool) -> Example:
    """Turns picture, sound, features, truth and the position prior's front together."""
    inputs = turn_inputs(example.inputs, needs, share, mirror)
    inputs = inputs._replace(front=np.array(-360 * share, np.float32), mirrored=np.array(mirror))
    maps = None if example.maps is None else turn_maps(example.maps, share, mirror)
    return Example(inputs, turn_points(example.gaze, share, mirror), maps)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """`yaw` is "none", "quarters" (an epoch holds each of four shifts) or "any" whole pixel."""

    yaw: str = "none"
    mirror: bool = False

    @property
    def copies(self) -> int:
        return 4 if self.yaw == "quarters" else 1


class TrainingWindows:
    """One dataset's windows that have truth, once for each copy that augmentation makes.

    Attributes:
        viewers: The most points that a frame's truth has here.
        has_maps: Whether any truth comes as a map.
    """

    def __init__(
        self,
        videos: Sequence[Video],
        needs: Needs,
        stride: int,
        augmentation: Augmentation,
        screen: int = 0,
    ) -> None:
        """`screen` is the number of the centre bias that this dataset's flat pictures share."""
        self._needs, self._augmentation, self._screen = needs, augmentation, screen
        self._windows = [
            (windows, number)
            for windows in windows_of(videos, needs, stride)
            for number, frames in enumerate(windows.frames)
            if windows.video.truth.known[frames[needs.context :]].any()
        ]
        if not self._windows:
            raise UserError("No training window has gaze. Check the gaze tables and the trimming.")
        # A still has hundreds of points, which are quicker to draw once than at every step.
        stills = (video for video in videos if len(video.times) == 1)
        self._drawn = {still: next(still.truth.densities(needs.grid)) for still in stills}
        others = [video.truth for video in videos if video not in self._drawn]
        self.viewers = max((truth.points.shape[1] for truth in others), default=1)
        self.has_maps = bool(self._drawn) or any(truth.maps is not None for truth in others)

    def __len__(self) -> int:
        return len(self._windows) * self._augmentation.copies

    def example(
        self, index: int, rng: np.random.Generator, viewers: int, has_maps: bool
    ) -> Example:
        """With room for `viewers` points a frame, and for maps if `has_maps`."""
        copy, place = divmod(index, len(self._windows))
        (windows, number), needs = self._windows[place], self._needs
        video, own = windows.video, windows.frames[number][needs.context :]
        gaze = np.full((len(own), viewers, 2), np.nan, np.float32)
        maps = np.zeros((len(own), *needs.grid.shape), np.float32)
        if video in self._drawn:
            maps[:] = self._drawn[video]
        elif video.truth.maps is not None:
            maps[:] = sphere.resize_maps(video.truth.maps[own].astype(np.float32), needs.grid)
        else:
            gaze[:, : video.truth.points.shape[1]] = video.truth.points[own]
        repeats = 1 + np.flatnonzero(own[1:] == own[:-1])  # They fill a window up, and count once.
        gaze[repeats], maps[repeats] = np.nan, 0

        inputs = windows[number][1].on_screen(self._screen if video.is_flat else 0)
        width = needs.grid.width
        columns = int(rng.integers(width)) if self._augmentation.yaw == "any" else copy * width // 4
        mirror = self._augmentation.mirror and bool(rng.integers(2))
        return augment(
            Example(inputs, gaze, maps if has_maps else None), needs, columns / width, mirror
        )


def batches(
    parts: Sequence[TrainingWindows],
    size: int,
    seed: int,
    weights: Sequence[float] | None = None,
    first_step: int = 0,
    share: slice = slice(None),
) -> Iterator[Example]:
    """Endless batches from `first_step` on; of each, only this process's `share` is read.

    Each part gives windows in proportion to its weight, whatever its size. A batch depends only on
    the seed and its step, so a resumed run needs no loader state.
    """
    orders = [
        grain.MapDataset.range(len(part)).shuffle(seed).repeat().map(lambda i, p=part: (p, i))
        for part in parts
    ]
    order = grain.MapDataset.mix(orders, weights) if len(parts) > 1 else orders[0]
    viewers, has_maps = max(p.viewers for p in parts), any(p.has_maps for p in parts)

    def example(place: int) -> Example:
        part, index = order[place]
        return part.example(index, np.random.default_rng([seed, place]), viewers, has_maps)

    def batch(step: int) -> Example:
        examples = map(example, range(step * size, (step + 1) * size)[share])
        inputs, gaze, maps = zip(*examples, strict=True)
        return Example(stack_inputs(inputs), np.stack(gaze), np.stack(maps) if has_maps else None)

    steps = grain.MapDataset.range(first_step, 2**40).map(batch)
    return iter(steps.to_iter_dataset(grain.ReadOptions(num_threads=2, prefetch_buffer_size=4)))
