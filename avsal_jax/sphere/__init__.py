"""Pure functions on the equirectangular grid.

Those that need JAX are imported on first use, so that reading a file does not wait for it.
"""

import importlib
from typing import TYPE_CHECKING, Any

from avsal_jax.sphere.grid import Grid
from avsal_jax.sphere.resampling import blur, resize, resize_maps
from avsal_jax.sphere.sound import energy_map

if TYPE_CHECKING:
    from avsal_jax.sphere.convolution import conv
    from avsal_jax.sphere.density import gaze_density
    from avsal_jax.sphere.pooling import max_pool

__all__ = [
    "Grid",
    "blur",
    "conv",
    "energy_map",
    "gaze_density",
    "max_pool",
    "resize",
    "resize_maps",
]
_NEED_JAX = {"conv": "convolution", "gaze_density": "density", "max_pool": "pooling"}


def __getattr__(name: str) -> Any:
    if name in _NEED_JAX:
        return getattr(importlib.import_module(f"{__name__}.{_NEED_JAX[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
