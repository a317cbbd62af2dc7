"""The thesis' network, narrow and small, on the synthetic scenes.

    python -m avsal_jax.main --config=demo --workdir=runs/demo

A few minutes on 2 CPU cores; docs/results.md has its scores. It takes the thesis' variants.
"""

from ml_collections import ConfigDict

from avsal_jax import config


def get_config(variant: str = "") -> ConfigDict:
    thesis = config.config_module("thesis")
    small = {
        "model.height": 32,
        "model.channels": (8, 16, 24, 32),
        "model.audio_width": 4,
        "model.sound_gain": 10,
        "data.name": "synthetic",
        "data.window_stride": 1,
        "train.steps": 1100,
        "train.batch_size": 4,
        "train.learning_rate": 3e-3,
        "train.schedule": "cosine",
        "train.checkpoint_every": 100,
        "evaluation.overlay": True,
    }
    chosen = config.variants(thesis.VARIANTS, variant)
    return config.changed(thesis.get_config("any_yaw"), small, *chosen)
