"""The transformer paper's model: global attention over spatio-temporal patches."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from avsal_jax import sphere
from avsal_jax.inputs import Inputs, Needs
from avsal_jax.models.base import SaliencyModel
from avsal_jax.transformer.layer import EncoderLayer, patches


class Model(SaliencyModel):
    """One map for each frame, from the picture alone.

    Attributes:
        patch: A token's side in pixels.
        patch_frames: A token's length in frames.
        features: A token's size.
        blur: The σ in degrees of the Gaussian that hides the patches' edges.
        output_bias: The logit at the start.
    """

    patch: int = 16
    patch_frames: int = 2
    features: int = 384
    heads: int = 6
    layers: int = 6
    blur: float = 3.0
    output_bias: float = -3.0

    @property
    def needs(self) -> Needs:
        return Needs(self.height, self.window, self.frame_stride, map_per_frame=True)

    @property
    def multiples(self) -> dict[str, int]:
        sizes = dict.fromkeys(("patch", "patch_frames", "heads", "layers"), 1)
        return sizes | {"height": self.patch, "window": self.patch_frames, "features": self.heads}

    def logits(self, inputs: Inputs, train: bool) -> Float[Array, "B T H W"]:
        pictures = jnp.asarray(inputs.frames, self.dtype) / 127.5 - 1
        boxes = patches(pictures, self.patch_frames, self.patch)
        batch, time, rows, columns, _ = boxes.shape
        x = nn.Dense(self.features, dtype=self.dtype, name="embedding")(boxes)
        position = self.param("position", nn.initializers.normal(0.02), (1, *x.shape[1:]))
        x = (x + position.astype(x.dtype)).reshape(batch, -1, self.features)

        layer = nn.remat(EncoderLayer) if self.remat else EncoderLayer
        for number in range(self.layers):
            x = layer(self.heads, name=f"layer{number}")(x)

        # A transposed convolution whose stride is its size: each token paints its own box.
        paint = nn.Dense(
            self.patch_frames * self.patch**2,
            dtype=self.dtype,
            kernel_init=nn.initializers.zeros,
            name="unpatch",
        )
        painted = paint(nn.LayerNorm(dtype=self.dtype, name="norm")(x)).astype(jnp.float32)
        painted = painted.reshape(batch, time, rows, columns, self.patch_frames, self.patch, -1)
        maps = painted.transpose(0, 1, 4, 2, 5, 3, 6).reshape(pictures.shape[:-1])
        return (sphere.blur(maps, self.blur) if self.blur else maps) + self.output_bias
