"""What a model sees: frames with their sound, cut into windows."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float32, UInt8

# Edges between the frequency bands of the sound moments, in Hz. The first band starts at 0 and
# the last is open, so the bands sum to the full-band moments.
BAND_EDGES = (250.0, 500.0, 1000.0, 2000.0, 4000.0)
BANDS = len(BAND_EDGES) + 1
MEL_BANDS = 64
MEL_STEPS = 64
MEL_FLOOR = 0.01  # The log-mel is ln(x + MEL_FLOOR).

type TimedMap = tuple[float, Float32[np.ndarray, "H W"]]


class Frame(NamedTuple):
    """One video frame and the sound that leads up to it.

    Attributes:
        time: Seconds from the first frame of the video.
        cut: Whether a new shot starts here. False for the first frame.
        picture: Equirectangular RGB.
        moments: For each band, the mean of s sᵀ over the 1/6 s before `time`, where s is the
            AmbiX signal (W, Y, Z, X). Sound without direction fills only the W-W entry.
        mel: The log-mel of W in the 10 ms steps that end at `time`.
    """

    time: float
    cut: bool
    picture: UInt8[np.ndarray, "H W 3"]
    moments: Float32[np.ndarray, "bands 4 4"]
    mel: Float32[np.ndarray, "steps mels"]


class Inputs(NamedTuple):
    """A batch of windows. T counts the context frames, which come first.

    Attributes:
        front: The azimuth in degrees to which augmentation has turned the video's front.
        mirrored: Whether augmentation swapped left and right before that turn.
        front_prior: Whether the position prior may favour the front.
    """

    frames: UInt8[np.ndarray, "*B T H W 3"]
    moments: Float32[np.ndarray, "*B T bands 4 4"]
    mel: Float32[np.ndarray, "*B T steps mels"]
    front: Float32[np.ndarray, "*B"]
    mirrored: Bool[np.ndarray, "*B"]
    front_prior: Bool[np.ndarray, "*B"]


class Example(NamedTuple):
    """Inputs, and the gaze on the window's own frames. NaN marks what is missing."""

    inputs: Inputs
    gaze: Float32[np.ndarray, "*B T viewers 2"]


def window_inputs(frames: Sequence[Frame]) -> Inputs:
    """One window, without a batch axis."""
    return Inputs(
        frames=np.stack([frame.picture for frame in frames]),
        moments=np.stack([frame.moments for frame in frames]),
        mel=np.stack([frame.mel for frame in frames]),
        front=np.array(0, np.float32),
        mirrored=np.array(False),
        front_prior=np.array(True),
    )


def stack_inputs(windows: Sequence[Inputs]) -> Inputs:
    return Inputs(*(np.stack(field) for field in zip(*windows, strict=True)))


@dataclasses.dataclass(frozen=True)
class Needs:
    """What a model asks of a video.

    Attributes:
        height: Of the frames, which are twice as wide.
        window: The number of frames that one run of the model answers for.
        frame_stride: Takes every n-th frame.
        frame_rate: If not 0, takes at most this many frames a second, whatever the video's rate.
        context: The number of frames before the window that the model also sees.
        map_per_frame: Whether it gives one map for each frame, or one for the window.
        within_shots: Whether windows and their context stop at scene cuts.
        sound: Which of "aem" (direction) and "spectrogram" (kind) it listens to.
    """

    height: int
    window: int
    frame_stride: int = 1
    frame_rate: float = 0.0
    context: int = 0
    map_per_frame: bool = False
    within_shots: bool = False
    sound: tuple[str, ...] = ()

    def blank(self) -> Inputs:
        """A batch of one black and silent window."""
        frame = Frame(
            time=0.0,
            cut=False,
            picture=np.zeros((self.height, 2 * self.height, 3), np.uint8),
            moments=np.zeros((BANDS, 4, 4), np.float32),
            mel=np.full((MEL_STEPS, MEL_BANDS), np.log(MEL_FLOOR), np.float32),
        )
        return stack_inputs([window_inputs([frame] * (self.context + self.window))])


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
