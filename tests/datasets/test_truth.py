"""Stills, maps and flat pictures as truth, from the raw folder to batches and scores."""

import itertools
import json

import numpy as np
import pytest
from PIL import Image

from avsal_jax import metrics, sphere
from avsal_jax.datasets.batches import Augmentation, TrainingWindows, batches
from avsal_jax.datasets.prepare import parts_of
from avsal_jax.errors import UserError
from avsal_jax.gaze.truth import GRID
from avsal_jax.inputs import Needs
from avsal_jax.sphere.grid import Grid, points_at
from avsal_jax.training import losses
from tests.datasets.test_building import build
from tests.media import forms
from tests.media.test_coverage import flat
from tests.test_outputs import CHECKPOINT

FIXATIONS = np.random.default_rng(0).uniform([0.3, 0.3], [0.6, 0.6], (300, 2)).round(4)
NEEDS = Needs(16, 2, map_per_frame=True)


def density(points, grid=GRID):
    return np.asarray(sphere.gaze_density(np.reshape(points, (-1, 2)), grid))


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        scaled = content if content.dtype == np.uint8 else 255 * content / max(content.max(), 1e-9)
        Image.fromarray(scaled.round().astype(np.uint8)).save(path)
    return path


def table(points, header="viewer,u,v", start=lambda n: f"{n % 7},"):
    return "\n".join([header, *(f"{start(n)}{u},{v}" for n, (u, v) in enumerate(points))])


@pytest.fixture
def raw(tmp_path):
    """A still with fixations, a still with a map, and a video with a map for each frame."""
    raw = tmp_path / "raw"
    for number, name in enumerate(("fixed", "mapped")):
        save(raw / f"images/{name}.jpg", forms.panorama(number))
    save(raw / "gaze/fixed.csv", table(FIXATIONS))
    save(raw / "maps/Mapped.png", density(FIXATIONS, Grid(100, 200)))
    (raw / "videos").mkdir()
    forms.write(raw / "videos/moving.mp4")
    for number in range(forms.FRAMES):
        save(raw / f"maps/moving/{number}.png", density([number / 12, 0.5]) * (number != 3))
    save(raw / "splits.csv", "video,split\nfixed,train\nmapped,train\nmoving,train")
    return raw


def test_stills_and_maps_are_built_and_become_targets(raw):
    fixed, mapped, moving = build(raw).split("train")
    points = fixed.truth.points[0]
    assert sorted(points[~np.isnan(points[:, 0]), 0]) == pytest.approx(
        sorted(FIXATIONS[:, 0]), abs=1e-5
    )
    assert np.flatnonzero(~moving.truth.known).tolist() == [3]

    windows = TrainingWindows([fixed, mapped, moving], NEEDS, 0, Augmentation("any", mirror=True))
    for batch in itertools.islice(batches([windows], 8, seed=0), 1):
        targets, counted = losses.targets(batch, NEEDS.grid, True), losses.counted(batch, True)
    assert counted.sum() == 1 + 1 + 11
    expected = [density(FIXATIONS), *(density([number / 12, 0.5]) for number in range(12))]
    expected = sphere.resize_maps(np.stack(expected), NEEDS.grid)
    for window, frame in np.argwhere(counted):
        back = np.roll(targets[window, frame], round(batch.inputs.front[window] / 360 * 32), axis=1)
        back = back[:, ::-1] if batch.inputs.mirrored[window] else back
        assert metrics.cc(expected, back[None]).max() > 0.97


@pytest.mark.parametrize(
    ("header", "start"),
    [
        ("viewer,u,v", lambda n: f"{n % 7},"),
        ("u,v", lambda n: ""),
        ("viewer,time,u,v", lambda n: f"{n % 7},{n // 7 / 4},"),
    ],
)
@pytest.mark.parametrize("with_still", [False, True])
def test_every_fixation_on_a_still_is_scored(tmp_path, avsal, header, start, with_still):
    predicted = density([0.4, 0.4]) + 0.01
    np.savez(tmp_path / "maps.npz", saliency=predicted[None], times=[0.0])
    flags = ["--video", save(tmp_path / "a.jpg", forms.panorama(0))] if with_still else []
    fixations = save(tmp_path / "a.csv", table(FIXATIONS, header, start))
    scores = json.loads(avsal("score", tmp_path / "maps.npz", fixations, "--json", *flags))["model"]
    assert scores["cc"] == pytest.approx(metrics.cc(predicted, density(FIXATIONS)), abs=1e-4)
    assert scores["nss"] == pytest.approx(metrics.nss(predicted, FIXATIONS), abs=1e-2)


def test_against_maps_the_metrics_that_need_points_are_absent(raw, avsal, tmp_path):
    for truth in (raw / "maps/Mapped.png", raw / "maps/moving"):
        scores = json.loads(avsal("score", truth, truth, "--json", "-o", tmp_path / truth.stem))
        assert scores["model"]["cc"] == pytest.approx(1, abs=1e-3)
        assert [name for name, value in scores["model"].items() if value is None] == [
            "nss",
            "auc",
            "information_gain",
        ]
        assert "absent" in (tmp_path / truth.stem / "report.html").read_text()
    assert scores["frames"] == 11

    folder = save(tmp_path / "all/fixed.png", density(FIXATIONS)).parent
    (folder / "mapped.png").symlink_to(folder / "fixed.png")
    (folder / "moving").symlink_to(raw / "maps/moving")
    data = ("name=folder", f"manual_dir={raw}", f"data_dir={tmp_path / 'data'}")
    said = avsal(
        "score", folder, "--config=demo", "--split=all", *(f"--config.data.{key}" for key in data)
    )
    assert "NSS, AUC and IG on the 1 with points" in said
    assert "model                          1.000" in said


