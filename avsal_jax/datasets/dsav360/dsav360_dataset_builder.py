"""What `tfds build avsal_jax/datasets/dsav360` loads."""

from avsal_jax.datasets.builder import SaliencyBuilder
from avsal_jax.datasets.dsav360.description import Dataset


class Builder(SaliencyBuilder):
    description = Dataset
