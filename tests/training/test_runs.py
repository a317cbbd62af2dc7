import dataclasses
import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

from avsal_jax import checkpoints
from avsal_jax.config import load_config
from avsal_jax.errors import UserError
from avsal_jax.training.loop import train_and_evaluate
from avsal_jax.training.workdir import locked


@pytest.fixture
def copy(trained, tmp_path):
    return Path(shutil.copytree(trained, tmp_path / "run"))


def train(tiny, workdir, **changes):
    quick = {"evaluation.without": False, "evaluation.overlay": False}
    return train_and_evaluate(load_config("demo", tiny | quick | changes), workdir)


def launch(tiny, workdir, *flags, **changes):
    overrides = [f"--config.{key}={value}" for key, value in (tiny | changes).items()]
    command = [sys.executable, "-m", "avsal_jax.main", "--config=demo", f"--workdir={workdir}"]
    return subprocess.Popen([*command, *overrides, *flags], stdout=subprocess.PIPE, text=True)


def wait_for(process, found):
    while not found():
        assert process.poll() is None
        time.sleep(0.002)


def check_identical(workdir, trained):
    ours, theirs = checkpoints.latest(workdir), checkpoints.latest(trained)
    assert ours.progress == theirs.progress
    np.testing.assert_equal((ours.variables, ours.optimizer), (theirs.variables, theirs.optimizer))


def damage(checkpoint):
    largest = max(checkpoint.glob("variables/**/d/*"), key=lambda path: path.stat().st_size)
    data = bytearray(largest.read_bytes())
    data[len(data) // 2] ^= 0xFF
    largest.write_bytes(data)
    shutil.rmtree(checkpoint / "optimizer/state")


def test_a_run_learns_and_leaves_checkpoints_logs_scores_and_an_overlay(trained):
    scores = json.loads((trained / "metrics.json").read_text())["test"]
    assert scores["model"]["cc"] > scores["baselines"]["equator_prior"]["cc"] + 0.15
    progress = checkpoints.latest(trained).progress
    assert checkpoints.restore(trained).progress.step == progress.best_step == scores["step"]
    assert {40, 30, progress.best_step} <= set(checkpoints.saved_steps(trained))
    assert b"validation/cc" in next(trained.glob("tensorboard/*")).read_bytes()
    assert (trained / "overlay.mp4").stat().st_size > 10_000


def test_after_a_kill_during_a_save_and_a_termination_the_run_is_bit_identical(
    tiny, trained, tmp_path
):
    with launch(tiny, tmp_path) as process:
        wait_for(
            process,
            lambda: (
                checkpoints.saved_steps(tmp_path) and list(tmp_path.glob("checkpoints/.partial-*"))
            ),
        )
        process.kill()
    before = checkpoints.saved_steps(tmp_path)[0]
    with launch(tiny, tmp_path) as process:
        wait_for(process, lambda: checkpoints.saved_steps(tmp_path)[0] > before)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    train(tiny, tmp_path)
    check_identical(tmp_path, trained)
    assert not list(tmp_path.glob("checkpoints/.partial-*"))


def test_a_damaged_newest_checkpoint_costs_only_its_steps(tiny, trained, copy):
    damage(checkpoints.step_path(copy, 40))
    with pytest.raises(checkpoints.DamagedCheckpoint):
        checkpoints.restore(checkpoints.step_path(copy, 40))
    assert checkpoints.restore(copy).progress.step < 40
    train(tiny, copy)
    check_identical(copy, trained)


def test_more_steps_continue_on_the_old_schedule_and_a_full_disk_loses_nothing(
    tiny, trained, copy, monkeypatch
):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(checkpoints.ocp, "save", full)
        train(tiny, copy, **{"train.steps": 43})
    check_identical(copy, trained)
    train(tiny, copy, **{"train.steps": 43})
    continued = checkpoints.latest(copy)
    assert (
        continued.progress.step,
        continued.optimizer["count"],
        continued.progress.schedule_steps,
    ) == (43, 43, 40)


def test_a_loss_that_is_not_finite_stops_the_run_and_saves_nothing(tiny, copy):
    last = checkpoints.latest(copy)
    last.variables["params"]["head_mix"] = np.full(2, 3e38, np.float32)
    checkpoints.save(
        checkpoints.step_path(copy, 41),
        dataclasses.replace(last, progress=dataclasses.replace(last.progress, step=41)),
    )
    with pytest.raises(
        UserError, match="not finite at step 42. The checkpoint of step 41 is intact"
    ):
        train(tiny, copy, **{"train.steps": 60})
    assert checkpoints.saved_steps(copy)[0] == 41


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.aem": False}, "model.aem: True there, False here"),
        ({"seed": 1}, "seed: 0 there, 1 here"),
        ({"train.steps": 20}, "40 done there, 20 here"),
        ({"train.accumulate": 3}, "The nearest that does is 3"),
    ],
)
def test_another_run_is_refused_with_the_difference(tiny, trained, copy, changes, message):
    with pytest.raises(UserError, match=message):
        train(tiny, copy, **changes)
    check_identical(copy, trained)


