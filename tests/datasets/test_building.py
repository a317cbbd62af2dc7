import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds

import avsal_jax
from avsal_jax.datasets import staging
from avsal_jax.datasets.prepare import builder_of, prepare_dataset
from avsal_jax.datasets.store import BuiltDataset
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

    def spy(source, height):
        names.append(source.path.stem)
        return read_frames(source, height)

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
            video.gaze, read_gaze(raw / "gaze" / f"{video.name}.csv").per_frame(video.times)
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
    np.testing.assert_equal(record["gaze"], video.gaze[1])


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
    assert np.flatnonzero(trimmed.split("test")[0].watched).tolist() == list(range(6, 16))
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
        ("[trim]\nmax_frames = '600'", "must be of type int"),
        ("[media]\naudio_format = 'ambi'", "Did you mean 'ambix'"),
        ("[gaze", "line 1|end of document"),
    ],
)
def test_mistakes_in_dataset_toml(raw, text, message):
    (raw / "dataset.toml").write_text(text)
    with pytest.raises(UserError, match=f"dataset.toml.*({message})"):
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
    assert json.loads((dataset.path / "manifest.json").read_text())["format_version"] == 1
    check_whole(dataset, raw)
