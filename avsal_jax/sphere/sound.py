"""The sound field as 4×4 second moments of AmbiX (W, Y, Z, X), and the maps drawn from them."""

import functools

import numpy as np
from jaxtyping import Float, Float32

from avsal_jax.sphere.grid import AnyArray, Grid, namespace

# The mean square of a signal at -100 dB full scale. What is fainter is dither or codec noise.
SILENCE = 1e-10


@functools.cache
def _beam_products(grid: Grid) -> Float32[np.ndarray, "16 pixels"]:
    """d dᵀ for each pixel's cardioid d = (1, y, z, x)."""
    front, left, up = grid.directions.reshape(-1, 3).T
    beams = np.stack([np.ones_like(front), left, up, front])
    return (beams[:, None] * beams).reshape(16, -1).astype(np.float32)


def energy_map(moments: AnyArray, grid: Grid) -> AnyArray:
    """The audio energy map `[..., H, W]`, in 0..1, of moments `[..., 4, 4]`.

    It is the RMS of a cardioid aimed at each pixel, so one source draws (1 + cos γ) / 2.
    Diffuse sound fades towards zero; silence and sound without direction give zeros.
    """
    xp = namespace(moments)
    # einsum stays on one thread. BLAS would leave others spinning, and starve the video decoder.
    flat = moments.reshape(*moments.shape[:-2], 16)
    power = xp.einsum("...k,kp->...p", flat, _beam_products(grid))
    rms = xp.sqrt(xp.maximum(power, 0))
    low, high = rms.min(axis=-1, keepdims=True), rms.max(axis=-1, keepdims=True)
    scaled = (rms - low) / xp.maximum(xp.maximum(high - low, high / 4), SILENCE)
    return xp.where(high**2 > SILENCE, scaled, 0).reshape(*moments.shape[:-2], *grid.shape)


def intensity(moments: AnyArray) -> AnyArray:
    """The vector (front, left, up) `[..., 3]` that points at the sound.

    Its length is W's mean square for a single source, and zero for diffuse sound.
    """
    return moments[..., 0, np.array([3, 1, 2])]


def turn_matrix(degrees: float, mirror: bool = False) -> Float[np.ndarray, "4 4"]:
    """On AmbiX signals: swaps left and right if `mirror`, then adds `degrees` to each azimuth."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    side = -1 if mirror else 1
    return np.array([[1, 0, 0, 0], [0, side * cos, 0, sin], [0, 0, 1, 0], [0, -side * sin, 0, cos]])
