"""Saliency metrics on the sphere.

Maps are densities `[..., H, W]` on the equirectangular grid, at any scale. Points are (u, v), as
`[M, 2]` or with the maps' leading axes; NaN marks a missing one. A result has the leading axes.

Every input has a defined result: an all-zero map counts as uniform, a constant map has CC and
NSS 0 and AUC 0.5, and no points score as chance does. `cc`, `sim`, `bc` and `kld` also take JAX
arrays, and are then differentiable.

`convention="sphere"` weights each pixel by its solid angle. `convention="published"` multiplies
both maps by cos(elevation) and applies the planar metrics, and takes KLD as (prediction ‖ truth)
against 8-bit truth, to compare with published tables. `convention="symmetric"` is the same, but
its KLD is the mean of both directions, between two 8-bit maps.
"""

import functools
from types import ModuleType

import numpy as np
from jaxtyping import Float

from avsal_jax.errors import unknown
from avsal_jax.sphere.grid import AnyArray, Grid, namespace

CONVENTIONS = ("sphere", "published", "symmetric")
_EPSILON = 2.2e-16
_FLAT = 1e-6  # A deviation below this share of the largest value is rounding, not structure.


@functools.cache
def _areas(shape: tuple[int, int], dtype: np.dtype) -> Float[np.ndarray, " pixels"]:
    return np.repeat(Grid(*shape).weights, shape[1]).astype(dtype)


def _shared_namespace(first: AnyArray, second: AnyArray) -> ModuleType:
    return namespace(second if isinstance(first, np.ndarray) else first)


def _dot(first: AnyArray, second: AnyArray) -> AnyArray:
    """Over the pixels. einsum stays on one thread, where BLAS would wake several for so little."""
    return _shared_namespace(first, second).einsum("...p,...p->...", first, second)


