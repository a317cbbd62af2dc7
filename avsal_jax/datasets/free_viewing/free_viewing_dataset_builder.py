"""What `tfds build avsal_jax/datasets/free_viewing` loads."""

from avsal_jax.datasets.builder import SaliencyBuilder
from avsal_jax.datasets.free_viewing.description import Dataset


class Builder(SaliencyBuilder):
    description = Dataset
