"""Each public dataset goes from a raw folder to a training step, on real gaze if at hand."""

import functools
import pickle
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from avsal_jax import metrics, sphere
from avsal_jax.datasets.asod60k import description as asod60k
from avsal_jax.datasets.batches import Augmentation, TrainingWindows, batches
from avsal_jax.datasets.dsav360.description import Dataset as DSav360
from avsal_jax.datasets.vr_eyetracking.description import TEST_IDS
from avsal_jax.errors import UserError
from avsal_jax.models.base import build_model, initial_variables
from avsal_jax.sphere.grid import Grid
from avsal_jax.training.optimizer import Recipe
from avsal_jax.training.step import State, make_step
from tests.datasets.test_building import build
from tests.media import forms


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "raw"


def video(path, seconds, rate=10, tracks=()):
    """A ramp, which no check would pass as a panorama: a builder declares its projection."""
    path.parent.mkdir(parents=True, exist_ok=True)
    ramp = np.broadcast_to(np.arange(0, 256, 8, np.uint8)[:, None], (16, 32, 3))
    count = round(seconds * rate)
    forms.write(
        path, [ramp] * count, tracks, times=np.arange(count) / rate, rate=rate, preset="ultrafast"
    )


def table(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@functools.cache
def trainer():
    sizes = {
        "height": 16,
        "window": 2,
        "patch": 8,
        "features": 8,
        "heads": 1,
        "layers": 1,
        "blur": 0,
    }
    model = build_model({"name": "vivit", **sizes})
    return (
        model,
        jax.device_get(initial_variables(model, 0)),
        make_step(model, Recipe(learning_rate=0.01)),
    )


def check_trains(dataset):
    model, variables, step = trainer()
    windows = TrainingWindows(dataset.split("all"), model.needs, 0, Augmentation())
    batch = jax.tree.map(lambda x: x[None, None], next(batches([windows], 2, seed=0)))
    # One number of viewers for all datasets spares a compilation for each.
    spare = [(0, 0)] * 4 + [(0, 64 - batch.gaze.shape[4]), (0, 0)]
    batch = batch._replace(gaze=np.pad(batch.gaze, spare, constant_values=np.nan))
    state, first = step(State.fresh(variables), batch, np.zeros(1))
    assert step(state, batch, np.zeros(1))[1]["loss"] < first["loss"]


def test_asod60k(raw):
    for name in ("_band", "_Ellen2"):
        video(raw / f"Videos/{name}.mp4", 3)
        forms.write(
            raw / f"{name}.wav",
            [],
            [forms.track(forms.ambix(seconds=3) * np.float32([[0.5], [1], [1], [1]]), "pcm_s16le")],
        )
        for folder, latitude in (("with_sound_csv", 0.75), ("without_sound_csv", 0.5)):
            rows = "".join(
                f"{ms},{-9 if ms == 2500 else 0.25},{-9 if ms == 2500 else latitude}\n"
                for ms in range(0, 3000, 100)
            )
            table(
                raw / folder / name / "viewer1.csv", "Stamp,EF_longitude_w,EF_latitude_h\n" + rows
            )
    with pytest.raises(
        UserError, match=r"(?s)1 problem.*header 'Stamp,EF_longitude_w.*\[gaze\].*origin = "
    ):
        build(raw, "asod60k")

    table(
        raw / "dataset.toml",
        '[gaze]\ntime = "Stamp"\ntime_unit = "ms"\norigin = "bottom-left"\nlost = -9\n',
    )
    dataset = build(raw, "asod60k")
    (clip,) = dataset.split("validation")
    assert np.flatnonzero(clip.truth.known).tolist() == [20, 21, 22, 23, 24, 26, 27, 28, 29]
    np.testing.assert_allclose(clip.truth.points[20], [(0.25, 0.25)])
    assert clip.read([20])[0].moments[:, 0, 1].sum() > 0
    check_trains(dataset)


def test_asod60k_has_the_thesis_split_with_no_source_shared_with_the_test_set(real_data):
    training, held_out = (
        (real_data / f"asod60k/PAVS10K_seqs_{part}.txt").read_text().split()
        for part in ("train", "test")
    )
    splits = asod60k.Dataset(real_data, asod60k.Dataset.defaults).splits(training + held_out)
    clips = {
        split: [name for name in splits if splits[name] == split]
        for split in ("train", "validation", "test")
    }
    assert (clips["train"], len(clips["validation"]), len(clips["test"])) == (training, 13, 14)
    seen = set(map(asod60k.source_of, clips["train"] + clips["validation"]))
    assert not seen & set(map(asod60k.source_of, clips["test"]))


def test_vr_eyetracking_agrees_with_independent_maps(raw, real_data):
    shutil.copytree(
        real_data / "vr-eyetracking/Gaze_txt_files",
        raw / "Gaze_txt_files",
        copy_function=shutil.copyfile,
    )
    video(raw / "videos/videos/059.mp4", 33, rate=30)
    dataset = build(raw, "vr_eyetracking")
    (clip,) = dataset.split("test")
    distances = []
    for path in sorted((real_data / "vr-eyetracking/reference-059/fixations").iterdir())[1:]:
        reference = np.asarray(Image.open(path).convert("L"))
        ours = clip.truth.points[int(path.stem)] * reference.shape[::-1]
        theirs = np.argwhere(reference)[:, ::-1] + 0.5
        distances += list(np.nanmin(np.linalg.norm(theirs[:, None] - ours, axis=-1), axis=1))
    assert np.percentile(distances, 90) < 2
    assert len(TEST_IDS) == 74
    check_trains(dataset)


def test_sports360(raw):
    for name in ("ski", "surf"):
        (raw / name).mkdir(parents=True)
        for number in range(1, 7):
            Image.new("RGB", (32, 16), (40 * number, 0, 0)).save(raw / name / f"{number:04}.jpg")
    entries = {f"{n:04}": [(0.1 * n, 0.25), np.array([0.5, 0.5])] for n in (1, 2, 4, 6)}
    (raw / "vinfo.pkl").write_bytes(pickle.dumps({"ski": entries, "surf": entries}, protocol=2))
    dataset = build(raw, "sports360")
    (clip,) = dataset.split("test")
    np.testing.assert_allclose(
        clip.truth.points[:, 0, 0], [0.1, 0.2, np.nan, 0.4, np.nan, 0.6], rtol=1e-5
    )
    check_trains(dataset)

    (raw / "vinfo.pkl").write_bytes(pickle.dumps({"ski": print}))
    with pytest.raises(UserError, match="builtins.print, which is no plain data"):
        build(raw, "sports360")


def test_dsav360(raw):
    rows = ["video,frame,t,u,v,id,fixation,valid_fix_classification"]
    for name in ("0011", "0001"):
        video(raw / f"videos/{name}/{name}.mp4", 1.2, tracks=[forms.track(forms.ambix())])
        rows += [f"{int(name)},0,-5,0.5,0.5,7,True,True"]
        rows += [
            f"{int(name)},{frame},0,{frame / 100},0.3,7,{frame < 50},True" for frame in range(6, 72)
        ]
    table(raw / "gaze_data/all.csv", "\n".join(rows))
    dataset = build(raw, "dsav360")
    (clip,) = dataset.split("test")
    assert clip.name == "0011"
    np.testing.assert_allclose(
        clip.truth.points[:10, 0, 0], [np.nan, *np.arange(6, 50, 6) / 100, np.nan], rtol=1e-5
    )
    check_trains(dataset)


@pytest.mark.parametrize("fold", range(5))
def test_dsav360_folds_are_the_authors(raw, real_data, fold):
    from avsal_jax.datasets.survey import describe

    lists = {
        part: (real_data / f"dsav360/k_folds/{part}_{fold}.txt").read_text().strip().split(",")
        for part in ("train", "test")
    }
    table(raw / "dataset.toml", f"[splits]\nfold = {fold}")
    assert describe(DSav360, raw).splits(lists["train"] + lists["test"]) == {
        n: part for part in lists for n in lists[part]
    }


def test_av360_hm(raw, real_data):
    logs = real_data / "360av-hm/ambix/1An41lDIJ6Q"
    shutil.copytree(logs, raw / "ambix" / logs.name, copy_function=shutil.copyfile)
    video(raw / f"videos/ambix/{logs.name}.mp4", 25, tracks=[forms.track(forms.ambix())])
    dataset = build(raw, "av360_hm")
    (clip,) = dataset.split("all")
    assert clip.truth.points.shape[1] == len(list(logs.iterdir()))
    first = np.loadtxt(min(logs.iterdir(), key=lambda path: path.stem), delimiter=",", skiprows=1)
    np.testing.assert_allclose(
        clip.truth.points[100, 0], first[np.abs(first[:, 1] - 10).argmin(), 2:], atol=0.005
    )
    check_trains(dataset)


def test_salient360_agrees_with_the_fixations_of_a_still(raw, real_data):
    import pandas as pd

    shutil.copytree(real_data / "salient360", raw, copy_function=shutil.copyfile)
    video(raw / "Stimuli/4_Ocean.mp4", 20)
    dataset = build(raw, "salient360")
    (clip,) = dataset.split("all")
    stills = pd.read_csv(real_data / "vr-stills/fixations.csv").query("picture == 'ocean-14s'")
    maps = (
        sphere.gaze_density(points, Grid(32, 64))
        for points in (clip.truth.points[135:146].reshape(-1, 2), stills[["u", "v"]].to_numpy())
    )
    assert metrics.cc(*maps) > 0.85
    check_trains(dataset)
