"""The two descriptions of a stretch of sound: band moments for direction, log-mel for kind."""

import functools
import math

import numpy as np
from jaxtyping import Float32

from avsal_jax.inputs import BAND_EDGES, MEL_BANDS, MEL_FLOOR

MOMENT_SECONDS = 1 / 6
MEL_RATE, WINDOW, HOP, _FFT = 16_000, 400, 160, 512


@functools.cache
def _mel_filters() -> Float32[np.ndarray, "mels bins"]:
    import librosa

    return librosa.filters.mel(
        sr=MEL_RATE, n_fft=_FFT, n_mels=MEL_BANDS, fmin=125, fmax=7500, htk=True, norm=None
    )


def log_mel(signal: Float32[np.ndarray, " n"]) -> Float32[np.ndarray, "steps mels"]:
    """One step for each whole 25 ms window, every 10 ms, of a 16 kHz signal."""
    import librosa  # It takes a second to load, which a model without a spectrogram is spared.

    # librosa centres the window in the FFT's length. The padding starts it at the first sample.
    padded = np.pad(signal, (_FFT - WINDOW) // 2)
    spectrum = librosa.stft(padded, n_fft=_FFT, win_length=WINDOW, hop_length=HOP, center=False)
    return np.log(np.abs(spectrum).T @ _mel_filters().T + np.float32(MEL_FLOOR))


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
