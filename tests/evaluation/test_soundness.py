"""A score is of the checkpoint, the videos and the settings that it names."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from avsal_jax import checkpoints, main
from avsal_jax.errors import UserError
from avsal_jax.evaluation import ablations
from avsal_jax.inputs import Needs
from tests.test_outputs import CHECKPOINT, snapshot
from tests.training.test_runs import train


@pytest.fixture
def run(trained, tmp_path):
    return Path(shutil.copytree(trained, tmp_path / "run"))


@pytest.fixture
def raw(raw_scenes, tmp_path):
    return Path(shutil.copytree(raw_scenes, tmp_path / "raw"))


def evaluate(workdir, *overrides, raw=None, config=()):
    overrides += (f"data.manual_dir={raw}", f"data.data_dir={raw.parent / 'data'}") if raw else ()
    flags = [f"--config.{override}" for override in ("evaluation.without=False", *overrides)]
    main.main([f"--workdir={workdir}", "--mode=evaluate", *config, *flags])
    newest = max(workdir.glob("evaluations/*/metrics.json"), key=lambda path: path.stat().st_mtime)
    (scores,) = json.loads(newest.read_text()).values()
    return scores


def rename_into_test(raw, name):
    for old, new in (
        (f"videos/{name}.mp4", "videos/new.mp4"),
        (f"gaze/{name}.csv", "gaze/new.csv"),
    ):
        (raw / old).rename(raw / new)
    (raw / "splits.csv").write_text("video,split\nnew,test\ntest-000,test\ntrain-003,train\n")


@pytest.mark.parametrize(
    ("name", "message"), [("train-001", "trained on 1"), ("validation-000", "validating on 1")]
)
def test_a_video_that_shaped_the_checkpoint_is_no_test_under_any_name(run, raw, name, message):
    rename_into_test(raw, name)
    before = snapshot(run)
    with pytest.raises(SystemExit, match=f"{message}.*test split.*new"):
        evaluate(run, raw=raw)
    assert snapshot(run) == before
    everything = evaluate(run, "evaluation.split=all", raw=raw)
    assert everything["trained_on"] == 1 + name.startswith("train")


def test_other_splits_that_hold_nothing_seen_are_scored(run, raw):
    rename_into_test(raw, "test-002")
    assert evaluate(run, raw=raw)["videos"] == 2


def test_fine_tuning_remembers_what_came_before_and_stops_before_it_trains(
    tiny, run, raw, tmp_path
):
    rename_into_test(raw, "train-001")
    checkpoints.export(run, tmp_path / "exported")
    changes = {"data.manual_dir": raw, "data.data_dir": tmp_path / "data"}
    with pytest.raises(UserError, match="trained on 1"):
        train(tiny, tmp_path / "tuned", **changes, **{"train.init_from": tmp_path / "exported"})
    assert not checkpoints.saved_steps(tmp_path / "tuned")


def test_a_checkpoint_of_format_1_is_scored_only_on_the_splits_that_it_had(tiny, run, raw):
    for path in run.glob("checkpoints/*/checkpoint.json"):
        record = json.loads(path.read_text()) | {"format_version": 1}
        for key in ("gaze", "trained_on", "validated_on", "unlisted"):
            del record["progress"][key]
        record["config"]["data"]["manual_dir"] = str(raw)
        path.write_text(json.dumps(record))
    assert evaluate(run, "evaluation.split=all", raw=raw)["trained_on"] == 4
    rename_into_test(raw, "train-001")
    with pytest.raises(SystemExit, match="too old to tell"):
        evaluate(run, raw=raw)
    assert (
        evaluate(run, f"evaluation.manual_dir={raw}", f"data.data_dir={raw.parent / 'data'}")[
            "trained_on"
        ]
        is None
    )
    changes = {"data.manual_dir": raw, "data.data_dir": raw.parent / "data", "train.init_from": run}
    with pytest.raises(UserError, match="too old to tell"):
        train(tiny, run.with_name("tuned"), **changes)


def test_another_checkpoint_is_named_and_leaves_the_runs_own_results(run, capsys):
    before = snapshot(run)
    scores = evaluate(run, f"evaluation.checkpoint={run}/checkpoints/30")
    assert snapshot(run).items() > before.items()
    assert (scores["checkpoint"], scores["step"]) == (f"{run}/checkpoints/30", 30)
    assert f"{run}/checkpoints/30, step 30" in capsys.readouterr().out
    assert len(list(run.glob("evaluations/*/report.html"))) == 2


@pytest.mark.parametrize(
    "override",
    [
        "model.aem=False",
        "model.window=4",
        "train.steps=10",
        "seed=1",
        "data.yaw=none",
        "evaluation.front_prior=0.5",
    ],
)
def test_a_setting_without_effect_is_an_error(run, override):
    with pytest.raises(SystemExit, match=f"{override.partition('=')[0]}.* has no effect"):
        evaluate(run, override)


def test_the_training_command_evaluates_but_not_with_another_variant(tiny, run):
    overrides = [f"{key}={value}" for key, value in tiny.items()]
    assert evaluate(run, *overrides, config=["--config=demo"])["videos"] == 3
    with pytest.raises(SystemExit, match="model.aem = False has no effect"):
        evaluate(run, *overrides, config=["--config=demo:no_aem"])


@pytest.mark.parametrize("flags", [["--split", "test"], ["--config.data.name=folder"]])
def test_score_refuses_flags_that_it_would_ignore(raw_scenes, avsal, flags):
    with pytest.raises(SystemExit, match="no effect|Give either"):
        avsal("score", "maps.npz", raw_scenes / "gaze/test-000.csv", *flags)


def test_the_front_prior_of_an_evaluation(raw, tmp_path):
    stored = checkpoints.restore(CHECKPOINT)
    stored.variables["params"]["position_prior"]["azimuth"] = np.full((32, 20), 0.2, np.float32)
    checkpoints.save(
        tmp_path / "half",
        dataclasses.replace(stored, progress=checkpoints.Progress(), front_prior=0.5),
    )

    def scores(*overrides):
        asked = (f"evaluation.checkpoint={tmp_path / 'half'}", "data.name=folder", *overrides)
        return evaluate(tmp_path / "scores", *asked, raw=raw, config=["--config=demo"])

    own, half, none = (
        scores(),
        scores("evaluation.front_prior=0.5"),
        scores("evaluation.front_prior=False"),
    )
    assert (own["front_prior"], none["front_prior"]) == (0.5, 0)
    assert own["model"] == half["model"]
    # The scenes have no front, so a strong preference for one only costs.
    assert none["model"]["information_gain"] > own["model"]["information_gain"] + 0.05


def test_without_motion_freezes_the_middle_of_the_windows_own_frames():
    needs = Needs(height=2, window=4, context=12)
    window = needs.blank()._replace(frames=np.arange(16).reshape(16, 1, 1, 1))
    assert ablations.without("motion", window, needs).frames.ravel().tolist() == [14] * 16
