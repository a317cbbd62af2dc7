"""What a model sees: frames with their sound, cut into windows."""

import abc
import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Bool, Float32, Int32, UInt8

from avsal_jax.sphere.coverage import WHOLE, Coverage
from avsal_jax.sphere.grid import Grid
from avsal_jax.sphere.sound import turn_matrix

# Edges between the frequency bands of the sound moments, in Hz. The first band starts at 0 and
# the last is open, so the bands sum to the full-band moments.
BAND_EDGES = (250.0, 500.0, 1000.0, 2000.0, 4000.0)
BANDS = len(BAND_EDGES) + 1
MEL_BANDS = 64
MEL_STEPS = 64
MEL_FLOOR = 0.01  # The log-mel is ln(x + MEL_FLOOR).

type TimedMap = tuple[float, Float32[np.ndarray, "H W"]]


type TimedInputs = tuple[list[float], Inputs]  # A window, and the times of its maps.
type Feature = dict[str, Any]  # One extractor's arrays for one window, by name.


class Frame(NamedTuple):
    """One video frame and the sound that leads up to it.

    Attributes:
        time: Seconds from the first frame of the video.
        cut: Whether a new shot starts here. False for the first frame.
        picture: Equirectangular RGB, black outside `coverage`.
        moments: For each band, the mean of s sᵀ over the 1/6 s before `time`, where s is the
            AmbiX signal (W, Y, Z, X). Sound without direction fills only the W-W entry.
        mel: The log-mel of W in the 10 ms steps that end at `time`.
    """

    time: float
    cut: bool
    picture: UInt8[np.ndarray, "H W 3"]
    moments: Float32[np.ndarray, "bands 4 4"]
    mel: Float32[np.ndarray, "steps mels"]
    coverage: Coverage = WHOLE


def frame_arrays(height: int) -> dict[str, tuple[type, tuple[int, ...]]]:
    """The type and shape of each array of a `Frame`. Builds store and read whatever is listed."""
    return {
        "picture": (np.uint8, (height, 2 * height, 3)),
        "moments": (np.float32, (BANDS, 4, 4)),
        "mel": (np.float32, (MEL_STEPS, MEL_BANDS)),
    }


def blank_frame(height: int) -> Frame:
    """Black and silent."""
    arrays: dict[str, Any] = {
        name: np.zeros(shape, dtype) for name, (dtype, shape) in frame_arrays(height).items()
    }
    arrays["mel"] += np.log(MEL_FLOOR)
    return Frame(0.0, False, **arrays)


class Inputs(NamedTuple):
    """A batch of windows. T counts the context frames, which come first.

    Attributes:
        front: The azimuth in degrees to which augmentation has turned the video's front.
        mirrored: Whether augmentation swapped left and right before that turn.
        front_prior: Whether the position prior may favour the front.
        coverage: Which of the maps' pixels the source shows.
        screen: From 1, the flat dataset whose centre bias replaces the position prior. 0 for none.
        features: By the name of their extractor.
    """

    frames: UInt8[np.ndarray, "*B T H W 3"]
    moments: Float32[np.ndarray, "*B T bands 4 4"]
    mel: Float32[np.ndarray, "*B T steps mels"]
    front: Float32[np.ndarray, "*B"]
    mirrored: Bool[np.ndarray, "*B"]
    front_prior: Bool[np.ndarray, "*B"]
    coverage: Bool[np.ndarray, "*B h w"]
    screen: Int32[np.ndarray, "*B"]
    features: dict[str, Feature]

    def on_screen(self, screen: int) -> "Inputs":
        return self._replace(screen=np.array(screen, np.int32))


class Example(NamedTuple):
    """Inputs, and the truth on the window's own frames. NaN and empty maps mark what is missing."""

    inputs: Inputs
    gaze: Float32[np.ndarray, "*B T viewers 2"]
    maps: Float32[np.ndarray, "*B T h w"] | None = None


def turn_maps(maps: np.ndarray, share: float, mirror: bool = False) -> np.ndarray:
    """Mirrors `[..., H, W]` if asked, then moves it to the right by `share` of a full turn."""
    return np.roll(maps[..., ::-1] if mirror else maps, round(share * maps.shape[-1]), axis=-1)


