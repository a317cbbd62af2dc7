"""The weights that a run starts from."""

import logging

import flax.traverse_util
import numpy as np

from avsal_jax.checkpoints import Checkpoint
from avsal_jax.errors import UserError
from avsal_jax.models.base import SCREEN_BIAS, SaliencyModel, Variables, initial_variables

log = logging.getLogger(__name__)


def starting_variables(model: SaliencyModel, seed: int, source: Checkpoint | None) -> Variables:
    """Fresh variables, or those of `source`. A whole group of parameters may come or go."""
    fresh = initial_variables(model, seed)
    if source is None:
        return fresh
    # A centre bias belongs to its run's own datasets.
    shared = (fresh["params"].keys() & source.variables["params"].keys()) - {SCREEN_BIAS}
    wanted, given = (
        {
            path: array
            for path, array in flax.traverse_util.flatten_dict(tree).items()
            if path[1] in shared
        }
        for tree in (fresh, source.variables)
    )

    def shape(tree: dict[tuple[str, ...], np.ndarray], path: tuple[str, ...]) -> object:
        return np.shape(tree[path]) if path in tree else "missing"

    misfits = [
        f"{'/'.join(path)} is {shape(given, path)} there and {shape(wanted, path)} here"
        for path in wanted | given
        if shape(wanted, path) != shape(given, path)
    ]
    if misfits or not shared - {"position_prior"}:
        cause = misfits[0] if misfits else "they share no group of parameters"
        raise UserError(
            f"train.init_from: the arrays of {source.path} do not fit this model; {cause}. "
            "Use its config."
        )
    source.check_extractors(model.needs)
    if new := sorted(fresh["params"].keys() - shared - {SCREEN_BIAS}):
        log.info("Not in %s, and so starting afresh: %s", source.path, ", ".join(new))
    return fresh | flax.traverse_util.unflatten_dict(flax.traverse_util.flatten_dict(fresh) | given)
