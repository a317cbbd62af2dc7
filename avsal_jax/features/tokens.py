"""A frozen image encoder's tokens for the middle frame of each window."""

import collections
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from avsal_jax.features import dinov2
from avsal_jax.inputs import Extractor, Feature, Inputs, Needs
from avsal_jax.sphere.grid import Grid
from avsal_jax.sphere.taps import bilinear_corners
from avsal_jax.sphere.tiling import Crop, Tiling

# Either side of zero. A head averages over hundreds of features, so finer ones only fill the cache.
_LEVELS = 31


class _Batch(NamedTuple):
    """Crops of one size: where their pixels come from, and their position embeddings."""

    pixels: Array
    weights: Array
    positions: Array


@functools.partial(jax.jit, static_argnames=("layers", "dtype"))
def _encode(
    weights: dinov2.Weights,
    picture: UInt8[Array | np.ndarray, "H W 3"],
    batch: _Batch,
    layers: tuple[int, ...],
    dtype: Any,
) -> tuple[Array, Array]:
    colours = jnp.asarray(picture, jnp.float32).reshape(-1, 3)
    images = sum(
        colours[p] * w[..., None] for p, w in zip(batch.pixels, batch.weights, strict=True)
    )
    tokens = dinov2.encode(weights, jnp.asarray(images), batch.positions, layers, dtype)
    scales = jnp.abs(tokens).max(axis=-1) / _LEVELS + 1e-12
    return jnp.round(tokens / scales[..., None]).astype(jnp.int8), scales


@dataclasses.dataclass(frozen=True)
class EncoderTokens(Extractor):
    """`values` `[N, layers, features]` as small integers, times `scales` `[N, layers]`.

    A token that the source does not cover is not encoded, and has the scale 0. Tokens stay on
    their tiles: `turn` and `mirrored` say how augmentation has moved the sphere under them.

    Attributes:
        layers: Whose outputs are taken, from 1. Later layers are not run.
        source: OWNER/NAME@REVISION on huggingface.co, or a folder with model.safetensors.
    """

    name = "tokens"
    sense = "appearance"

    tiling: Tiling
    size: str = "small"
    layers: tuple[int, ...] = (12,)
    source: str = dataclasses.field(default=dinov2.SMALL, repr=False)
    dtype: Any = dataclasses.field(default=jnp.float32, repr=False)

    @property
    def weights_digest(self) -> str:
        return dinov2.digest_of(self.source)

    def blank(self, needs: Needs) -> Feature:
        shape = (self.tiling.count, len(self.layers))
        return {
            "values": np.zeros((*shape, dinov2.FEATURES[self.size]), np.int8),
            "scales": np.zeros(shape, np.float32),
            "turn": np.zeros((), np.float32),
            "mirrored": np.zeros((), bool),
        }

    def __call__(self, window: Inputs, needs: Needs) -> Feature:
        picture, feature = window.frames[needs.middle], self.blank(needs)
        weights = dinov2.load_weights(self.source, self.size, max(self.layers))
        for numbers, batch in _batches(self, len(picture), window.coverage.tobytes(), needs.grid):
            encoded = _encode(weights, picture, batch, self.layers, self.dtype)
            feature["values"][numbers], feature["scales"][numbers] = encoded
        return feature

    def turned(self, feature: Feature, share: float, mirror: bool) -> Feature:
        turn = np.array((-1 if mirror else 1) * feature["turn"] + share, np.float32)
        return feature | {"turn": turn, "mirrored": np.array(feature["mirrored"] ^ mirror)}

    def on_sphere(
        self, feature: Feature, head: Callable[[Array], Array], grid: Grid
    ) -> Float[Array, "B H W C"]:
        """For a model: `head` of each token's layers, blended onto the sphere and turned."""
        values, scales = jnp.asarray(feature["values"]), jnp.asarray(feature["scales"])
        outputs = head((values * scales[..., None]).reshape(*values.shape[:2], -1))
        present = (scales[..., :1] > 0).astype(outputs.dtype)
        maps = self.tiling.to_sphere(outputs * present, grid)
        maps /= jnp.maximum(self.tiling.to_sphere(present, grid), 1e-6)

        shifts = jnp.round(feature["turn"] * grid.width).astype(int)
        columns = (jnp.arange(grid.width)[None] - shifts[:, None]) % grid.width
        columns = jnp.where(feature["mirrored"][:, None], grid.width - 1 - columns, columns)
        return jax.vmap(lambda one, order: one[:, order])(maps, columns)


@functools.lru_cache(maxsize=16)
def _batches(
    extractor: EncoderTokens, height: int, covered: bytes, grid: Grid
) -> list[tuple[np.ndarray, _Batch]]:
    """The tokens' numbers, and what the encoder needs, for each size of crop."""
    weights = dinov2.load_weights(extractor.source, extractor.size, max(extractor.layers))
    by_size: dict[tuple[int, int], list[Crop]] = collections.defaultdict(list)
    for crop in extractor.tiling.crops(np.frombuffer(covered, bool).reshape(grid.shape)):
        by_size[crop.tokens.shape].append(crop)

    def positions_of(crop: Crop) -> np.ndarray:
        whole = dinov2.position_embeddings(weights, crop.tile.rows, crop.tile.columns)
        return whole[np.ix_(crop.rows, crop.columns)]

    batches, source = [], Grid(height, 2 * height)
    for crops in by_size.values():
        u, v = np.moveaxis(np.stack([crop.points(dinov2.PATCH) for crop in crops]), -1, 0)
        rows, columns, shares = bilinear_corners(source, v * height - 0.5, u * source.width - 0.5)
        batch = _Batch(
            jnp.asarray(np.moveaxis(rows * source.width + columns, -1, 0).astype(np.int32)),
            jnp.asarray(np.moveaxis(shares, -1, 0).astype(np.float32)),
            jnp.asarray(np.stack([positions_of(crop) for crop in crops])),
        )
        batches.append((np.stack([crop.tokens for crop in crops]), batch))
    return batches
