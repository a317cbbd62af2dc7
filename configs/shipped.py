"""Makes the shipped model from public eye-tracking data, and scores it on viewers in headsets.

    python -m avsal_jax.main --config=shipped --workdir=runs/shipped --config.data.manual_dir=DATA
    avsal export runs/shipped -o avsal_jax/shipped --overwrite

docs/model_card.md says what DATA holds, how long this takes and what it scores. Each part is fitted
to the data that can teach it, and frozen after that: the position prior, then appearance, and last,
in the work folder itself, motion.
"""

from ml_collections import ConfigDict

from avsal_jax import config

_ONE_FRAME = {"model.window": 1, "model.hidden": 0, "model.blur": 0.0, "train.stages": ""}
_AS_FITTED = {"model.sharpness": 1.0, "model.latitude_power": 1.0, "model.front_power": 1.0}
VARIANTS = {
    "prior": _ONE_FRAME
    | _AS_FITTED
    | {
        "data.mix": "vr_eyetracking_positions=vr-eyetracking",
        "train.frozen": "appearance",
        "train.steps": 400,
        "train.batch_size": 1,
        "train.learning_rate": 0.05,
        "train.weight_decay": 0.0,
    },
    "appearance": _ONE_FRAME
    | _AS_FITTED
    | {
        "data.mix": "osie=osie*1.4,free_viewing=photos/scenes,free_viewing=photos/crowds",
        "train.frozen": "position_prior",
        "train.steps": 600,
        "train.batch_size": 16,
        "train.learning_rate": 0.05,
        "train.weight_decay": 0.2,
        "train.checkpoint_every": 600,
    },
}


def get_config(variant: str = "") -> ConfigDict:
    readout = config.config_module("readout")
    motion = {
        "data.mix": "free_viewing=planar-video",
        "data.yaw": "none",
        "data.mirror": False,
        "train.stages": "shipped:prior shipped:appearance",
        "train.frozen": "appearance position_prior",
        "train.steps": 250,
        "train.learning_rate": 5e-3,
        # A screen's viewers follow motion more tightly than a headset's, so it is held back.
        "train.weight_decay": 8.0,
        "train.front_prior": 0.3,
        "evaluation.dataset": "headset_viewers",
    }
    chosen = config.variants(VARIANTS, variant)
    return config.changed(readout.get_config(), readout.SHIPPED, motion, *chosen)
