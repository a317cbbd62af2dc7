"""Finding scene cuts in a stream of pictures."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, UInt8

SURROUNDINGS = 0.5  # seconds before and after a frame that tell whether it starts a shot
_SHORTEST_SHOT = 0.2  # seconds
_NOTICEABLE = 24  # of 255, in some colour channel
_LEAST_CHANGE = 0.35  # The share of the picture that a cut changes, beyond what motion does.
_REPEAT = 0.02  # A frame that changes less than this repeats the one before.

type Picture = UInt8[np.ndarray, "H W 3"]


class _Seen(NamedTuple):
    time: float
    picture: Picture
    band: np.ndarray
    change: float


def _witnesses(covered: Bool[np.ndarray, "H W"]) -> np.ndarray:
    """Pixels of the middle rows, which hold most of the sphere and nearly all that is filmed."""
    height, chosen = len(covered), np.zeros_like(covered)
    step = max(height // 64, 1)
    chosen[height // 4 : height - height // 4 : step, ::step] = True
    return np.flatnonzero(chosen & covered if (chosen & covered).any() else covered)


def _change(first: np.ndarray, second: np.ndarray) -> float:
    moved = np.abs(first - second) > _NOTICEABLE
    return float((moved[..., 0] | moved[..., 1] | moved[..., 2]).mean())


def _usual_change(frames: Sequence[_Seen]) -> float:
    """Leaves repeated frames out, since they would make a steady pan look sudden."""
    changes = [frame.change for frame in frames if frame.change > _REPEAT]
    return float(np.median(changes)) if len(changes) > 2 else 0.0  # Two are a flash.


def _is_flash(before: Sequence[_Seen], after: Sequence[_Seen]) -> bool:
    """Whether the brightness leaps and falls back, which shows even while the camera moves."""
    gains = [frame.band.mean() - before[-1].band.mean() for frame in after]
    return gains[0] > _NOTICEABLE / 2 and min(gains) < gains[0] / 3


def _starts_shot(before: Sequence[_Seen], after: Sequence[_Seen]) -> bool:
    """Whether `after[0]` changes much of the picture, at once and for good."""
    first = after[0]
    if first.change < _LEAST_CHANGE:
        return False
    if min(first.time - before[0].time, after[-1].time - before[-1].time) < _SHORTEST_SHOT:
        return False
    # Frames that repeat for long leave few steps, but a pan has them on both sides.
    steps = (max((frame.change for frame in side), default=0) for side in (before, after[1:]))
    least = _LEAST_CHANGE + max(_usual_change(before), min(steps))
    if first.change < max(least, 1.3 * _usual_change(after[1:])):
        return False
    if _is_flash(before, after) or _is_flash(after[::-1], before[::-1]):
        return False
    # A lamp or a passer-by changes the picture, but it comes back.
    pairs = itertools.product(reversed(before), after)
    return all(_change(old.band, new.band) > 0.75 * least for old, new in pairs)


def with_cuts(
    pictures: Iterable[tuple[float, Picture]], covered: Bool[np.ndarray, "H W"]
) -> Iterator[tuple[float, bool, Picture]]:
    """(time, whether a shot starts here, picture). It reads `SURROUNDINGS` ahead."""
    before: collections.deque[_Seen] = collections.deque()
    after: collections.deque[_Seen] = collections.deque()

    def decide() -> tuple[float, bool, Picture]:
        while len(before) > 3 and before[0].time < after[0].time - SURROUNDINGS - 1e-3:
            before.popleft()
        is_cut = after[0].change > _LEAST_CHANGE and _starts_shot(list(before), list(after))
        before.append(after.popleft())
        return before[-1].time, is_cut, before[-1].picture

    previous, witnesses = None, _witnesses(covered)
    for time, picture in pictures:
        while len(after) > 2 and time > after[0].time + SURROUNDINGS + 1e-3:
            yield decide()
        band = picture.reshape(-1, 3).take(witnesses, axis=0).astype(np.int16)
        after.append(_Seen(time, picture, band, 0 if previous is None else _change(previous, band)))
        previous = band
    while after:
        yield decide()
