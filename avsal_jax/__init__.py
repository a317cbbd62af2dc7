"""Audio-visual saliency prediction for 360° video. Exports are imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from avsal_jax import metrics, sphere
    from avsal_jax.errors import UserError
    from avsal_jax.inference.predictor import Prediction, Predictor, load

__all__ = ["Prediction", "Predictor", "UserError", "load", "metrics", "sphere"]


def __getattr__(name: str) -> Any:
    if name in ("metrics", "sphere"):
        return importlib.import_module(f"{__name__}.{name}")
    if name in __all__:
        home = "errors" if name == "UserError" else "inference.predictor"
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