class Extractor(abc.ABC):
    """Computes one feature of a window, and is never trained. A subclass is a frozen dataclass.

    Attributes:
        name: Its key in `Inputs.features`.
        sense: What it conveys: "appearance", "motion", "aem" or "spectrogram".
        version: Raise it when the results change, so that caches and checkpoints notice.
    """

    name: ClassVar[str]
    sense: ClassVar[str]
    version: ClassVar[int] = 1

    @abc.abstractmethod
    def __call__(self, window: Inputs, needs: "Needs") -> Feature:
        """From a window without a batch axis, arrays whose shapes depend only on `needs`."""

    def turned(self, feature: Feature, share: float, mirror: bool) -> Feature:
        """As if the window had been turned as by `turn_maps`. By default its arrays are maps."""
        return {name: turn_maps(maps, share, mirror) for name, maps in feature.items()}

    def without(self, feature: Feature) -> Feature:
        """As if the window lacked what `sense` names."""
        return {name: np.zeros_like(array) for name, array in feature.items()}

    def blank(self, needs: "Needs") -> Feature:
        """Arrays of the right shapes and types."""
        return self(needs.blank_window(), needs)

    @property
    def weights_digest(self) -> str:
        return ""

    @property
    def fingerprint(self) -> str:
        """Stands for its version and settings, and then for its weights."""
        settings = hashlib.sha256(f"{self.version} {self!r}".encode()).hexdigest()
        return f"{settings[:12]}-{self.weights_digest[:24]}"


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
        sound: Which of "aem" (direction) and "spectrogram" (kind) it takes from the frames.
        map_height: Of its maps, if that is not `height`.
        features: What is computed for it from each window.
        raw_inputs: Whether it takes the frames and their sound too. If not, their T is 0.
    """

    height: int
    window: int
    frame_stride: int = 1
    frame_rate: float = 0.0
    context: int = 0
    map_per_frame: bool = False
    within_shots: bool = False
    sound: tuple[str, ...] = ()
    map_height: int = 0
    features: tuple[Extractor, ...] = ()
    raw_inputs: bool = True

    @property
    def grid(self) -> Grid:
        """Of the maps."""
        height = self.map_height or self.height
        return Grid(height, 2 * height)

    @property
    def senses(self) -> set[str]:
        """All that the model can notice, through frames or through features."""
        sees_motion = self.raw_inputs and self.context + self.window > 1
        own = {*self.sound, *(["motion"] if sees_motion else [])}
        return own | {extractor.sense for extractor in self.features}

    @property
    def middle(self) -> int:
        """The place of a window's middle frame, counting its context."""
        return self.context + self.window // 2

    def trailing_mean(self, span: int) -> Float32[np.ndarray, "window T"]:
        """Averages the `span` frames up to each of the window's own."""
        lag = np.arange(self.window)[:, None] + self.context - np.arange(self.context + self.window)
        within = (lag >= 0) & (lag < span)
        return (within / within.sum(axis=1, keepdims=True)).astype(np.float32)

    def blank_window(self) -> Inputs:
        return window_inputs([blank_frame(self.height)] * (self.context + self.window), self)

    def blank(self) -> Inputs:
        """A batch of one black and silent window, as the model takes it."""
        features = {extractor.name: extractor.blank(self) for extractor in self.features}
        return stack_inputs([self.for_model(self.blank_window(), features)])

    def for_model(self, window: Inputs, features: Mapping[str, Feature] | None = None) -> Inputs:
        """The window with its features, which are computed unless they are given."""
        if features is None:
            features = {extractor.name: extractor(window, self) for extractor in self.features}
        if not self.raw_inputs:
            window = window._replace(
                frames=window.frames[:0], moments=window.moments[:0], mel=window.mel[:0]
            )
        return window._replace(features=dict(features))


def window_inputs(frames: Sequence[Frame], needs: Needs, coverage: Coverage = WHOLE) -> Inputs:
    """One window, without a batch axis or features. `coverage` counts only without any frame."""
    pictures, moments, mel = (
        np.stack([getattr(frame, name) for frame in frames])
        if frames
        else np.zeros((0, *shape), dtype)
        for name, (dtype, shape) in frame_arrays(needs.height).items()
    )
    return Inputs(
        pictures,
        moments,
        mel,
        front=np.array(0, np.float32),
        mirrored=np.array(False),
        front_prior=np.array(True),
        coverage=(frames[0].coverage if frames else coverage).mask(needs.grid),
        screen=np.array(0, np.int32),
        features={},
    )


def _stacked(values: Sequence[Any]) -> Any:
    if isinstance(values[0], dict):
        return {key: _stacked([value[key] for value in values]) for key in values[0]}
    return np.stack(values)


def stack_inputs(windows: Sequence[Inputs]) -> Inputs:
    return Inputs(*map(_stacked, zip(*windows, strict=True)))


def turn_inputs(inputs: Inputs, needs: Needs, share: float, mirror: bool = False) -> Inputs:
    """Picture, sound, coverage and features of one window, turned as by `turn_maps`."""
    frames = inputs.frames
    if mirror:  # A colour at a time, NumPy's inner loop runs along a row and not over three bytes.
        frames = np.stack([frames[..., ::-1, colour] for colour in range(3)], axis=-1)
    turn = turn_matrix(-360 * share, mirror).astype(np.float32)
    extractors = {extractor.name: extractor for extractor in needs.features}
    return inputs._replace(
        frames=np.roll(frames, round(share * frames.shape[-2]), axis=-2),
        moments=turn @ inputs.moments @ turn.T,
        coverage=turn_maps(inputs.coverage, share, mirror),
        features={
            name: extractors[name].turned(feature, share, mirror)
            for name, feature in inputs.features.items()
        },
    )