class Prepared:
    """Maps that keep what the metrics derive from them.

    Any metric takes one in place of an array, so that a map which meets many others is
    normalised once. Its arrays have the pixels on one axis. With `coverage`, a mask that broadcasts
    against the maps, the metrics leave the other pixels out.
    """

    def __init__(
        self, maps: AnyArray, convention: str = "sphere", coverage: AnyArray | None = None
    ) -> None:
        if convention not in CONVENTIONS:
            raise unknown("metric convention", convention, CONVENTIONS)
        maps = maps if hasattr(maps, "dtype") else np.asarray(maps)
        if maps.ndim < 2:
            raise ValueError(f"Maps must be [..., H, W], but got shape {maps.shape}.")
        self.convention, self.shape, self._xp = convention, maps.shape, namespace(maps)
        flat = maps.reshape(*maps.shape[:-2], maps.shape[-2] * maps.shape[-1])
        flat = flat.astype(np.promote_types(maps.dtype, np.float32), copy=False)
        lowest = flat.min(axis=-1, keepdims=True)
        # At a largest magnitude of 1, no square overflows or vanishes.
        scale = self._xp.maximum(flat.max(axis=-1, keepdims=True), -lowest)
        scale = self._xp.where(scale > 0, scale, 1)
        self.values, self._lowest = flat / scale, lowest / scale
        self._areas, self._coverage = _areas(maps.shape[-2:], flat.dtype), coverage
        if coverage is not None:
            areas = coverage.reshape(*coverage.shape[:-2], -1).astype(flat.dtype) * self._areas
            self._areas = areas / areas.sum(axis=-1, keepdims=True)

    def _per_pixel(self, table: np.ndarray) -> np.ndarray:
        return table.reshape((1,) * (self.values.ndim - table.ndim) + table.shape)

    @functools.cached_property
    def weighted(self) -> tuple[AnyArray, np.ndarray]:
        """The values that the convention compares, and each pixel's weight."""
        if self.convention == "sphere":
            return self.values, self._areas
        cosines = self._per_pixel(self._areas / self._areas.max())
        counted = (self._areas > 0).astype(self.values.dtype)
        return self.values * cosines, counted / counted.sum(axis=-1, keepdims=True)

    @functools.cached_property
    def z_scores(self) -> AnyArray:
        values, weights = self.weighted
        # The first shift is exact, so that a constant map becomes zeros and not rounding noise.
        scores = values - values[..., :1]
        scores -= _dot(scores, weights)[..., None]
        variance = _dot(scores * scores, weights)[..., None]
        scores *= (variance > _FLAT**2) / self._xp.maximum(variance, _FLAT**2) ** 0.5
        return scores

    @functools.cached_property
    def shares(self) -> AnyArray:
        """Each pixel's share of the attention, which is the same in both conventions."""
        if self._xp is np and (self._lowest < -1e-3).any():
            raise ValueError("SIM, BC, KLD and information gain need maps without negative values.")
        masses = self.values.clip(1e-20, np.inf)  # NumPy vectorises this, but not a lone bound.
        masses *= self._per_pixel(self._areas)
        masses /= masses.sum(axis=-1, keepdims=True)
        return masses

    @functools.cached_property
    def root_shares(self) -> AnyArray:
        return self._xp.sqrt(self.shares)

    @functools.cached_property
    def log_shares(self) -> AnyArray:
        return self._xp.log(self.shares + _EPSILON)

    @functools.cached_property
    def in_8_bits(self) -> "Prepared":
        greys = (255 * self.values).round().reshape(self.shape)
        return Prepared(greys, self.convention, self._coverage)

    @functools.cached_property
    def ranking(self) -> tuple[Float[np.ndarray, " pixels"], Float[np.ndarray, " pixels+1"]]:
        """Of one map: its values in rising order, and the share of the sphere from each on."""
        values, weights = self.weighted
        order = np.argsort(values)
        return values[order], np.append(np.cumsum(weights[order[::-1]], dtype=float)[::-1], 0)

    def pixels_at(self, points: AnyArray) -> tuple[np.ndarray, np.ndarray]:
        """The pixel of each point, and whether the point is there."""
        points = np.asarray(points, float)
        points = points.reshape(0, 2) if points.shape == (0,) else points
        if points.ndim < 2 or points.shape[-1] != 2 or (np.abs(points - 0.5) > 1).any():
            raise ValueError(f"Points must be [M, 2] as (u, v) in 0..1, but got {points!r}.")
        present = ~np.isnan(points).any(axis=-1)
        rows, columns = Grid(*self.shape[-2:]).pixels_at(np.where(present[..., None], points, 0))
        return rows * self.shape[-1] + columns, present

    def mean_at(self, values: np.ndarray, points: AnyArray) -> np.ndarray:
        pixels, present = self.pixels_at(points)
        rank = max(values.ndim, pixels.ndim)
        values, pixels = (array[(None,) * (rank - array.ndim)] for array in (values, pixels))
        found = np.take_along_axis(values, pixels, axis=-1)
        return (found * present).sum(axis=-1) / np.maximum(present.sum(axis=-1), 1)


def _prepared(maps: AnyArray, convention: str = "sphere") -> Prepared:
    return maps if isinstance(maps, Prepared) else Prepared(maps, convention)


def _pair(
    first: AnyArray, second: AnyArray, convention: str = "sphere"
) -> tuple[Prepared, Prepared]:
    first, second = _prepared(first, convention), _prepared(second, convention)
    if first.shape[-2:] != second.shape[-2:]:
        raise ValueError(
            f"The maps differ in size: {first.shape} and {second.shape}. "
            "Bring them to one grid with avsal_jax.sphere.resize_maps."
        )
    return first, second


def cc(prediction: AnyArray, truth: AnyArray, convention: str = "sphere") -> AnyArray:
    """Pearson's correlation."""
    predicted, true = _pair(prediction, truth, convention)
    return _dot(predicted.z_scores * true.z_scores, true.weighted[1])


