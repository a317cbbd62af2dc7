"""Sound features at a frame's time: band moments and the log-mel patch."""

import functools
import math

import numpy as np
import soxr
from jaxtyping import Float32

from avsal_jax.inputs import BAND_EDGES, BANDS, MEL_BANDS, MEL_FLOOR, MEL_STEPS
from avsal_jax.media.soundtrack import Soundtrack, read_samples

MOMENT_SECONDS = 1 / 6
_MEL_RATE, _WINDOW, _HOP, _FFT = 16_000, 400, 160, 512
_HANN = np.hanning(_WINDOW + 1)[:-1].astype(np.float32)

type SoundFeatures = tuple[Float32[np.ndarray, "bands 4 4"], Float32[np.ndarray, "steps mels"]]


def silence() -> SoundFeatures:
    moments = np.zeros((BANDS, 4, 4), np.float32)
    return moments, np.full((MEL_STEPS, MEL_BANDS), np.log(MEL_FLOOR), np.float32)


@functools.cache
def _mel_filters() -> Float32[np.ndarray, "bins mels"]:
    """Triangles of peak 1, evenly spaced in log(700 Hz + f), which is HTK's mel scale."""
    corners = np.geomspace(700 + 125, 700 + 7500, MEL_BANDS + 2) - 700
    bins = np.fft.rfftfreq(_FFT, 1 / _MEL_RATE)
    triangles = [np.interp(bins, corners[band : band + 3], (0, 1, 0)) for band in range(MEL_BANDS)]
    return np.stack(triangles, axis=1, dtype=np.float32)


def log_mel(signal: Float32[np.ndarray, " n"]) -> Float32[np.ndarray, "steps mels"]:
    """One step for each whole 25 ms window, every 10 ms, of a 16 kHz signal."""
    windows = np.lib.stride_tricks.sliding_window_view(signal, _WINDOW)[::_HOP]
    magnitudes = np.abs(np.fft.rfft(windows * _HANN, _FFT))
    return np.log(magnitudes @ _mel_filters() + np.float32(MEL_FLOOR))


def band_moments(ambix: Float32[np.ndarray, "4 n"], rate: int) -> Float32[np.ndarray, "bands 4 4"]:
    """By Parseval's theorem the bands sum to exactly the mean of s sᵀ."""
    count = ambix.shape[1]
    size = math.ceil(count / 1000) * 1000  # A length with small factors transforms quickly.
    spectrum = np.fft.rfft(ambix, size)
    # Every bin but these stands for its negative frequency too.
    spectrum[:, [0, -1]] *= 0.5**0.5
    parts = spectrum.view(np.float32)
    bands = np.split(parts, [2 * math.ceil(edge * size / rate) for edge in BAND_EDGES], axis=1)
    return np.stack([band @ band.T for band in bands]) * (2 / size / count)


class _Tail:
    """The newest samples of a stream, addressed by their place in all of it."""

    def __init__(self, channels: int, start: int) -> None:
        self._samples, self.end = np.zeros((channels, 0), np.float32), start

    def extend(self, samples: np.ndarray, keep_from: int) -> None:
        first = self.end - self._samples.shape[1]
        kept = self._samples[:, max(keep_from - first, 0) :]
        self._samples = np.concatenate([kept, samples], axis=1)
        self.end += samples.shape[1]

    def span(self, start: int, stop: int) -> np.ndarray:
        first = self.end - self._samples.shape[1]
        return self._samples[:, start - first : stop - first]


class Listener:
    """Streams a soundtrack and answers for rising times, from `start` on."""

    def __init__(self, sound: Soundtrack, start: float) -> None:
        begin = math.floor(start) - 1  # A whole second is a whole sample at both rates.
        self._rate, self._to_ambix = sound.rate, sound.to_ambix
        self._blocks = read_samples(sound, begin)
        self._resampler = soxr.ResampleStream(sound.rate, _MEL_RATE, 1)
        self._ambix, self._omni = _Tail(4, begin * sound.rate), _Tail(1, begin * _MEL_RATE)
        self._patch, self._next_step = silence()[1], begin * _MEL_RATE // _HOP

    def at(self, time: float) -> SoundFeatures:
        stop = round(time * self._rate)
        start = stop - round(MOMENT_SECONDS * self._rate)
        # Step k covers 25 ms from k × 10 ms on, so steps never drift from the video's clock.
        last_step = (round(time * _MEL_RATE) - _WINDOW) // _HOP
        first_step = max(self._next_step, last_step + 1 - MEL_STEPS)
        mel_start, mel_stop = first_step * _HOP, last_step * _HOP + _WINDOW

        while self._ambix.end < stop or self._omni.end < mel_stop:
            ambix = self._to_ambix @ next(self._blocks)
            self._ambix.extend(ambix, start)
            self._omni.extend(self._resampler.resample_chunk(ambix[0])[None], mel_start)

        if first_step <= last_step:
            steps = log_mel(self._omni.span(mel_start, mel_stop)[0])
            self._patch = np.concatenate([self._patch[len(steps) :], steps])
            self._next_step = last_step + 1
        return band_moments(self._ambix.span(start, stop), self._rate), self._patch
