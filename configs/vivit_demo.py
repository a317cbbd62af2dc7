"""The transformer, small, on the synthetic scenes.

    python -m avsal_jax.main --config=vivit_demo --workdir=runs/vivit_demo

A few minutes on 2 CPU cores; docs/results.md has its scores. It hears nothing, so at best it
finds the discs and favours the one that moves.
"""

from ml_collections import ConfigDict

from avsal_jax import config


def get_config(variant: str = "") -> ConfigDict:
    vivit = config.config_module("vivit")
    small = {
        "model.height": 32,
        "model.window": 6,
        "model.patch": 4,
        "model.patch_frames": 6,
        "model.features": 64,
        "model.heads": 2,
        "data.name": "synthetic",
        "data.window_stride": 1,
        "train.steps": 800,
        "train.learning_rate": 2e-3,
        "train.warmup_steps": 100,
        "train.checkpoint_every": 200,
        "evaluation.dataset": "",
        "evaluation.split": "test",
    }
    return config.changed(vivit.get_config(), small, *config.variants(vivit.VARIANTS, variant))