def sim(prediction: AnyArray, truth: AnyArray) -> AnyArray:
    """The share of attention that both maps put in the same place."""
    shares = [maps.shares for maps in _pair(prediction, truth)]
    return _shared_namespace(*shares).minimum(*shares).sum(axis=-1)


def bc(prediction: AnyArray, truth: AnyArray) -> AnyArray:
    """The Bhattacharyya coefficient."""
    predicted, true = _pair(prediction, truth)
    return _dot(predicted.root_shares, true.root_shares)


def _divergence(first: Prepared, second: Prepared) -> AnyArray:
    return _dot(first.shares, first.log_shares - second.log_shares)


def kld(prediction: AnyArray, truth: AnyArray, convention: str = "sphere") -> AnyArray:
    """The Kullback-Leibler divergence (truth ‖ prediction), in nats."""
    predicted, true = _pair(prediction, truth, convention)
    match true.convention:
        case "published":
            return _divergence(predicted, true.in_8_bits)
        case "symmetric":
            first, second = predicted.in_8_bits, true.in_8_bits
            return (_divergence(first, second) + _divergence(second, first)) / 2
    return _divergence(true, predicted)


def nss(prediction: AnyArray, points: AnyArray, convention: str = "sphere") -> np.ndarray:
    """Normalised scanpath saliency: the mean z-score of the map at the points."""
    predicted = _prepared(prediction, convention)
    return predicted.mean_at(np.asarray(predicted.z_scores), points)


def information_gain(prediction: AnyArray, baseline: AnyArray, points: AnyArray) -> np.ndarray:
    """The bits for each point that `prediction` gains over `baseline`."""
    predicted, expected = _pair(prediction, baseline)
    gain = np.asarray(predicted.log_shares - expected.log_shares)
    return predicted.mean_at(gain, points) / np.log(2)


def _place(predicted: Prepared, points: AnyArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points' pixels on one map, and the shares of the sphere above and not below each."""
    pixels, present = predicted.pixels_at(points)
    ranked, selected = predicted.ranking
    values = predicted.weighted[0][pixels[present]]
    above, not_below = (selected[ranked.searchsorted(values, side)] for side in ("right", "left"))
    return pixels[present], above, not_below


def _auc_of_one(predicted: Prepared, points: AnyArray) -> float:
    pixels, _, not_below = _place(predicted, points)
    fixated, first = np.unique(pixels, return_index=True)
    weights = predicted.weighted[1][fixated]
    unfixated = predicted.ranking[1][0] - weights.sum(dtype=float)
    if not len(pixels) or unfixated < 1e-9:
        return 0.5
    levels, level_of, counts = np.unique(not_below, return_inverse=True, return_counts=True)
    hits = np.concatenate([[0], counts.cumsum() / len(pixels), [1]])
    misses = (levels - np.bincount(level_of[first], weights).cumsum()) / unfixated
    return float(np.trapezoid(hits, np.concatenate([[0], misses, [1]])))


def auc(prediction: AnyArray, points: AnyArray, convention: str = "sphere") -> AnyArray:
    """AUC-Judd: thresholds at the points' values, against the area that no point falls on."""
    if isinstance(prediction, Prepared):
        return _auc_of_one(prediction, points)
    each = np.vectorize(
        lambda one, where: _auc_of_one(Prepared(one, convention), where),
        [float],
        signature="(h,w),(m,k)->()",
    )
    return each(prediction, points if np.size(points) else np.full((1, 2), np.nan))[()]


def roc(
    prediction: AnyArray,
    points: AnyArray,
    shares: Float[np.ndarray, " S"],
    convention: str = "sphere",
) -> Float[np.ndarray, " S"]:
    """The share of the points caught by the most salient `shares` of the sphere, on one map."""
    _, above, not_below = _place(_prepared(prediction, convention), points)
    if not len(above):
        return shares
    # Pixels of equal value are selected in no particular order.
    return ((shares[:, None] - above) / (not_below - above)).clip(0, 1).mean(axis=1)
