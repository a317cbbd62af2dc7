"""What `tfds build avsal_jax/datasets/sports360` loads."""

from avsal_jax.datasets.builder import SaliencyBuilder
from avsal_jax.datasets.sports360.description import Dataset


class Builder(SaliencyBuilder):
    description = Dataset
