"""Saliency metrics on the sphere.

Maps are densities `[..., H, W]` on the equirectangular grid, at any scale. Points are (u, v), as
`[M, 2]` or with the maps' leading axes; NaN marks a missing one. A result has the leading axes.

Every input has a defined result: an all-zero map counts as uniform, a constant map has CC and
NSS 0 and AUC 0.5, and no points score as chance does. `cc`, `sim`, `bc` and `kld` also take JAX
arrays, and are then differentiable.

`convention="sphere"` weights each pixel by its solid angle. `convention="published"` multiplies
both maps by cos(elevation) and applies the planar metrics, and takes KLD as (prediction ‖ truth)
against 8-bit truth, to compare with published tables.
"""

import numpy as np
from jaxtyping import Float

from avsal_jax.errors import unknown
from avsal_jax.sphere.grid import AnyArray, Grid, namespace

CONVENTIONS = ("sphere", "published")
_EPSILON = 2.2e-16
_FLAT = 1e-6  # A deviation below this share of the largest value is rounding, not structure.


def _as_maps(maps: AnyArray) -> AnyArray:
    """Floats scaled to a largest magnitude of 1, so that no square overflows or vanishes."""
    maps = maps if hasattr(maps, "dtype") else np.asarray(maps)
    if maps.ndim < 2:
        raise ValueError(f"Maps must be [..., H, W], but got shape {maps.shape}.")
    xp = namespace(maps)
    maps = maps.astype(xp.promote_types(maps.dtype, np.float32), copy=False)
    peak = xp.abs(maps).max(axis=(-2, -1), keepdims=True)
    return maps / xp.where(peak > 0, peak, 1)


def _areas(maps: AnyArray) -> np.ndarray:
    return Grid(*maps.shape[-2:]).weights.astype(maps.dtype)


def _weighted(maps: AnyArray, convention: str) -> tuple[AnyArray, np.ndarray]:
    """The maps that a convention compares, and the weight of each row's pixels."""
    if convention not in CONVENTIONS:
        raise unknown("metric convention", convention, CONVENTIONS)
    maps = _as_maps(maps)
    areas = _areas(maps)
    if convention == "sphere":
        return maps, areas
    return maps * (areas / areas.max()), np.full_like(areas, areas.mean())


def _total(maps: AnyArray, weights: np.ndarray) -> AnyArray:
    return (maps.sum(axis=-1) @ weights)[..., None]


def _z_scores(maps: AnyArray, convention: str) -> tuple[AnyArray, np.ndarray]:
    maps, weights = _weighted(maps, convention)
    xp = namespace(maps)
    centred = maps - _total(maps, weights)
    variance = _total(centred * centred, weights)
    return centred * ((variance > _FLAT**2) / xp.sqrt(xp.maximum(variance, _FLAT**2))), weights


def _shares(maps: AnyArray) -> AnyArray:
    """Each pixel's share of the attention, which is the same in both conventions."""
    maps = _as_maps(maps)
    if isinstance(maps, np.ndarray) and maps.min(initial=0) < -_FLAT:
        raise ValueError("SIM, BC, KLD and information gain need maps without negative values.")
    maps = namespace(maps).maximum(maps, _EPSILON**2)
    areas = _areas(maps)
    return maps * (
        np.broadcast_to(areas, (1,) * (maps.ndim - 2) + areas.shape) / _total(maps, areas)
    )


def _check_sizes(prediction: AnyArray, truth: AnyArray) -> None:
    if np.shape(prediction)[-2:] != np.shape(truth)[-2:]:
        raise ValueError(
            f"The maps differ in size: {np.shape(prediction)} and {np.shape(truth)}. "
            "Bring them to one grid with avsal_jax.sphere.resize_maps."
        )


def cc(prediction: AnyArray, truth: AnyArray, convention: str = "sphere") -> AnyArray:
    """Pearson's correlation."""
    _check_sizes(prediction, truth)
    (first, weights), (second, _) = _z_scores(prediction, convention), _z_scores(truth, convention)
    return _total(first * second, weights)[..., 0, 0]


def sim(prediction: AnyArray, truth: AnyArray) -> AnyArray:
    """The share of attention that both maps put in the same place."""
    _check_sizes(prediction, truth)
    predicted = _shares(prediction)
    return namespace(predicted).minimum(predicted, _shares(truth)).sum(axis=(-2, -1))


def bc(prediction: AnyArray, truth: AnyArray) -> AnyArray:
    """The Bhattacharyya coefficient."""
    _check_sizes(prediction, truth)
    return (_shares(prediction) ** 0.5 * _shares(truth) ** 0.5).sum(axis=(-2, -1))


