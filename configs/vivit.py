"""The transformer paper's model: trained on VR-EyeTracking, tested on all of Sports-360.

    python -m avsal_jax.main --config=vivit --workdir=runs/vivit \\
        --config.data.manual_dir=VR_EYETRACKING --config.evaluation.manual_dir=SPORTS360

The paper gives six layers and no other size or schedule, so those below are ours: ViT-S' width on
ViViT's 2×16×16 patches. It wants a GPU. No score has been measured, for want of the datasets.
"""

from ml_collections import ConfigDict

from avsal_jax import config

VARIANTS = {
    "prior": {"model.prior": True},
    "no_augmentation": {"data.yaw": "none", "data.mirror": False},
    "bce": {"train.loss": "bce"},
    "kl_cc": {"train.loss": "kl_cc", "model.activation": "softmax"},
}


def get_config(variant: str = "") -> ConfigDict:
    base = config.defaults(
        name="vivit",
        window=16,
        patch=16,
        patch_frames=2,
        features=384,
        heads=6,
        layers=6,
        blur=3.0,
        output_bias=-3.0,
    )
    run = {
        "data.name": "vr_eyetracking",
        "train.epochs": 30,
        "train.batch_size": 8,
        "train.loss": "mse",
        "train.learning_rate": 3e-4,
        "train.schedule": "cosine",
        "train.warmup_steps": 1000,
        "train.weight_decay": 0.05,
        "train.clip_norm": 1.0,
        "evaluation.dataset": "sports360",
        "evaluation.split": "all",
    }
    return config.changed(base, run, *config.variants(VARIANTS, variant))
