"""What `tfds build avsal_jax/datasets/vr_eyetracking` loads."""

from avsal_jax.datasets.builder import SaliencyBuilder
from avsal_jax.datasets.vr_eyetracking.description import Dataset


class Builder(SaliencyBuilder):
    description = Dataset
