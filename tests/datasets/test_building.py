import gc
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow_datasets as tfds

import avsal_jax
from avsal_jax.datasets import staging
from avsal_jax.datasets.description import description_of
from avsal_jax.datasets.fingerprints import Sources
from avsal_jax.datasets.prepare import builder_of, prepare_dataset
from avsal_jax.datasets.store import BuiltDataset
from avsal_jax.datasets.survey import describe
from avsal_jax.errors import UserError
from avsal_jax.gaze.reading import read_gaze
from avsal_jax.media.frames import read_frames
from avsal_jax.media.source import probe


@pytest.fixture
def raw(raw_scenes, tmp_path):
    return Path(shutil.copytree(raw_scenes, tmp_path / "raw"))


@pytest.fixture
def decoded(monkeypatch):
    """The names of the videos that builds decode."""
    names = []

    def spy(source, height, **how):
        names.append(source.path.stem)
        return read_frames(source, height, **how)

    monkeypatch.setattr(staging, "read_frames", spy)
    return names


def build(raw, name="folder", height=16, **changes):
    data = {
        "name": name,
        "manual_dir": str(raw),
        "data_dir": str(raw.parent / "data"),
        "max_videos": 0,
    }
    return prepare_dataset(data | changes, height)


def check_whole(dataset, raw):
    """Every stored frame is what prediction reads from the file, with the table's gaze."""
    for video in dataset.split("all"):
        expected = list(read_frames(probe(raw / "videos" / f"{video.name}.mp4"), video.height))
        np.testing.assert_equal(list(map(tuple, video.frames())), list(map(tuple, expected)))
        np.testing.assert_equal(
            video.truth.points, read_gaze(raw / "gaze" / f"{video.name}.csv").per_frame(video.times)
        )


def test_a_build_holds_what_prediction_sees_and_opens_with_plain_tfds(raw):
    dataset = build(raw)
    assert {split: len(videos) for split, videos in dataset.splits.items()} == {
        "train": 4,
        "validation": 2,
        "test": 3,
    }
    check_whole(dataset, raw)
    record = tfds.builder_from_directory(dataset.path).as_data_source("test")[25]
    video = dataset.split("test")[1]
    assert (record["video"].decode(), record["time"]) == (video.name, video.times[1])
    np.testing.assert_equal(record["gaze"], video.truth.points[1])


def test_building_needs_no_tensorflow(raw):
    program = (
        "import sys; from tests.datasets.test_building import build, Path;"
        f"build(Path({str(raw)!r})); assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parents[2])
    assert (raw.parent / "data/folder/16x32/1.0.0/manifest.json").exists()


def test_every_problem_is_listed_before_anything_is_decoded(raw, decoded):
    (raw / "gaze/train-000.csv").unlink()
    (raw / "videos/train-001.mp4").write_bytes(b"")
    (raw / "gaze/train-001.csv").write_text("viewer,frame,u,v\na,0,640,320\n")
    (raw / "gaze/train-002.csv").write_text("viewer,time,u,v\na,0,.5,.5\na,1900,.5,.5\n")
    (raw / "videos/test-000.mp4").unlink()
    with (raw / "splits.csv").open("a") as file:
        file.write("ghost,test\ntest-001,train\n")
    with pytest.raises(UserError, match="7 problems") as raised:
        build(raw)
    for cause in (
        "has no gaze",
        "is empty",
        "u runs from 640",
        "to 1900 s",
        "has no video",
        "'ghost'",
        "in both",
    ):
        assert cause in str(raised.value)
    assert not decoded


def test_an_interrupted_build_looks_unfinished_and_keeps_finished_videos(raw, decoded, monkeypatch):
    examples = staging.Stage.examples

    def interrupted(stage):
        if stage.job.split == "test":
            raise KeyboardInterrupt
        return examples(stage)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(staging.Stage, "examples", interrupted)
        build(raw)
    assert not list((raw.parent / "data").rglob("manifest.json"))
    check_whole(build(raw), raw)
    assert len(decoded) == 9


def test_changes_are_never_missed_and_only_changed_videos_are_decoded_again(raw, decoded):
    identities = [build(raw).identity]
    os.utime(raw / "videos/train-000.mp4")
    assert build(raw).identity == identities[0]
    assert len(decoded) == 9

    table = raw / "gaze/train-000.csv"
    before = table.stat()
    table.write_bytes(table.read_bytes().replace(b",0.5", b",0.6"))
    os.utime(table, ns=(before.st_atime_ns, before.st_mtime_ns))
    identities.append(build(raw, manual_dir="").identity)
    assert len(decoded) == 9

    shutil.copy(raw / "videos/test-000.mp4", raw / "videos/train-001.mp4")
    with (raw / "videos/train-001.mp4").open("ab") as file:
        file.write(b"\0\0\0\x08free")
    check_whole(build(raw), raw)
    assert decoded[9:] == ["train-001"]

    (raw / "dataset.toml").write_text("[trim]\nskip_seconds = 0.5\nmax_frames = 10\n")
    trimmed = build(raw)
    assert np.flatnonzero(trimmed.split("test")[0].truth.known).tolist() == list(range(6, 16))
    assert len({*identities, trimmed.identity}) == 3


def test_a_build_outlives_its_raw_folder_and_is_not_replaced_by_anothers(raw):
    identity = build(raw).identity
    moved = raw.rename(raw.with_name("moved"))
    assert build(moved).identity == build(raw, manual_dir="").identity == identity
    (moved / "dataset.toml").write_text("[trim]\nmax_frames = 5\n")
    with pytest.raises(UserError, match="another data_dir"):
        build(moved)


def test_splits_as_a_spreadsheet_saves_them_or_by_default(raw):
    (raw / "splits.csv").write_text(
        "My splits\n\nVideo;Split\nTRAIN-000.mp4;Train\ntest-002; val\n"
    )
    assert {split: [v.name for v in videos] for split, videos in build(raw).splits.items()} == {
        "train": ["train-000"],
        "validation": ["test-002"],
    }
    (raw / "splits.csv").unlink()
    assert [len(videos) for videos in build(raw).splits.values()] == [7, 1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[gaze]\ntime_units = 'ms'", "Did you mean 'time_unit'"),
        ("audio_format = 'fuma'", r"belongs under \[media\]"),
        ("[trim]\nmax_frames = 'all'", "max_frames cannot be 'all'. Expected `int`"),
        ("[trim]\nskip_seconds = -1", "skip_seconds cannot be -1"),
        ("[media]\nfps = nan", "fps cannot be nan"),
        ("[splits]\nfold = 0", "fold under .splits. has no effect"),
        ("[gaze]\ncondition = 'head'", "condition under .gaze. has no effect"),
        ("[gaze]\nwidth = 1920\nheight = 960", "go together"),
        ("[media]\naudio_format = 'ambi'", "Did you mean 'ambix'"),
        ("[gaze", "line 1|end of document"),
    ],
)
def test_mistakes_in_dataset_toml(raw, text, message):
    (raw / "Dataset.TOML").write_text(text)
    with pytest.raises(UserError, match=f"Dataset.TOML.*({message})"):
        build(raw)


