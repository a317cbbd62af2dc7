"""The shipped model's architecture, at a small size, on the synthetic scenes.

    python -m avsal_jax.main --config=readout_demo --workdir=runs/readout_demo

A few minutes on 2 CPU cores, after an 88 MB download; docs/results.md has its scores.
"""

from ml_collections import ConfigDict

from avsal_jax import config


def get_config(variant: str = "") -> ConfigDict:
    readout = config.config_module("readout")
    small = {
        "model.height": 32,
        "model.map_height": 32,
        "model.window": 6,
        "model.view_patches": 2,
        "model.frame_rate": 12,
        "model.context": 6,
        "data.name": "synthetic",
        "train.steps": 600,
        "train.learning_rate": 1e-2,
        "train.checkpoint_every": 200,
    }
    return config.changed(readout.get_config(), small, *config.variants(readout.VARIANTS, variant))