def test_other_data_and_a_second_live_run_are_refused(tiny, raw_scenes, copy, tmp_path):
    raw = Path(shutil.copytree(raw_scenes, tmp_path / "raw"))
    (raw / "dataset.toml").write_text("[trim]\nmax_frames = 12")
    with pytest.raises(UserError, match="the dataset's files or settings"):
        train(tiny, copy, **{"data.manual_dir": raw, "data.data_dir": tmp_path / "data"})
    with locked(copy), pytest.raises(UserError, match="Another run is using"):
        train(tiny, copy)


def test_fine_tuning_starts_from_an_exported_checkpoint(tiny, trained, tmp_path, avsal):
    avsal("export", trained, "-o", tmp_path / "exported")
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        assert bytes(tmp_path.parent) not in file.read_bytes()
    tuning = {
        "train.init_from": tmp_path / "exported",
        "train.steps": 1,
        "train.learning_rate": 1e-6,
    }
    train(tiny, tmp_path / "tuned", **tuning, **{"model.prior": True})
    before, after = (
        checkpoints.restore(path).variables["params"] for path in (trained, tmp_path / "tuned")
    )
    np.testing.assert_allclose(after["head"], before["head"], atol=1e-5)
    with pytest.raises(UserError, match="do not fit this model"):
        train(tiny, tmp_path / "other", **tuning, **{"model.channels": "4,8"})


def test_two_processes_train_and_score_as_one_does(tiny, tmp_path):
    short = {"train.steps": 3, "train.learning_rate": 1e-4}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        flags = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--num_processes=2"]
    processes = [
        launch(tiny, tmp_path / "two", *flags, f"--process_id={rank}", **short) for rank in (0, 1)
    ]
    try:
        printed = [process.communicate(timeout=120)[0] for process in processes]
    finally:  # One that has lost the other would wait for ever.
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    assert ["3 videos, 72 frames" in text for text in printed] == [True, False]
    assert len(list(tmp_path.glob("two/tensorboard/*"))) == 1

    one = train(tiny, tmp_path / "one", **short)
    two = json.loads((tmp_path / "two/metrics.json").read_text())["test"]
    assert two["model"] == pytest.approx(one["model"], abs=1e-3)
    moments = (checkpoints.latest(tmp_path / name).optimizer["mu"] for name in ("one", "two"))
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=0.01 * np.abs(a).max()), *moments
    )
    # What two devices saved, one continues.
    assert train(tiny, tmp_path / "two", **short | {"train.steps": 4})["videos"] == 3


def test_a_run_from_before_a_model_key_existed_continues(tiny, copy):
    for path in copy.glob("checkpoints/*/checkpoint.json"):
        record = json.loads(path.read_text())
        del record["config"]["model"]["momentum"]
        path.write_text(json.dumps(record))
    with pytest.raises(UserError, match="model.momentum: 0.9 there, 0.5 here"):
        train(tiny, copy, **{"model.momentum": 0.5})
    train(tiny, copy, **{"train.steps": 41})
    assert checkpoints.saved_steps(copy)[0] == 41
