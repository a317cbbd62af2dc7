"""What `tfds build avsal_jax/datasets/synthetic` loads."""

from avsal_jax.datasets.builder import SaliencyBuilder
from avsal_jax.datasets.synthetic.description import Dataset


class Builder(SaliencyBuilder):
    description = Dataset
