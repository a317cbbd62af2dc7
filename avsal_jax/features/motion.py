"""How much each place changes."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from avsal_jax import sphere
from avsal_jax.inputs import Extractor, Feature, Inputs, Needs
from avsal_jax.sphere.grid import Grid

_GRAIN = 1.5  # Grey levels of change that are noise, of 255.
_NEAR, _WIDE = 3.0, 10.0  # σ in degrees of the two surroundings in which motion is pooled
_STEPS = 16  # A change is stored as this times its square root, so faint ones keep their detail.


@functools.partial(jax.jit, static_argnums=1)
def _changes(
    frames: UInt8[Array | np.ndarray, "T H W 3"], needs: Needs
) -> UInt8[Array, "4 own h w"]:
    grid, context = needs.grid, needs.context
    red, green, blue = jnp.unstack(jnp.asarray(frames, jnp.float32), axis=-1)
    grey = (red + green + blue) / 3
    if frames.shape[1] > 2 * grid.height:
        grey = sphere.resize_maps(grey, Grid(2 * grid.height, 2 * grid.width))

    def over(values: Array, span: int) -> Array:
        return jnp.einsum("ot,thw->ohw", needs.trailing_mean(span), values)

    def excess(change: Array) -> Array:
        return sphere.resize_maps(jnp.maximum(jnp.abs(change) - _GRAIN, 0), grid)

    steps = excess(jnp.diff(grey, axis=0, prepend=grey[:1]))
    spans = (1, max(context // 3, 2), context + 1)
    novelty = excess(grey[context:] - over(grey, context + 1))
    changes = jnp.stack([*(over(steps, span) for span in spans), novelty])
    return jnp.round(_STEPS * jnp.sqrt(changes)).astype(jnp.uint8)


@dataclasses.dataclass(frozen=True)
class Motion(Extractor):
    """`changes` `[4, own, H, W]`: now, lately, over the whole context, and against the past look.

    All are zero for a still picture.
    """

    name = "motion"
    sense = "motion"

    def __call__(self, window: Inputs, needs: Needs) -> Feature:
        return {"changes": np.asarray(_changes(window.frames, needs))}

    @staticmethod
    def cues(
        feature: Feature, coverage: Bool[Array | np.ndarray, "B H W"]
    ) -> Float[Array, "B own 12 H W"]:
        """For a model: each change at two scales, and once more relative to the whole picture.

        The last tells a moving thing from a moving camera.
        """
        changes = jnp.square(jnp.asarray(feature["changes"], jnp.float32) / _STEPS)
        grid = Grid(*changes.shape[-2:])
        near, wide = (jnp.maximum(sphere.blur(changes, sigma), 0) for sigma in (_NEAR, _WIDE))
        overall = grid.mean(changes) / grid.mean(jnp.asarray(coverage, jnp.float32))[:, None, None]
        relative = near / (overall[..., None, None] + 0.5)
        return jnp.moveaxis(jnp.log1p(jnp.concatenate([near, wide, relative], axis=1)), 1, 2)
