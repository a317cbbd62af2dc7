import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from PIL import Image

from avsal_jax import main, sphere
from avsal_jax.evaluation import report
from avsal_jax.evaluation.scoring import score_video
from avsal_jax.gaze.reading import read_gaze
from avsal_jax.gaze.truth import GRID, Truth
from avsal_jax.outputs import Target
from tests.media import forms

LEFT, RIGHT = (0.25, 0.5), (0.75, 0.5)


def blob(point):
    return np.asarray(sphere.gaze_density(np.array([point]), GRID))


def scores_of(name, points, maps):
    gaze = np.repeat(np.float32(points)[:, None], 2, axis=1)
    return score_video(
        name, Truth(np.arange(len(points), dtype=float), gaze), {"model": maps}, "sphere"
    )


ABOUT = {"dataset": "made", "split": "test", "convention": "sphere"}


def test_frames_meet_the_nearest_map_and_videos_weigh_the_same():
    maps = [(0.4, blob(LEFT)), (3.0, blob(RIGHT))]
    right = scores_of("a", [LEFT, LEFT, RIGHT, (np.nan, np.nan), RIGHT], maps)
    wrong = scores_of("b", [RIGHT], maps)
    half = scores_of("c", [LEFT, RIGHT], maps)
    summary = report.summarise([right, wrong, half], ABOUT)
    assert (summary["frames"], summary["model"]["sim"]) == (7, pytest.approx(0.5, abs=1e-4))
    assert summary["yardsticks"]["viewer_halves"]["cc"] == pytest.approx(1, abs=1e-4)
    interval = scipy.stats.ttest_1samp([1, 0, 0.5], 0).confidence_interval()
    assert summary["ci95"]["model"]["sim"] == pytest.approx(list(interval), abs=1e-4)


def test_names_stay_text_in_the_report_and_the_table(tmp_path):
    names = ["<script>alert(1)</script>", "=cmd()", '-"quoted", 名前']
    scores = [scores_of(name, [LEFT], [(0.0, blob(LEFT))]) for name in names]
    report.write_report(Target(tmp_path / "out"), scores, report.summarise(scores, ABOUT))
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    with (tmp_path / "out/videos.csv").open(encoding="utf-8") as file:
        assert {row["video"] for row in csv.DictReader(file)} == {
            names[0],
            "'" + names[1],
            "'" + names[2],
        }


def evaluate(trained, tmp_path, *overrides):
    flags = [f"--config.{override}" for override in ("evaluation.overlay=False", *overrides)]
    workdir = shutil.copytree(trained, tmp_path / "run")
    main.main([f"--workdir={workdir}", "--mode=evaluate", *flags])
    return json.loads((workdir / "metrics.json").read_text())


def test_yaw_shifts_the_published_convention_and_taking_inputs_away(trained, tmp_path):
    changes = ("split=validation", "yaw_shifts=True", "convention=published")
    splits = evaluate(trained, tmp_path, *(f"evaluation.{change}" for change in changes))
    scores = splits["validation"]
    assert splits["test"]["model"]["kld"] < 5 < scores["model"]["kld"]
    for degrees in ("90", "180", "270", "mean"):
        assert scores["yaw"][degrees] == pytest.approx(scores["model"], abs=2e-3)
    assert scores["without"]["spectrogram"] == scores["model"]  # The tiny model has none.
    assert scores["without"]["aem"] != scores["model"] != scores["without"]["motion"]
    assert len(list(tmp_path.glob("run/evaluations/*/report.html"))) == 2


@pytest.mark.parametrize(("form", "tolerance"), [("npz", 1e-6), ("images", 0.02)])
def test_scoring_predicts_output_reproduces_metrics_json_under_trimming(
    trained, raw_scenes, tmp_path, avsal, form, tolerance
):
    raw = Path(shutil.copytree(raw_scenes, tmp_path / "raw"))
    (raw / "dataset.toml").write_text("[trim]\nskip_seconds = 0.2\nmax_frames = 14")
    data = ("data.name=folder", f"data.manual_dir={raw}", f"data.data_dir={tmp_path / 'data'}")
    ours = evaluate(trained, tmp_path, *data, "evaluation.without=False")["test"]
    avsal(
        "predict",
        *raw.glob("videos/test-*"),
        "-o",
        tmp_path / "maps",
        "--format",
        form,
        "--checkpoint",
        trained,
    )
    flags = [f"--config.{override}" for override in (*data, "model.height=16")]
    theirs = json.loads(
        avsal("score", tmp_path / "maps", "--config", "demo", "--split", "test", "--json", *flags)
    )
    assert (theirs["frames"], theirs["baselines"]) == (42, ours["baselines"])
    assert theirs["model"] == pytest.approx(ours["model"], rel=tolerance, abs=tolerance)


@pytest.mark.parametrize("form", ["npz", "images", "video"])
def test_one_videos_true_maps_score_perfectly_in_any_form(raw_scenes, tmp_path, avsal, form):
    table, times = raw_scenes / "gaze/test-000.csv", np.arange(24) / 12
    maps = np.asarray(sphere.gaze_density(read_gaze(table).per_frame(times), GRID))
    greys = (255 * maps / maps.max()).round().astype(np.uint8)
    path = tmp_path / {"npz": "maps.npz", "images": "maps", "video": "maps.mp4"}[form]
    if form == "npz":
        np.savez_compressed(path, saliency=maps, times=times)
    elif form == "video":
        forms.write(path, np.stack([greys] * 3, axis=-1), times=times, rate=12)
    else:
        path.mkdir()
        for number, grey in enumerate(greys):
            Image.fromarray(grey).save(path / f"{number}.png")
    with_video = json.loads(avsal("score", path, table, "--json"))
    alone = json.loads(avsal("score", path, shutil.copy(table, tmp_path), "--json"))
    assert with_video["model"] == alone["model"]
    assert alone["model"]["cc"] > 0.995
    assert "frame_difference" in with_video["baselines"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"saliency": np.ones((2, 8, 16)), "times": [0, 0.1]}, "has maps from 0.00 to 0.10 s"),
        ({"saliency": np.ones((2, 8, 16))}, "2 maps without times"),
        ({"saliency": np.ones((48, 8, 16))}, "48 maps without times"),
        ({"saliency": np.ones((24, 8, 16)), "times": np.arange(24)}, "timed in seconds"),
        ({"saliency": -np.ones((24, 8, 16))}, "negative"),
        ({"maps": np.ones((24, 8, 16)), "other": [1]}, "needs `saliency`"),
    ],
)
def test_maps_that_do_not_fit_are_refused(raw_scenes, tmp_path, avsal, arrays, message):
    np.savez(tmp_path / "maps.npz", **arrays)
    with pytest.raises(SystemExit, match=message):
        avsal("score", tmp_path / "maps.npz", raw_scenes / "gaze/test-000.csv")


def test_an_overlay_and_a_folder_with_a_map_missing_are_refused(raw_scenes, tmp_path, avsal):
    with pytest.raises(SystemExit, match="is in colour"):
        avsal("score", raw_scenes / "videos/test-000.mp4", raw_scenes / "gaze/test-000.csv")
    for number in set(range(24)) - {2}:
        Image.new("L", (16, 8)).save(tmp_path / f"{number}.png")
    with pytest.raises(SystemExit, match="missing between 1.png and 3.png"):
        avsal("score", tmp_path, raw_scenes / "gaze/test-000.csv")
