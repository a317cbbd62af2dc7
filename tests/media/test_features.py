import json

import av
import librosa
import numpy as np
import pytest

from avsal_jax.errors import UserError
from avsal_jax.inputs import BAND_EDGES
from avsal_jax.media import overlay
from avsal_jax.media.audio_tracks import find_soundtrack
from avsal_jax.media.frames import read_frames
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.sound_features import SoundAnalyser
from avsal_jax.media.source import probe
from avsal_jax.media.spectra import band_moments
from avsal_jax.outputs import Target
from avsal_jax.sphere.grid import Grid, directions_of, points_at
from avsal_jax.sphere.sound import energy_map
from tests.media import forms
from tests.media.test_forms import check_pictures, check_sound, read

GRID = Grid(128, 256)


def degrees_off(aem, azimuth, elevation=0):
    peak = GRID.directions.reshape(-1, 3)[aem.argmax()]
    return np.degrees(
        np.arccos(peak @ directions_of(points_at(np.array([azimuth, elevation], float))))
    )


def test_band_moments_sum_to_the_second_moments_and_tell_two_sources_apart():
    noise = np.random.default_rng(0).normal(1, size=(4, 7351)).astype(np.float32)
    np.testing.assert_allclose(
        band_moments(noise, 44_100).sum(axis=0), noise @ noise.T / 7351, rtol=1e-4
    )
    low, high = (np.sin(2 * np.pi * pitch * np.arange(8000) / 48_000) for pitch in (360, 3000))
    field = np.outer([1, 1, 0, 0], low) + np.outer([1, 0, 0, -1], high)
    moments = band_moments(field.astype(np.float32), 48_000)[
        np.searchsorted(BAND_EDGES, [360, 3000])
    ]
    np.testing.assert_allclose(2 * moments[:, 0], [(1, 1, 0, 0), (1, 0, 0, -1)], atol=1e-3)


def test_log_mel_is_librosas_and_stays_in_sync_for_minutes(tmp_path):
    signal = np.random.default_rng(0).normal(0, 0.1, (1, 16_000 * 130)).astype(np.float32)
    wav = forms.write(tmp_path / "long.wav", [], [forms.track(signal, "pcm_f32le", "mono", 16_000)])
    # librosa centres the 400-sample window in the 512 of the FFT.
    spectrogram = librosa.stft(
        np.pad(signal[0], 56), n_fft=512, win_length=400, hop_length=160, center=False
    )
    filters = librosa.filters.mel(
        sr=16_000, n_fft=512, n_mels=64, fmin=125, fmax=7500, htk=True, norm=None
    )
    expected = np.log(filters @ np.abs(spectrogram) + 0.01).T
    sound = find_soundtrack(None, ReadOptions(audio=wav))
    analyser = SoundAnalyser(sound, 0)
    for time in np.array([30, 31, 32, 3800]) / 29.97:
        last = int((time - 0.025) * 100)
        np.testing.assert_allclose(analyser.at(time)[1], expected[last - 63 : last + 1], atol=1e-3)
    np.testing.assert_allclose(
        SoundAnalyser(sound, 120).at(time)[1], expected[last - 63 : last + 1], atol=1e-3
    )


def test_a_span_equals_that_part_of_the_whole(tmp_path):
    source = probe(
        forms.write(tmp_path / "scene.mkv", tracks=[forms.track(forms.ambix(), "flac")], g="4")
    )
    whole, part = list(read_frames(source, 16)), list(read_frames(source, 16, 0.6, 1.0))
    for field in ("time", "picture", "moments", "mel"):
        np.testing.assert_allclose(
            *([getattr(f, field) for f in fs] for fs in (part, whole[6:10])), atol=1e-4
        )
    with pytest.raises(UserError, match="no frame in the span"):
        list(read_frames(source, 16, 5))


def test_a_cut_is_found_and_motion_is_none(tmp_path):
    pictures = [forms.panorama(n) if n < 7 else 255 - forms.panorama(n) for n in range(12)]
    assert [frame.cut for frame in read(forms.write(tmp_path / "cut.mp4", pictures))] == [
        n == 7 for n in range(12)
    ]


