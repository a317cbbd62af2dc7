import csv
import shutil

import numpy as np
import pytest
from PIL import Image

import avsal_jax
from avsal_jax import sphere
from avsal_jax.inference import predictor
from avsal_jax.inference.peaks import find_peaks
from avsal_jax.media.frames import read_frames
from avsal_jax.media.source import probe
from avsal_jax.sphere.grid import Grid, points_at
from tests.media import forms


@pytest.fixture
def scene(raw_scenes):
    return raw_scenes / "videos/test-000.mp4"


@pytest.fixture
def predict(avsal, trained):
    return lambda *arguments: avsal("predict", "--checkpoint", trained, *arguments)


def test_maps_have_mean_one_and_the_times_of_their_frames(trained, scene):
    model = avsal_jax.load(trained)
    whole = model.predict(scene)
    assert (whole.saliency.shape, whole.saliency.dtype) == ((12, 16, 32), np.float32)
    np.testing.assert_allclose(Grid(16, 32).mean(whole.saliency), 1, rtol=1e-5)
    np.testing.assert_allclose(whole.times, (np.arange(0, 24, 2) + 0.5) / 12)

    compiled = predictor._forward._cache_size()
    np.testing.assert_equal(model.predict(scene, stride=1).saliency[::2], whole.saliency)
    part = model.predict(scene, start=0.5, end=1.05)
    np.testing.assert_allclose(part.saliency[:3], whole.saliency[3:6], atol=1e-3)
    assert part.times[-1] == 1
    assert predictor._forward._cache_size() == compiled


def test_every_kind_of_output(trained, scene, predict, tmp_path):
    expected = avsal_jax.load(trained).predict(scene)
    for name in ("a.npz", "a.csv", "a.mp4", "a.png"):
        assert predict(scene, "-o", tmp_path / name, "--height", 64).strip() == str(tmp_path / name)
    predict(scene, "-o", tmp_path / "folder", "--format", "images")

    with np.load(tmp_path / "a.npz") as stored:
        np.testing.assert_equal(dict(stored), expected._asdict())
    row, column = np.unravel_index(expected.saliency[0].argmax(), (16, 32))
    with (tmp_path / "a.csv").open() as file:
        first = [line for line in csv.DictReader(file) if float(line["time"]) < 0.1]
    assert any(
        abs(float(line["u"]) * 32 - column - 0.5) < 1 > abs(float(line["v"]) * 16 - row - 0.5)
        for line in first
    )
    image = np.asarray(Image.open(tmp_path / "folder/test-000_maps/000000.png"))
    np.testing.assert_allclose(
        image / 255, expected.saliency[0] / expected.saliency[0].max(), atol=0.003
    )

    drawn, plain = (list(read_frames(probe(path), 16)) for path in (tmp_path / "a.mp4", scene))
    assert (len(drawn), Image.open(tmp_path / "a.png").size) == (24, (128, 64))
    change = np.abs(drawn[0].picture - plain[0].picture.astype(float)).sum(axis=-1)
    assert change[row, column] > 30 > change[expected.saliency[0] < 0.5].mean()


def test_peaks_carry_their_share_of_attention():
    grid, places = Grid(64, 128), np.array([(179.0, 60.0), (-40.0, -10.0)])
    blobs = np.asarray(sphere.gaze_density(points_at(places)[:, None], grid))
    found = find_peaks(3 * blobs[0] + blobs[1])
    np.testing.assert_allclose([peak[:2] for peak in found], places, atol=1)
    np.testing.assert_allclose([peak[2] for peak in found], [0.75, 0.25], atol=0.01)


def test_outputs_replace_nothing_unasked_and_never_an_input(scene, predict, tmp_path):
    video, existing = tmp_path / "clip.mp4", tmp_path / "clip.npz"
    shutil.copy(scene, video)
    existing.write_text("precious")
    (tmp_path / "link.mp4").hardlink_to(video)
    (tmp_path / "clip_maps").mkdir()
    (tmp_path / "clip_maps/notes.txt").touch()
    (tmp_path / "clip_maps/times.csv").touch()
    for flags, message in (
        (("-o", existing), "--overwrite"),
        (("-o", video, "--overwrite"), "replace the input"),
        (("-o", tmp_path / "link.mp4", "--overwrite"), "is the input"),
        (("-o", tmp_path, "--format", "images", "--overwrite"), "never replaced"),
        ((video, "-o", tmp_path / "new"), "2 inputs would be written"),
    ):
        with pytest.raises(SystemExit, match=message):
            predict(video, *flags)
    with pytest.raises(SystemExit, match="replace the input"):
        predict(tmp_path, "-o", existing, "--overwrite")
    assert (existing.read_text(), video.read_bytes()) == ("precious", scene.read_bytes())
    predict(video, "-o", existing, "--overwrite")
    assert len(np.load(existing)["times"]) == 12


def test_one_bad_video_in_a_batch_is_reported_and_leaves_nothing(
    scene, predict, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    names = ["-dash.mp4", "=a 'b' <i>名.mp4"]
    for name in names:
        shutil.copy(scene, name)
    # Its frames fail only after some maps have been written.
    (tmp_path / "frames").mkdir()
    for number in range(30):
        Image.fromarray(forms.panorama(0)).save(f"frames/{number}.png")
    (tmp_path / "frames/29.png").write_bytes(b"no image")
    with pytest.raises(SystemExit, match="1 of 3 inputs failed: frames"):
        predict("-o", "out", "--fps", 10, "--", names[0], "frames", names[1])
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "-dash.npz",
        "=a 'b' <i>名.npz",
    ]
    assert "29.png" in capsys.readouterr().err


def test_a_real_video_gets_maps_for_its_whole_length(trained, real_data):
    times = avsal_jax.load(trained).predict(real_data / "media/meeting-ambix.mp4").times
    np.testing.assert_allclose(times, (np.arange(0, 300, 2) + 0.5) * 1001 / 30_000)
