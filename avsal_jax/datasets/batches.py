"""Training batches: windows cut from a built dataset, shuffled and augmented."""

import dataclasses
from collections.abc import Iterator, Sequence

import grain
import numpy as np

from avsal_jax.datasets.store import Video
from avsal_jax.errors import UserError
from avsal_jax.inputs import Example, Inputs, Needs, cut_windows, stack_inputs, window_inputs
from avsal_jax.sphere.sound import turn_matrix


def turn_points(points: np.ndarray, share: float, mirror: bool = False) -> np.ndarray:
    """Mirrors (u, v) if asked, then moves it to the right by `share` of a full turn."""
    u = 1 - points[..., 0] if mirror else points[..., 0]
    return np.stack([(u + share) % 1, points[..., 1]], axis=-1)


def turn_inputs(inputs: Inputs, columns: int, mirror: bool = False) -> Inputs:
    """Mirrors picture and sound if asked, then moves both to the right by whole pixels."""
    frames = inputs.frames
    if mirror:  # A colour at a time, NumPy's inner loop runs along a row and not over three bytes.
        frames = np.stack([frames[..., ::-1, colour] for colour in range(3)], axis=-1)
    turn = turn_matrix(-360 * columns / frames.shape[-2], mirror).astype(np.float32)
    return inputs._replace(
        frames=np.roll(frames, columns, axis=-2), moments=turn @ inputs.moments @ turn.T
    )


def augment(example: Example, columns: int, mirror: bool) -> Example:
    """Turns picture, sound, gaze and the position prior's front together."""
    share = columns / example.inputs.frames.shape[-2]
    inputs = turn_inputs(example.inputs, columns, mirror)
    inputs = inputs._replace(front=np.array(-360 * share, np.float32), mirrored=np.array(mirror))
    return Example(inputs, turn_points(example.gaze, share, mirror))


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """`yaw` is "none", "quarters" (an epoch holds each of four shifts) or "any" whole pixel."""

    yaw: str = "none"
    mirror: bool = False

    @property
    def copies(self) -> int:
        return 4 if self.yaw == "quarters" else 1


class TrainingWindows:
    """Every window that has gaze, once for each copy that augmentation makes."""

    def __init__(
        self, videos: Sequence[Video], needs: Needs, stride: int, augmentation: Augmentation
    ) -> None:
        self._needs, self._augmentation = needs, augmentation
        self._viewers = max(video.gaze.shape[1] for video in videos)
        self._windows = [
            (video, numbers)
            for video in videos
            for window in cut_windows(video.marks(), needs, stride)
            for numbers in [np.array([mark.number for mark in window.frames], np.int32)]
            if video.watched[numbers[needs.context :]].any()
        ]
        if not self._windows:
            raise UserError("No training window has gaze. Check the gaze tables and the trimming.")

    def __len__(self) -> int:
        return len(self._windows) * self._augmentation.copies

    def example(self, index: int, rng: np.random.Generator) -> Example:
        copy, place = divmod(index, len(self._windows))
        video, numbers = self._windows[place]
        own = numbers[self._needs.context :]
        gaze = np.full((len(own), self._viewers, 2), np.nan, np.float32)
        gaze[:, : video.gaze.shape[1]] = video.gaze[own]
        gaze[1:][own[1:] == own[:-1]] = np.nan  # Repeats that fill a window up count once.
        width = 2 * self._needs.height
        columns = int(rng.integers(width)) if self._augmentation.yaw == "any" else copy * width // 4
        mirror = self._augmentation.mirror and bool(rng.integers(2))
        return augment(Example(window_inputs(video.read(numbers.tolist())), gaze), columns, mirror)

    def batches(
        self, size: int, seed: int, first_step: int = 0, share: slice = slice(None)
    ) -> Iterator[Example]:
        """Endless batches from `first_step` on; of each, only this process's `share` is read.

        A batch depends only on the seed and its step, so a resumed run needs no loader state.
        """
        order = grain.MapDataset.range(len(self)).shuffle(seed).repeat()

        def batch(step: int) -> Example:
            places = range(step * size, (step + 1) * size)[share]
            examples = [self.example(order[p], np.random.default_rng([seed, p])) for p in places]
            inputs, gaze = zip(*examples, strict=True)
            return Example(stack_inputs(inputs), np.stack(gaze))

        steps = grain.MapDataset.range(first_step, 2**40).map(batch)
        return iter(steps.to_iter_dataset(grain.ReadOptions(num_threads=2, prefetch_buffer_size=4)))