@pytest.mark.parametrize(
    ("name", "sound", "options"),
    [
        ("copied.mp4", forms.track(forms.ambix()), {}),
        (
            "encoded.mkv",
            forms.track(forms.as_fuma(forms.ambix(192_000)), "flac", rate=192_000),
            {"audio_format": "fuma"},
        ),
    ],
)
def test_an_overlay_keeps_times_sound_and_is_tagged_as_a_sphere(tmp_path, name, sound, options):
    source = probe(forms.write(tmp_path / name, tracks=[sound]), ReadOptions(**options))
    clear, target = np.zeros((8, 16, 4), np.uint8), tmp_path / "overlay.mp4"
    overlay.write_overlay(target, source, [(0.0, clear)])
    written = probe(target)
    assert (written.geometry.projection_basis, written.sound.basis) == (
        "tagged",
        "tagged by an SA3D box",
    )
    check_pictures(read(target))
    check_sound(read(target))
    overlay.write_overlay(Target(target, overwrite=True), source, [(0.0, clear)], start=0.1)
    check_sound(read(target), onset=forms.ONSET - 0.1)


def test_inspect_explains_and_draws_gaze_and_sound(tmp_path, avsal):
    video = forms.write(tmp_path / "scene.mp4", tracks=[forms.track(forms.ambix())])
    assert "ambix (4 untagged channels whose energy ratio, 1.00" in avsal("inspect", video)
    rows = "".join(f"a,{frame},-90,-45\n" for frame in range(forms.FRAMES))
    (tmp_path / "gaze.csv").write_text("viewer,frame,azimuth,elevation\n" + rows)
    said = avsal(
        "inspect",
        video,
        "--json",
        "--gaze",
        tmp_path / "gaze.csv",
        "-o",
        tmp_path / "out.mp4",
        "--height",
        512,
    )
    assert json.loads(said)["gaze"]["mean_azimuth"] == -90
    with av.open(tmp_path / "out.mp4") as container:
        picture = list(container.decode(video=0))[-1].to_ndarray(format="rgb24")
    np.testing.assert_allclose(picture[384, 768], (60, 255, 90), atol=25)
    np.testing.assert_allclose(picture[185, 341 + 16], (40, 200, 255), atol=25)


def test_features_of_a_real_ambisonic_video(real_data, tmp_path, avsal):
    avsal("features", real_data / "media/meeting-ambix.mp4", "-o", tmp_path / "features.npz")
    with np.load(tmp_path / "features.npz") as stored:
        shapes = {name: stored[name].shape for name in stored}
        aem, times = stored["aem"], stored["times"]
    assert shapes == {
        "frames": (300, 128, 256, 3),
        "aem": (300, 128, 256),
        "mel": (300, 64, 64),
        "times": (300,),
    }
    np.testing.assert_allclose(times, np.arange(300) * 1001 / 30_000)
    for time, azimuth in ((1, -79), (4, -79), (5.5, 24), (6.5, 24), (8, -82), (9.5, -82)):
        assert degrees_off(aem[round(time * 29.97)], azimuth) < 5


def test_real_fuma_speech_comes_from_the_documented_directions(real_data):
    path = real_data / "media/speech-fuma.mp4"
    with pytest.raises(UserError, match="--audio-format fuma"):
        find_soundtrack(None, ReadOptions(audio=path))
    analyser = SoundAnalyser(find_soundtrack(None, ReadOptions(audio=path, audio_format="fuma")), 0)
    said = {
        0: (45, 35),
        11: (0, 0),
        20: (-45, -35),
        26: (0, 90),
        30: (90, 0),
        32: (-90, 0),
        50: (180, 0),
    }
    for second, direction in said.items():
        moments = sum(analyser.at(second + step / 6)[0].sum(axis=0) for step in range(1, 7))
        assert degrees_off(energy_map(moments, GRID), *direction) < 5


def test_real_vorbis_in_fuma_raises_the_doubt(real_data):
    path = real_data / "media/choir-fuma.ogg"
    with pytest.raises(UserError, match=r"2\.\d times"):
        find_soundtrack(None, ReadOptions(audio=path))
    moments, _ = SoundAnalyser(
        find_soundtrack(None, ReadOptions(audio=path, audio_format="fuma")), 5
    ).at(5)
    assert energy_map(moments.sum(axis=0), GRID).max() > 0.9


def test_real_panoramas_pass_and_the_rest_is_refused(real_data):
    for path in [*real_data.glob("vr-stills/*.jpg"), real_data / "media/room-untagged-silent.mp4"]:
        assert probe(path).geometry.stereo == "mono"
    assert probe(real_data / "media/forest-top-bottom.mp4").geometry.stereo == "top-bottom"
    with pytest.raises(UserError, match="mesh"):
        probe(real_data / "media/mesh-projection.mp4")
    for path in sorted(real_data.glob("planar-video/videos/*"))[::3]:
        with pytest.raises(UserError, match="flat video"):
            probe(path)
