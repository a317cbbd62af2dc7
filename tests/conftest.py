import functools
import itertools
import os
from pathlib import Path

import hypothesis
import jaxtyping
import pytest

# Shapes in annotations are enforced here, and cost users nothing. An int will do for a float.
_CHECKER = "beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))"
jaxtyping.install_import_hook(["avsal_jax.sphere", "avsal_jax.models.layers"], _CHECKER)

hypothesis.settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _own_folders(tmp_path_factory):
    """Keeps builds out of the user's home, and shares compiled programs with subprocesses."""
    import jax

    base = tmp_path_factory.getbasetemp()
    cache = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")
    os.environ |= {"TFDS_DATA_DIR": str(base / "tfds"), "JAX_COMPILATION_CACHE_DIR": cache}
    jax.config.update("jax_compilation_cache_dir", cache)


@pytest.fixture(scope="session")
def real_data():
    """The folder of other people's files, which is never committed."""
    folder = os.environ.get("AVSAL_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("AVSAL_TEST_DATA names no folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def raw_scenes(tmp_path_factory):
    """A few synthetic scenes as a raw folder. Tests that change it work on a copy."""
    from avsal_jax.datasets.synthetic.scenes import write_scenes

    folder = tmp_path_factory.mktemp("raw")
    write_scenes(folder, {"train": 4, "validation": 2, "test": 3})
    return folder


@pytest.fixture(scope="session")
def tiny(raw_scenes, tmp_path_factory):
    """Overrides of the demo config for the smallest U-Net that has every part."""
    return {
        "model.height": 16,
        "model.channels": "4,4",
        "model.window": 2,
        "model.spectrogram": False,
        "data.name": "folder",
        "data.manual_dir": str(raw_scenes),
        "data.data_dir": str(tmp_path_factory.mktemp("built")),
        "train.steps": 40,
        "train.checkpoint_every": 10,
        "train.learning_rate": 0.02,
    }


@pytest.fixture(scope="session")
def trained(tiny, tmp_path_factory):
    """The work folder of a finished run of the tiny model. Tests that change it work on a copy."""
    from avsal_jax.config import load_config
    from avsal_jax.training.loop import train_and_evaluate

    workdir = tmp_path_factory.mktemp("run")
    train_and_evaluate(load_config("demo", tiny), workdir)
    return workdir


@pytest.fixture
def avsal(capsys):
    """Runs the `avsal` command in this process, and returns its stdout."""
    from avsal_jax import cli

    def run(*arguments):
        capsys.readouterr()
        cli.main([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return run


@pytest.fixture(scope="session")
def encoder_with(tmp_path_factory):
    """Gives a folder with random weights for DINOv2-small's first two layers, from a seed."""
    import numpy as np
    import safetensors.numpy

    shapes = {
        "embeddings.patch_embeddings.projection": (384, 3, 14, 14),
        "layernorm": (384,),
        **{
            f"encoder.layer.{layer}.{name}": shape
            for layer in range(2)
            for name, shape in {
                **dict.fromkeys(("norm1", "norm2"), (384,)),
                **{f"attention.attention.{part}": (384, 384) for part in ("query", "key", "value")},
                "attention.output.dense": (384, 384),
                "mlp.fc1": (1536, 384),
                "mlp.fc2": (384, 1536),
            }.items()
        },
    }

    @functools.cache
    def write(seed):
        rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("encoder")
        arrays = {
            "embeddings.position_embeddings": rng.normal(0, 0.01, (1, 17, 384)),
            "embeddings.cls_token": np.zeros((1, 1, 384)),
        }
        for name, shape in shapes.items():
            arrays[f"{name}.weight"] = rng.normal(len(shape) == 1, 0.03, shape)
            arrays[f"{name}.bias"] = rng.normal(0, 0.3, shape[0])
        for layer, branch in itertools.product((0, 1), (1, 2)):
            arrays[f"encoder.layer.{layer}.layer_scale{branch}.lambda1"] = np.full(384, 0.1)
        safetensors.numpy.save_file(
            {k: np.float32(v) for k, v in arrays.items()}, folder / "model.safetensors"
        )
        return folder

    return write
