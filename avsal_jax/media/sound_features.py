"""Sound features at a frame's time: band moments and the log-mel patch."""

import math

import numpy as np
import soxr
from jaxtyping import Float32

from avsal_jax.inputs import MEL_STEPS, blank_frame
from avsal_jax.media.soundtrack import Soundtrack, read_samples
from avsal_jax.media.spectra import HOP, MEL_RATE, MOMENT_SECONDS, WINDOW, band_moments, log_mel

_LONGEST_WAIT = 10  # seconds of sound that are quicker to read than to seek over

type SoundFeatures = tuple[Float32[np.ndarray, "bands 4 4"], Float32[np.ndarray, "steps mels"]]


def silence() -> SoundFeatures:
    blank = blank_frame(height=0)
    return blank.moments, blank.mel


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


class SoundAnalyser:
    """Streams a soundtrack and answers for rising times, from `start` on.

    Without `spectrogram`, the log-mel is that of silence.
    """

    def __init__(self, sound: Soundtrack, start: float, spectrogram: bool = True) -> None:
        self._sound, self._to_ambix, self._spectrogram = sound, sound.to_ambix, spectrogram
        self._seek(start)

    def _seek(self, time: float) -> None:
        begin, rate = math.floor(time) - 1, self._sound.rate  # A whole sample at both rates.
        self._blocks = read_samples(self._sound, begin)
        self._resampler = soxr.ResampleStream(rate, MEL_RATE, 1)
        self._ambix, self._omni = _Tail(4, begin * rate), _Tail(1, begin * MEL_RATE)
        self._patch, self._next_step = silence()[1], begin * MEL_RATE // HOP

    def at(self, time: float) -> SoundFeatures:
        rate = self._sound.rate
        if time > self._ambix.end / rate + _LONGEST_WAIT:
            self._seek(time)
        stop = round(time * rate)
        start = stop - round(MOMENT_SECONDS * rate)
        # Step k covers 25 ms from k × 10 ms on, so steps never drift from the video's clock.
        last_step = (round(time * MEL_RATE) - WINDOW) // HOP
        first_step = max(self._next_step, last_step + 1 - MEL_STEPS)
        mel_start, mel_stop = first_step * HOP, last_step * HOP + WINDOW

        while self._ambix.end < stop or (self._spectrogram and self._omni.end < mel_stop):
            ambix = self._to_ambix @ next(self._blocks)[1]
            self._ambix.extend(ambix, start)
            if self._spectrogram:
                self._omni.extend(self._resampler.resample_chunk(ambix[0])[None], mel_start)

        if self._spectrogram and first_step <= last_step:
            steps = log_mel(self._omni.span(mel_start, mel_stop)[0])
            self._patch = np.concatenate([self._patch[len(steps) :], steps])
            self._next_step = last_step + 1
        return band_moments(self._ambix.span(start, stop), rate), self._patch
