import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from orbax.checkpoint import v1 as ocp

import avsal_jax
from avsal_jax import checkpoints, main
from avsal_jax.config import stored_config
from avsal_jax.datasets.store import BuiltDataset
from avsal_jax.errors import UserError

ROOT = Path(__file__).parents[1]
# Written by the release that introduced each format, and never regenerated.
STORED = ROOT / "tests/stored"


def test_imports_point_down_the_layers():
    subprocess.run(
        [Path(sys.executable).with_name("lint-imports"), "--no-cache"], cwd=ROOT, check=True
    )


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("avsal_jax.cli", ["numpy", "jax"]),
        ("avsal_jax.inference.inspection, avsal_jax.media.frames", ["jax", "pandas", "scipy"]),
        (
            "avsal_jax.training.step, avsal_jax.models.unet, avsal_jax.models.vivit, "
            "avsal_jax.models.readout",
            ["tensorflow_datasets", "grain", "av", "ml_collections"],
        ),
    ],
)
def test_light_parts_import_nothing_heavy(modules, absent):
    program = f"import sys, {modules}; print([name for name in {absent} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_describe_prints_json_and_reads_no_data(capsys):
    main.main(["--config=configs/vivit.py", "--mode=describe", "--config.model.layers", "1"])
    described = json.loads(capsys.readouterr().out)
    tokens, width = 8 * 8 * 16, 384
    products = 2 * tokens * width * (2 * 16 * 16 * 4 + 12 * width + 2 * tokens)
    assert described["flops"] == pytest.approx(products, rel=0.03)


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_opens_whole_and_predicts_the_same(version):
    dataset = BuiltDataset(STORED / f"dataset-{version}")
    model = avsal_jax.load(STORED / f"checkpoint-{version}")
    expected = np.load(STORED / f"expected-{version}.npz")
    (video,) = dataset.split("test")
    frames = list(video.frames())
    np.testing.assert_equal(video.truth.points, expected["gaze"])
    np.testing.assert_allclose(
        [frame.mel.mean() for frame in frames], expected["mel_means"], rtol=1e-6
    )
    np.testing.assert_allclose(
        [one for _, one in model.stream(frames)], expected["saliency"], rtol=1e-3
    )
    resumable = checkpoints.read(STORED / f"checkpoint-{version}", with_optimizer=True)
    assert (
        resumable.optimizer["count"]
        == resumable.progress.step
        == stored_config(resumable.config).train.steps
    )


def test_a_checkpoint_opens_with_plain_orbax_and_a_newer_format_is_refused(tmp_path):
    moved = shutil.copytree(STORED / "checkpoint-1", tmp_path / "moved")
    np.testing.assert_equal(ocp.load(moved / "variables"), checkpoints.restore(moved).variables)
    record = moved / "checkpoint.json"
    record.write_text(record.read_text().replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(UserError, match="newer avsal_jax"):
        avsal_jax.load(moved)


def test_the_architectures_examples_extend_a_copy_of_the_package(raw_scenes, tmp_path):
    for folder in ("avsal_jax", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL)
    for name, code in [*examples, ("avsal_jax/datasets/mine/__init__.py", "")]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        with (tmp_path / name).open("a", encoding="utf-8") as file:
            file.write(code)
    program = """
import sys
from avsal_jax import cli, main
data = ["name=mine", "data_dir=data", f"manual_dir={sys.argv[1]}"]
main.main(["--config=glance", "--workdir=run", *(f"--config.data.{key}" for key in data)])
cli.main(["predict", f"{sys.argv[1]}/videos/test-000.mp4", "--checkpoint=run", "-o", "a.txt"])
"""
    subprocess.run([sys.executable, "-c", program, raw_scenes], cwd=tmp_path, check=True)
    scores = json.loads((tmp_path / "run/metrics.json").read_text())["test"]
    assert scores["model"]["cc"] > scores["baselines"]["equator_prior"]["cc"] + 0.1
    assert len(list(tmp_path.glob("data/mine/features/contrast-*/*.zip"))) == 9
    assert np.loadtxt(tmp_path / "a.txt").shape == (24, 2)
