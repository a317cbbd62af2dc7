"""Global self-attention. A CPU takes a few heads at a time, so that their scores stay in cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from avsal_jax import devices

_CACHED_SCORES = 2**21

type Heads = Float[Array, "heads N D"]


def attention(qkv: Float[Array, "B N 3 heads D"]) -> Float[Array, "B N heads D"]:
    batch, tokens, _, heads, depth = qkv.shape
    if jax.default_backend() != "cpu":
        fused = devices.has_fused_attention(qkv.dtype, depth)
        return jax.nn.dot_product_attention(
            *jnp.unstack(qkv, axis=2), implementation="cudnn" if fused else "xla"
        )
    queries, keys, values = (
        part.swapaxes(1, 2).reshape(-1, tokens, depth) for part in jnp.unstack(qkv, axis=2)
    )
    attended = _attend(queries * depth**-0.5, keys, values)
    return attended.reshape(batch, heads, tokens, depth).swapaxes(1, 2)


def _by_head(function: Callable[..., Any], *arrays: Array) -> Any:
    heads, tokens = arrays[0].shape[:2]
    most = max(_CACHED_SCORES // tokens**2, 1)
    together = max(n for n in range(1, min(most, heads) + 1) if heads % n == 0)
    return jax.lax.map(lambda each: function(*each), arrays, batch_size=together)


def _inner(a: Float[Array, "N D"], b: Float[Array, "M D"]) -> Float[Array, "N M"]:
    return jnp.matmul(a, b.T, preferred_element_type=jnp.float32)


def _head(queries: Array, keys: Array, values: Array) -> tuple[Array, Float[Array, " N"]]:
    """The result, and the logarithm of each query's softmax denominator."""
    scores = _inner(queries, keys)
    peak = scores.max(axis=-1, keepdims=True)
    weights = jnp.exp(scores - peak)
    total = weights.sum(axis=-1, keepdims=True)
    # Normalising after the product divides N × D values, not N × N.
    result = weights.astype(values.dtype) @ values / total
    return result.astype(values.dtype), (peak + jnp.log(total))[:, 0]


def _head_backward(
    queries: Array, keys: Array, values: Array, result: Array, log_total: Array, d_result: Array
) -> tuple[Array, Array, Array]:
    """Redoes the weights, which is faster than storing them, with a row for each key."""
    weights = jnp.exp(_inner(keys, queries) - log_total[None])
    mean = jnp.sum(result * d_result, axis=-1, dtype=jnp.float32)
    d_scores = (weights * (_inner(values, d_result) - mean[None])).astype(keys.dtype)
    # The barriers keep XLA from transposing the N × N matrix instead of the keys.
    d_queries = jax.lax.optimization_barrier(jax.lax.optimization_barrier(keys.T) @ d_scores).T
    return d_queries, d_scores @ queries, weights.astype(keys.dtype) @ d_result


@jax.custom_vjp
def _attend(queries: Heads, keys: Heads, values: Heads) -> Heads:
    return _by_head(lambda *head: _head(*head)[0], queries, keys, values)


def _attend_and_save(*qkv: Heads) -> tuple[Heads, tuple[Array, ...]]:
    result, log_total = _by_head(_head, *qkv)
    return result, (*qkv, result, log_total)


_attend.defvjp(_attend_and_save, lambda saved, d_result: _by_head(_head_backward, *saved, d_result))
