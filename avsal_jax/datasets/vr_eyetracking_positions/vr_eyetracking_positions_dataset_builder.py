"""What `tfds build avsal_jax/datasets/vr_eyetracking_positions` loads."""

from avsal_jax.datasets.builder import SaliencyBuilder
from avsal_jax.datasets.vr_eyetracking_positions.description import Dataset


class Builder(SaliencyBuilder):
    description = Dataset