def test_a_flat_pictures_gaze_and_maps_count_from_its_own_corner(tmp_path, avsal):
    raw = tmp_path / "raw"
    save(raw / "dataset.toml", "[media]\nprojection = 'flat'\n[splits]\ntrain = ['a', 'b']")
    picture = save(raw / "images/a.png", flat(200, 100, 90))
    save(raw / "images/b.png", flat(200, 100, 90))
    # Halfway from the centre to the left edge of a 90° view, and one off the picture.
    gaze = save(raw / "gaze/a.csv", table([(0.25, 0.5)] * 30 + [(1.03, 0.5)]))
    y, x = np.mgrid[:100, :200]
    own_map = save(raw / "maps/b.png", np.exp(-((x - 49.5) ** 2 + (y - 49.5) ** 2) / 130))
    expected = points_at(np.array([np.degrees(np.arctan(0.5)), 0]))

    a, b = build(raw).split("train")
    np.testing.assert_allclose(np.nanmean(a.truth.points[0], axis=0), expected, atol=1e-5)
    assert metrics.cc(next(b.truth.densities()), density(expected)) > 0.97
    assert (
        json.loads(avsal("inspect", picture, "--gaze", gaze, "--json"))["gaze"]["fixations"] == 30
    )

    # A model that is uniform over the picture has found nothing, however much black it avoids.
    np.savez(tmp_path / "even.npz", saliency=a.truth.coverage.mask(Grid(64, 128))[None], times=[0])
    even = json.loads(avsal("score", tmp_path / "even.npz", gaze, "--json"))["model"]
    assert (even["cc"], even["nss"]) == pytest.approx((0, 0), abs=0.01)
    assert json.loads(avsal("score", own_map, gaze, "--json"))["model"]["cc"] > 0.97


def test_a_mix_draws_by_weight_and_not_by_size(raw, raw_scenes):
    few, many = (
        TrainingWindows(
            build(folder, data_dir=str(raw.parent / name)).split("train")[:count],
            NEEDS,
            0,
            Augmentation(),
        )
        for name, folder, count in (("few", raw, 1), ("many", raw_scenes, 4))
    )
    drawn = list(itertools.islice(batches([few, many], 8, seed=0, weights=[3, 1]), 5))
    assert sum(batch.maps.any(axis=(1, 2, 3)).sum() for batch in drawn) == 30
    later = next(batches([few, many], 8, seed=0, weights=[3, 1], first_step=4))
    np.testing.assert_equal(later.gaze, drawn[4].gaze)


@pytest.mark.parametrize(
    ("mix", "message"),
    [("folder*0", "weights above 0"), ("folder:a", "takes NAME"), ("osei", "Did you mean 'osie'")],
)
def test_mistakes_in_a_mix(mix, message):
    with pytest.raises(UserError, match=message):
        parts_of({"mix": mix})


@pytest.mark.parametrize(
    ("name", "folder", "fixations"),
    [
        ("osie", "osie", 80),
        ("free_viewing", "photos/crowds", 150),
        ("free_viewing", "planar-video", 1000),
    ],
)
def test_real_flat_sets_have_their_gaze_on_the_picture(
    real_data, tmp_path, name, folder, fixations
):
    dataset = build(real_data / folder, name, data_dir=str(tmp_path), max_videos=1)
    for video in dataset.split("all"):
        points = video.truth.points[~np.isnan(video.truth.points[..., 0])]
        assert video.is_flat
        assert len(points) > fixations
        np.testing.assert_allclose(
            np.median(video.truth.coverage.to_picture(points), axis=0), 0.5, atol=0.25
        )


@pytest.mark.parametrize(
    ("picture", "shape", "options"),
    [
        ((200, 100), (200, 100), "flat"),
        ((160, 120), (256, 128), "flat"),
        ((200, 100), (200, 100), "vr180"),
    ],
    ids=["a 2:1 picture", "a map resized to 2:1", "both eyes"],
)
def test_a_two_to_one_map_of_a_picture_is_not_taken_for_the_spheres(
    tmp_path, avsal, picture, shape, options
):
    eyes = 2 if options == "vr180" else 1
    x, y = np.moveaxis(Grid(shape[1], shape[0] // eyes).points, -1, 0)
    blob = np.exp(-((x - 0.45) ** 2 + (y - 0.5) ** 2) / 0.003)
    flags = ["--video", save(tmp_path / "a.png", flat(*picture, 90)), "--projection", options]
    maps, gaze = (
        save(tmp_path / "map.png", np.tile(blob, eyes)),
        save(tmp_path / "a.csv", "u,v\n0.45,0.5"),
    )
    assert json.loads(avsal("score", maps, gaze, "--json", *flags))["model"]["cc"] > 0.75


@pytest.mark.parametrize(("form", "name"), [("npz", "a.npz"), ("images", "a_maps")])
def test_maps_of_a_part_are_not_scored_without_their_picture(tmp_path, avsal, form, name):
    picture, gaze = (
        save(tmp_path / "a.png", flat(200, 100, 90)),
        save(tmp_path / "a.csv", "u,v\n0.45,0.5"),
    )
    avsal(
        "predict",
        picture,
        "--projection=flat",
        "-o",
        tmp_path,
        "--format",
        form,
        "--checkpoint",
        CHECKPOINT,
    )
    with pytest.raises(SystemExit, match="part of the sphere. Give its picture as --video"):
        avsal("score", tmp_path / name, gaze)
    assert "model" in avsal("score", tmp_path / name, gaze, "--video", picture, "--projection=flat")
