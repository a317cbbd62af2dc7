"""No spelling of an output's path, and no full disk, loses a file or leaves a broken one."""

import contextlib
import os
import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avsal_jax import checkpoints, outputs
from avsal_jax.errors import UserError
from tests.datasets.test_building import build, check_whole
from tests.media import forms
from tests.test_package import STORED

CHECKPOINT = STORED / "checkpoint-1"
# Each leads from the folder `work` back to it.
DETOURS = [
    "./",
    "nope/../",
    "keep/../",
    "../work/",
    "here/",
    "deep/../../",
    "a/b/../../",
    "../alias/",
]


def snapshot(folder):
    files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {path: path.read_bytes() for path in files if not path.is_symlink()}


@settings(max_examples=150)
@given(
    detours=st.lists(st.sampled_from(DETOURS), max_size=3),
    name=st.sampled_from(
        [
            "v.mp4",
            "soft.mp4",
            "hard.mp4",
            "old.npz",
            "keep",
            "keep/",
            "frames/0.png",
            "outside.png",
            "frames",
            ".",
            "..",
            "new.npz",
            "dangling.npz",
        ]
    ),
    absolute=st.booleans(),
    overwrite=st.booleans(),
    as_folder=st.booleans(),
)
def test_no_spelling_of_a_path_gets_past_the_guard(
    tmp_path_factory, detours, name, absolute, overwrite, as_folder
):
    work = tmp_path_factory.mktemp("spellings") / "work"
    for file in ("v.mp4", "old.npz", "keep/inner/notes.txt", "frames/0.png", "outside.png"):
        (work / file).parent.mkdir(parents=True, exist_ok=True)
        (work / file).write_text(file)
    links = {"here": ".", "deep": "keep/inner", "soft.mp4": "v.mp4", "../alias": "work"}
    for link, target in (
        links | {"dangling.npz": "new.npz", "frames/1.png": "../outside.png"}
    ).items():
        (work / link).symlink_to(target)
    (work / "hard.mp4").hardlink_to(work / "v.mp4")
    before, path = snapshot(work.parent), Path(work if absolute else "", "".join(detours) + name)

    with contextlib.chdir(work), contextlib.suppress(UserError):
        protected = outputs.Protected("v.mp4", "nope/../frames")
        target = outputs.Target(path, overwrite, protected, r".*\.png" if as_folder else None)
        with outputs.whole(target) as scratch:
            outputs.write_text(scratch / "0.png" if as_folder else scratch, "new")

    written = None
    if name in ("new.npz", "dangling.npz"):
        written = work / "new.npz/0.png" if as_folder else work / "new.npz"
    elif name == "old.npz" and overwrite and not as_folder:
        written = work / "old.npz"
    assert snapshot(work.parent) == before | ({written: b"new"} if written else {})
    assert not (work / "nope").exists()


def test_what_appears_during_the_work_is_not_replaced(tmp_path):
    with pytest.raises(UserError, match="already exists"), outputs.whole(tmp_path / "a") as scratch:
        scratch.write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert snapshot(tmp_path) == {tmp_path / "a": b"theirs"}


def test_checking_an_output_costs_the_same_for_any_number_of_inputs(tmp_path, monkeypatch):
    inputs = [tmp_path / f"{number}.mp4" for number in range(300)]
    for path in (*inputs, tmp_path / "out.npz"):
        path.touch()
    targets = [
        outputs.Target(tmp_path / "out.npz", True, outputs.Protected(*inputs[:n])) for n in (1, 300)
    ]
    calls = []
    monkeypatch.setattr(
        os, "stat", lambda *how, stat=os.stat, **named: calls.append(how) or stat(*how, **named)
    )
    targets[0].check()
    for_one = len(calls)
    targets[1].check()
    assert len(calls) == 2 * for_one > 0


@pytest.fixture
def work(tmp_path, monkeypatch):
    (tmp_path / "keep").mkdir()
    (tmp_path / "keep/notes.txt").write_text("precious")
    forms.write(tmp_path / "v.mp4", tracks=[forms.track(forms.ambix())])
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict v.mp4 -o nope/../v.mp4", "replace the input"),
        ("predict v.mp4 -o . --format mp4 --overwrite", "replace the input"),
        ("predict v.mp4 -o a.npz -o ./a.npz", "2 outputs would be written"),
        ("inspect v.mp4 -o nope/../v.mp4 --overwrite", "replace the input"),
        ("features v.mp4 -o a.npz -o b.npz", "Give -o once"),
        ("predict v.mp4 -o -", "2"),
        ("export shipped -o nope/../keep --overwrite", "never replaced"),
        ("export shipped -o v.mp4 --overwrite", "is no folder"),
        ("export shipped -o . --overwrite", "current folder"),
        ("inspect v.mp4 --height 64", "--height has no effect"),
    ],
)
def test_commands_refuse_and_change_nothing(work, avsal, command, message):
    before = snapshot(work)
    with pytest.raises(SystemExit, match=message):
        avsal(*command.split())
    assert snapshot(work) == before
    assert sorted(path.name for path in work.iterdir()) == ["keep", "v.mp4"]


