"""The transformer encoder layer that the video transformer and DINOv2 share."""

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from avsal_jax.transformer.attention import attention

type Tokens = Float[Array, "B N C"]


class EncoderLayer(nn.Module):
    """Self-attention and an MLP, each after a layer norm and inside a residual connection."""

    heads: int

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        features, dtype = x.shape[-1], x.dtype

        def dense(name: str, size: int, values: Array) -> Array:
            return nn.Dense(size, dtype=dtype, name=name)(values)

        qkv = dense("qkv", 3 * features, nn.LayerNorm(dtype=dtype, name="attention_norm")(x))
        attended = attention(qkv.reshape(*x.shape[:2], 3, self.heads, -1))
        x = x + dense("attention_out", features, attended.reshape(x.shape))
        hidden = dense("mlp_in", 4 * features, nn.LayerNorm(dtype=dtype, name="mlp_norm")(x))
        # This form of GELU is exact and, unlike jax.nn's, vectorises on a CPU.
        return x + dense("mlp_out", features, hidden * (1 + jax.lax.erf(hidden * 0.5**0.5)) / 2)


def patches(clips: Float[Array, "B T H W C"], frames: int, size: int) -> Float[Array, "B t h w D"]:
    """Cuts clips into boxes of `frames` × `size` × `size`, each flattened."""
    batch, time, height, width, _ = clips.shape
    shape = (batch, time // frames, frames, height // size, size, width // size, -1)
    boxes = clips.reshape(shape).transpose(0, 1, 3, 5, 2, 4, 6)
    return boxes.reshape(*boxes.shape[:4], -1)
