"""A model's size and arithmetic, found without running it."""

import math
from typing import Any

import jax
from jax.extend import core

from avsal_jax.models.base import SaliencyModel


def _flops(jaxpr: core.Jaxpr) -> int:
    """Of products and convolutions. A spherical conv counts as the direct sum that it equals."""
    total = 0
    for equation in jaxpr.eqns:
        shapes = [getattr(value.aval, "shape", ()) for value in equation.invars]
        outputs = sum(getattr(value.aval, "size", 0) for value in equation.outvars)
        name, params = equation.primitive.name, equation.params
        if name == "dot_general":
            (contracted, _), _ = params["dimension_numbers"]
            total += 2 * outputs * math.prod(shapes[0][axis] for axis in contracted)
        elif name == "conv_general_dilated" or params.get("name") == "conv":
            total += 2 * outputs * math.prod(shapes[-1][:-1])
        else:
            total += params.get("length", 1) * sum(map(_flops, core.jaxprs_in_params(params)))
    return total


def describe(model: SaliencyModel) -> dict[str, Any]:
    """`flops` are for one window's forward pass, without its features."""
    inputs = model.needs.blank()
    variables = jax.eval_shape(model.init, jax.random.key(0), inputs)
    groups = {
        name: sum(leaf.size for leaf in jax.tree.leaves(group))
        for name, group in variables["params"].items()
    }
    needs = model.needs
    return {
        "parameters": sum(groups.values()),
        "parameter_groups": groups,
        "flops": _flops(jax.make_jaxpr(model.apply)(variables, inputs).jaxpr),
        "frames": needs.blank_window().frames.shape,
        "features": jax.tree.map(lambda array: list(array.shape[1:]), inputs.features),
        "maps": jax.eval_shape(model.apply, variables, inputs).shape[1:],
    }