def kld(prediction: AnyArray, truth: AnyArray, convention: str = "sphere") -> AnyArray:
    """The Kullback-Leibler divergence (truth ‖ prediction), in nats."""
    _check_sizes(prediction, truth)
    if convention == "published":
        prediction, truth = (255 * _as_maps(truth)).round(), prediction
    elif convention != "sphere":
        raise unknown("metric convention", convention, CONVENTIONS)
    predicted, true = _shares(prediction), _shares(truth)
    ratio = (true + _EPSILON) / (predicted + _EPSILON)
    return (true * namespace(ratio).log(ratio)).sum(axis=(-2, -1))


def _pixels(maps: np.ndarray, points: AnyArray) -> tuple[np.ndarray, np.ndarray]:
    """The flat index of each point's pixel, and whether the point is there."""
    points = np.asarray(points, float)
    points = points.reshape(0, 2) if points.shape == (0,) else points
    if points.ndim < 2 or points.shape[-1] != 2 or (np.abs(points - 0.5) > 1.5).any():
        raise ValueError(f"Points must be [M, 2] as (u, v) in 0..1, but got {points!r}.")
    present = ~np.isnan(points).any(axis=-1)
    rows, columns = Grid(*maps.shape[-2:]).pixels_at(np.nan_to_num(points))
    return rows * maps.shape[-1] + columns, present


def _mean_at(maps: np.ndarray, points: AnyArray) -> np.ndarray:
    pixels, present = _pixels(maps, points)
    leading = np.broadcast_shapes(maps.shape[:-2], pixels.shape[:-1])
    flat = np.broadcast_to(maps, leading + maps.shape[-2:]).reshape(*leading, -1)
    values = np.take_along_axis(flat, np.broadcast_to(pixels, leading + pixels.shape[-1:]), -1)
    return (values * present).sum(axis=-1) / np.maximum(present.sum(axis=-1), 1)


def nss(prediction: AnyArray, points: AnyArray, convention: str = "sphere") -> np.ndarray:
    """Normalised scanpath saliency: the mean z-score of the map at the points."""
    return _mean_at(_z_scores(np.asarray(prediction), convention)[0], points)


def information_gain(prediction: AnyArray, baseline: AnyArray, points: AnyArray) -> np.ndarray:
    """The bits for each point that `prediction` gains over `baseline`."""
    _check_sizes(prediction, baseline)
    predicted, expected = _shares(np.asarray(prediction)), _shares(np.asarray(baseline))
    return _mean_at(np.log2((predicted + _EPSILON) / (expected + _EPSILON)), points)


class Ranking:
    """One map's pixels from most to least salient, to answer for many sets of points."""

    def __init__(self, prediction: Float[np.ndarray, "H W"], convention: str = "sphere") -> None:
        self._map, weights = _weighted(np.asarray(prediction), convention)
        self._weights = np.repeat(weights.astype(float), self._map.shape[1])
        order = np.argsort(-self._map, axis=None)
        self._negated = -self._map.flat[order]
        self._selected = np.concatenate([[0], np.cumsum(self._weights[order])])

    def _place(self, points: AnyArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The points' pixels, and the shares of the sphere above and not below each."""
        pixels, present = _pixels(self._map, points)
        negated = -self._map.flat[pixels[present]]
        above = self._selected[np.searchsorted(self._negated, negated, "left")]
        through = self._selected[np.searchsorted(self._negated, negated, "right")]
        return pixels[present], above, through

    def auc(self, points: AnyArray) -> float:
        pixels, _, through = self._place(points)
        fixated, first = np.unique(pixels, return_index=True)
        unfixated = self._selected[-1] - self._weights[fixated].sum()
        if not len(pixels) or unfixated < 1e-9:
            return 0.5
        levels = np.unique(through)[:, None]
        hits = (through <= levels).mean(axis=1)
        misses = (levels[:, 0] - (through[first] <= levels) @ self._weights[fixated]) / unfixated
        return float(np.trapezoid(np.r_[0, hits, 1], np.r_[0, misses, 1]))

    def roc(self, points: AnyArray, shares: Float[np.ndarray, " S"]) -> Float[np.ndarray, " S"]:
        """The share of the points caught by selecting each of `shares` of the sphere."""
        _, above, through = self._place(points)
        if not len(above):
            return shares
        # Pixels of equal value are selected in no particular order.
        return ((shares[:, None] - above) / (through - above)).clip(0, 1).mean(axis=1)


def auc(prediction: AnyArray, points: AnyArray, convention: str = "sphere") -> np.ndarray:
    """AUC-Judd: thresholds at the points' values, against the area that no point falls on."""
    each = np.vectorize(
        lambda one, where: Ranking(one, convention).auc(where), [float], signature="(h,w),(m,2)->()"
    )
    points = np.asarray(points, float)
    return each(prediction, points if points.size else np.full((1, 2), np.nan))[()]