def test_beam_builds_the_same_dataset(raw):
    pytest.importorskip("apache_beam")
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    builder = builder_of("folder")(data_dir=raw.parent / "data", config="16x32")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(manual_dir=raw, beam_runner=FnApiRunner())
    )
    check_whole(BuiltDataset(Path(builder.data_dir)), raw)


def test_the_stock_tfds_command(raw):
    pytest.importorskip("apache_beam")
    command = [
        Path(sys.executable).with_name("tfds"),
        "build",
        Path(avsal_jax.__file__).parent / "datasets/folder",
    ]
    subprocess.run([*command, "--manual_dir", raw, "--data_dir", raw.parent / "data"], check=True)
    dataset = build(raw, height=128, manual_dir="")
    assert json.loads((dataset.path / "manifest.json").read_text())["format_version"] == 2
    check_whole(dataset, raw)


def test_a_rebuild_leaves_the_shards_that_a_run_is_reading(raw):
    reading = build(raw)
    expected = list(read_frames(probe(raw / "videos/test-000.mp4"), 16))
    (raw / "splits.csv").write_text("video,split\ntrain-000,test\ntrain-001,train\n")
    assert [video.name for video in build(raw).split("test")] == ["train-000"]
    np.testing.assert_equal(
        *(list(map(tuple, f)) for f in (reading.split("test")[0].frames(), expected))
    )
    # On NFS, an open file does not outlive its deletion on another machine.
    assert len(list(reading.path.parent.glob("replaced.*/*array_record*"))) == 3
    del reading
    gc.collect()
    assert not list(build(raw).path.parent.glob("replaced.*"))


def test_editing_a_reader_builds_again_without_decoding_again(raw, decoded, tmp_path):
    def built_with(expression):
        path = tmp_path / "reader.py"
        path.write_text(
            "import dataclasses\n"
            "from avsal_jax.datasets.folder import description\n"
            "class Dataset(description.Dataset):\n"
            "    def read_gaze(self, recording):\n"
            "        gaze = super().read_gaze(recording)\n"
            f"        return dataclasses.replace(gaze, points={expression})\n"
        )
        spec = importlib.util.spec_from_file_location("edited_reader", path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        with mock.patch.object(builder_of("folder"), "description", module.Dataset):
            return build(raw)

    first, second = built_with("gaze.points"), built_with("1 - gaze.points")
    np.testing.assert_allclose(
        second.split("test")[0].truth.points, 1 - first.split("test")[0].truth.points, atol=1e-5
    )
    assert first.gaze_digest != second.gaze_digest
    assert len(decoded) == 9


def test_links_that_lead_round_in_circles_do_not_hang(raw):
    for link, target in {
        "videos/up": "..",
        "videos/self": ".",
        "gaze/far_up": "../..",
        "gaze/loop": "loop",
        **{f"extra/{a}/to_{b}": f"../{b}" for a in range(12) for b in range(12)},
    }.items():
        (raw / link).parent.mkdir(parents=True, exist_ok=True)
        (raw / link).symlink_to(target)
    (raw / "videos").rename(raw.with_name("elsewhere"))
    (raw / "videos").symlink_to("../elsewhere")
    assert len(build(raw).split("all")) == 9


@pytest.mark.parametrize("other", ["videos/day2/walk/0.png", "videos/walk.mp4"])
def test_two_videos_of_one_name_are_refused(raw, other):
    for name in ("videos/day1/walk/0.png", other):
        (raw / name).parent.mkdir(parents=True, exist_ok=True)
        (raw / name).touch()
    with pytest.raises(UserError, match="walk.* share one name"):
        build(raw)


def test_the_identity_of_a_raw_folder_is_the_one_that_stored_runs_hold(tmp_path):
    for name in ("videos/a.mp4", "gaze/a.csv"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(name)
    (tmp_path / "dataset.toml").write_text(
        "[gaze]\nx = 'X'\ny = 'Y'\nunit = 'Pixels'\nwidth = 1920\nheight = 960.0\nlost = -9\n"
        "[media]\nfps = 25\naudio_format = 'FuMa'\n[trim]\nskip_seconds = 2\n[splits]\ntest = [7]"
    )
    sources = Sources.of(describe(description_of("folder"), tmp_path), tmp_path / "memo")
    assert sources.identity == "d7485b95ba98e3636bce2cff"  # as version 0.1.0 computes it
