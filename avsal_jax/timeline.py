"""Cutting a stream of frames into windows, and finding a stream's item for a time."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

from avsal_jax.inputs import Needs


class Timed(Protocol):
    """A frame, or a stand-in for one that has not been read yet."""

    @property
    def time(self) -> float: ...
    @property
    def cut(self) -> bool: ...


class Window[F: Timed](NamedTuple):
    """Context and window frames, filled up by repeating the ends, and the times of their maps.

    `times` is shorter than the model's output where that covers repeated frames.
    """

    frames: list[F]
    times: list[float]


def _thinned[F: Timed](frames: Iterable[F], needs: Needs) -> Iterator[F]:
    frames = itertools.islice(frames, 0, None, needs.frame_stride)
    if not needs.frame_rate:
        return frames
    # The millisecond forgives timestamps that a container has rounded.
    ticks = itertools.groupby(frames, lambda frame: (frame.time + 1e-3) * needs.frame_rate // 1)
    return (next(within_tick) for _, within_tick in ticks)


def _shots[F: Timed](frames: Iterable[F]) -> Iterator[Iterable[F]]:
    cuts = 0

    def shot_of(frame: F) -> int:
        nonlocal cuts
        cuts += frame.cut
        return cuts

    return (shot for _, shot in itertools.groupby(frames, shot_of))


def _slide[F: Timed](frames: Iterable[F], needs: Needs, hop: int) -> Iterator[Window[F]]:
    recent: collections.deque[F] = collections.deque(maxlen=needs.context + needs.window)

    def window_of_last(count: int) -> Window[F]:
        seen = list(recent)[-(needs.context + count) :]
        own = [frame.time for frame in seen[-count:]]
        before, after = needs.context + count - len(seen), needs.window - count
        times = own if needs.map_per_frame else [(own[0] + own[-1]) / 2]
        return Window([seen[0]] * before + seen + [seen[-1]] * after, times)

    start = seen_count = covered = 0
    for seen_count, frame in enumerate(frames, start=1):
        recent.append(frame)
        if seen_count == start + needs.window:
            yield window_of_last(needs.window)
            start, covered = start + hop, seen_count
    if seen_count > max(start, covered):
        yield window_of_last(seen_count - start)


def cut_windows[F: Timed](
    frames: Iterable[F], needs: Needs, stride: int | None = None
) -> Iterator[Window[F]]:
    """Cuts a stream of frames into windows, for training, evaluation and prediction alike.

    Windows abut, or start every `stride` of the frames that the model takes.
    """
    for shot in _shots(frames) if needs.within_shots else [frames]:
        yield from _slide(_thinned(shot, needs), needs, stride or needs.window)


def nearest_in_time[T](timed: Iterable[tuple[float, T]]) -> Callable[[float], T]:
    """A look-up for rising times in a stream of (time, item). A tie goes to the earlier item."""
    upcoming = iter(timed)
    current, following = next(upcoming), next(upcoming, None)

    def at(time: float) -> T:
        nonlocal current, following
        while following and following[0] - time < time - current[0] - 1e-6:
            current, following = following, next(upcoming, None)
        return current[1]

    return at
