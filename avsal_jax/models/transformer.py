"""The transformer encoder layer that the video transformer and DINOv2 share."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

type Tokens = Float[Array, "B N C"]

_CACHED_SCORES = 2**20  # How many attention scores a CPU works on at a time.


def _attend(qkv: Float[Array, "3 N D"]) -> Float[Array, "N D"]:
    queries, keys, values = qkv
    scores = jnp.matmul(
        queries * keys.shape[-1] ** -0.5, keys.T, preferred_element_type=jnp.float32
    )
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    # Normalising after the product divides N × D values, not N × N.
    return (weights.astype(values.dtype) @ values / weights.sum(-1, keepdims=True)).astype(
        qkv.dtype
    )


def attention(qkv: Float[Array, "B N 3 heads D"]) -> Float[Array, "B N heads D"]:
    """Global self-attention."""
    if jax.default_backend() != "cpu":
        return jax.nn.dot_product_attention(*jnp.unstack(qkv, axis=2))
    batch, tokens, _, heads, depth = qkv.shape
    each = qkv.transpose(0, 3, 2, 1, 4).reshape(-1, 3, tokens, depth)
    if len(each) * tokens**2 <= _CACHED_SCORES:
        attended = jax.vmap(_attend)(each)
    else:  # Recomputing a head's scores for the gradient is faster than storing them all.
        attended = jax.lax.map(jax.checkpoint(_attend), each)
    return attended.reshape(batch, heads, tokens, depth).swapaxes(1, 2)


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
