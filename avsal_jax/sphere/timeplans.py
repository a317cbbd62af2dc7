"""Ways to turn a convolution along time into a few convolutions without time."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from avsal_jax.sphere.grid import AnyArray

# Small and symmetric interpolation points keep the float32 error near 1e-6.
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
LONGEST_TILE = len(_POINTS) - 1
_SHORT_SUM = 6  # Longer sums are quicker as a matrix product.


class Products(NamedTuple):
    """y = `output` @ ((`kernel` @ k) * (`input` @ x)) convolves frames x with 3 taps k."""

    input: Float[np.ndarray, "P T"]
    kernel: Float[np.ndarray, "P 3"]
    output: Float[np.ndarray, "T P"]

    @property
    def adjoint(self) -> "Products":
        return Products(self.output.T, self.kernel, self.input.T)


def combine(
    weights: AnyArray, values: Float[Array, "N *each"], fused: bool = False
) -> Float[Array, "P *each"]:
    """Σₙ `weights[p, n]` × `values[n]`, for a plan's matrices, of which a 1×1 is always 1.

    With `fused`, a short sum is written out, so that XLA can merge it with what follows.
    """
    if weights.shape == (1, 1):
        return values
    weights = weights.astype(values.dtype)
    if not fused or len(values) > _SHORT_SUM:
        return jnp.tensordot(weights, values, 1, precision="highest")
    shares = weights.T.reshape(weights.shape[::-1] + (1,) * (values.ndim - 1))
    return jnp.asarray(sum(share * value for share, value in zip(shares, values, strict=True)))


def _repeat_ends(frames: int, positions: np.ndarray) -> np.ndarray:
    """One-hot rows that pick `positions`, where the first and last frames repeat."""
    return np.eye(frames)[np.clip(positions, 0, frames - 1)]


def band(frames: int, taps: int) -> Float[np.ndarray, "T_out taps T_in"]:
    """1 where an output frame's tap reads an input frame."""
    return _repeat_ends(frames, np.arange(frames)[:, None] + np.arange(taps) - taps // 2)


def _evaluation(points: int, coefficients: int) -> np.ndarray:
    """Evaluates a polynomial at `points` points, of which the last is infinity."""
    finite = np.vander(np.array(_POINTS[: points - 1], float), coefficients, increasing=True)
    return np.vstack([finite, np.eye(coefficients)[-1]])


@functools.cache
def products(frames: int, longest_tile: int) -> Products:
    """Toom-Cook: covers each run of n frames with n + 2 products, where the direct sum takes 3n.

    A single frame takes a kernel with a single tap in time.
    """
    if frames == 1:
        return Products(*np.ones((3, 1, 1)))
    if frames == 2:  # Both outputs are those of a still first frame, plus a share of the change.
        return Products(
            input=np.array([[1.0, 0], [-1, 1], [-1, 1]]),
            kernel=np.array([[1.0, 1, 1], [0, 0, 1], [0, 1, 0]]),
            output=np.array([[1.0, 1, 0], [1, 1, 1]]),
        )
    tiles = []
    for tile in np.array_split(np.arange(frames), -(-frames // longest_tile)):
        count = len(tile) + 2
        read = _repeat_ends(frames, tile[0] - 1 + np.arange(count))
        interpolation = np.linalg.inv(_evaluation(count, count))
        written = _evaluation(count, len(tile)) @ np.eye(frames)[tile]
        tiles.append((interpolation.T @ read, _evaluation(count, 3), written))
    inputs, kernels, outputs = (np.vstack(part) for part in zip(*tiles, strict=True))
    return Products(inputs, kernels, outputs.T)