def test_saving_a_checkpoint_replaces_no_folder(work):
    checkpoint = checkpoints.restore(CHECKPOINT)
    checkpoints.save(work / "saved", checkpoint)
    before = snapshot(work)
    for name in ("keep", "saved"):
        with pytest.raises(UserError, match="never replaced|already exists"):
            checkpoints.save(work / name, checkpoint)
    assert snapshot(work) == before


def test_every_repeated_output_is_written_as_it_would_be_alone(work, avsal):
    names = ["a.png", "a.npz", "a.csv"]
    flags = ["predict", "v.mp4", "--checkpoint", CHECKPOINT]
    assert avsal(*flags, *(f"-o{name}" for name in names), "-o", ".").split() == [*names, "v.npz"]
    for name in names:
        avsal(*flags, "-o", f"alone/{name}")
        assert Path("alone", name).read_bytes() == Path(name).read_bytes()


@pytest.fixture
def small_disk(tmp_path):
    """Gives a folder with so many bytes free, where a tmpfs may be mounted."""
    folder = tmp_path / "disk"
    folder.mkdir()

    @contextlib.contextmanager
    def with_room(size):
        mount = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]
        if subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("a tmpfs cannot be mounted here")
        try:
            yield folder
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)

    return with_room


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.mp4", "a.npz"])
def test_a_short_write_is_an_error(work, avsal, name):
    """A limit on a file's size cuts a write short as a full disk does, and needs no rights."""
    flags = ["predict", "v.mp4", "--checkpoint", CHECKPOINT]
    avsal(*flags, "-o", f"whole/{name}")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("whole", name).stat().st_size - 100, limits[1]))
    try:
        with pytest.raises(SystemExit, match=f"{name}: File too large"):
            avsal(*flags, "-o", f"cut/{name}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(Path("cut").iterdir())


@pytest.mark.parametrize("name", ["a.jpg", "a.mp4", "exported"])
def test_a_full_disk_is_an_error_and_leaves_nothing(work, avsal, small_disk, name, caplog):
    command = (
        ["export", CHECKPOINT]
        if name == "exported"
        else ["predict", "v.mp4", "--checkpoint", CHECKPOINT]
    )
    with small_disk(8192) as disk:
        with pytest.raises(SystemExit, match="disk space"):
            avsal(*command, "-o", disk / name)
        assert not list(disk.iterdir())
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize("size", [1_000_000, 4_200_000, 4_600_000])
def test_a_build_on_a_full_disk_is_an_error_and_can_be_finished(raw_scenes, small_disk, size):
    with small_disk(size) as disk:
        with pytest.raises((UserError, OSError), match="space"):
            build(raw_scenes, data_dir=str(disk))
        assert not list(disk.rglob("1.0.0/manifest.json"))
        subprocess.run(["mount", "-o", "remount,size=50m", disk], check=True)
        check_whole(build(raw_scenes, data_dir=str(disk)), raw_scenes)


def test_a_name_that_is_not_utf_8_goes_through_every_command(raw_scenes, tiny, tmp_path, avsal):
    raw, name = Path(shutil.copytree(raw_scenes, tmp_path / "raw")), os.fsdecode(b"caf\xe9")
    (raw / "splits.csv").unlink()
    try:
        video = (raw / "videos/test-000.mp4").rename(raw / f"videos/{name}.mp4")
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    table = (raw / "gaze/test-000.csv").rename(raw / f"gaze/{name}.csv")
    assert name in [video.name for video in build(raw).split("all")]
    assert "caf" in avsal("inspect", video)
    for form in ("npz", "mp4"):
        avsal(
            "predict", video, "-o", tmp_path / "maps", "--format", form, "--checkpoint", CHECKPOINT
        )
    assert len(np.load(tmp_path / f"maps/{name}.npz")["times"]) == 12
    avsal("score", tmp_path / f"maps/{name}.npz", table, "-o", tmp_path / name)
    assert r"caf\udce9" in (tmp_path / name / "videos.csv").read_text()
