"""The scene of `forms`, however it is stored, gives the same features or the stated refusal."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from avsal_jax import sphere
from avsal_jax.errors import UserError
from avsal_jax.media.frames import read_frames
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.source import probe
from avsal_jax.sphere.grid import Grid
from avsal_jax.validation import validated
from tests.media import forms
from tests.media.forms import FRAMES, RATE, ambix, panorama, track, write

GRID = Grid(64, 128)
SOUND = ambix()
AAC = [track(SOUND)]


def read(path, **options):
    return list(read_frames(probe(path, validated(ReadOptions, options)), GRID.height))


def check_pictures(frames, times=None):
    times = np.arange(FRAMES) / RATE if times is None else times
    np.testing.assert_allclose([frame.time for frame in frames], times, atol=1e-3)
    for number, frame in enumerate(frames):
        assert np.abs(frame.picture - panorama(number, *GRID.shape).astype(float)).mean() < 5


def check_sound(frames, onset=forms.ONSET):
    """The right direction and level, starting at the right time."""
    energies = {round(frame.time, 2): frame.moments.sum(axis=0) for frame in frames}
    peak = GRID.directions.reshape(-1, 3)[sphere.energy_map(energies[1.0], GRID).argmax()]
    assert np.degrees(np.arccos(peak @ forms.SOURCE)) < 5
    full = 3 * 0.1**2 / 2
    assert energies[1.0][0, 0] == pytest.approx(full, rel=0.25)
    # 0.1 s after the onset, the sound fills 60% of the last 1/6 s.
    assert energies[round(onset, 2)][0, 0] < 0.02 * full
    assert energies[round(onset + 0.1, 2)][0, 0] / energies[1.0][0, 0] == pytest.approx(
        0.6, abs=0.05
    )


@pytest.mark.parametrize(
    ("name", "video", "sound"),
    [
        ("h264.mp4", {}, AAC),
        ("hevc.mov", {"codec": "libx265"}, [track(SOUND, "pcm_s24le", "quad")]),
        (
            "hevc10.mkv",
            {"codec": "libx265", "pixels": "yuv420p10le"},
            [track(SOUND, "flac", "quad")],
        ),
        (
            "vp9.webm",
            {"codec": "libvpx-vp9", "crf": "20"},
            [track(SOUND, "libopus", "quad", mapping_family="255")],
        ),
        (
            "av1.mkv",
            {"codec": "libsvtav1"},
            [track(SOUND, "libopus", "ambisonic 1", mapping_family="2")],
        ),
        (
            "prores.mov",
            {"codec": "prores_ks", "pixels": "yuv422p10le"},
            [track(ambix(96_000), "pcm_f32le", rate=96_000)],
        ),
        (
            "dnxhr.mov",
            {"codec": "dnxhd", "pixels": "yuv422p", "profile": "dnxhr_sq"},
            [track(ambix(22_050), "pcm_s16be", "3.1", 22_050)],
        ),
        ("second_order.mkv", {}, [track(forms.with_extra(SOUND, 5), "pcm_s16le", "9 channels")]),
        ("third_order.mov", {}, [track(forms.with_extra(SOUND, 12), "pcm_s16le", "hexadecagonal")]),
        (
            "head_locked.mkv",
            {},
            [
                track(
                    forms.with_extra(SOUND, 2), "libopus", "ambisonic 1+stereo", mapping_family="2"
                )
            ],
        ),
        ("b_frames.avi", {}, [track(SOUND, "pcm_s16le")]),
        ("gopro.mov", {}, [track(SOUND[:2], layout="stereo"), track(SOUND, "pcm_s32le")]),
        ("odd name's & <b>字: 100%.MP4", {}, AAC),
    ],
)
def test_containers_and_codecs(tmp_path, name, video, sound):
    # Run as root, SVT-AV1 gives its caller's thread real-time priority. Processes that later
    # tests start would inherit it and starve each other, so a passing thread does the writing.
    with ThreadPoolExecutor() as thread:
        path = thread.submit(write, tmp_path / name, tracks=sound, **video).result()
    frames = read(path)
    check_pictures(frames)
    check_sound(frames)


def test_sa3d_channel_map(tmp_path):
    path = write(tmp_path / "wxyz.mp4", tracks=[track(SOUND[[0, 3, 1, 2]])])
    check_sound(read(forms.tag_sound(path, [0, 2, 3, 1])))


def test_sa3d_with_head_locked_stereo(tmp_path):
    path = write(
        tmp_path / "six.mov", tracks=[track(forms.with_extra(SOUND, 2), "pcm_s16le", "5.1")]
    )
    check_sound(read(forms.tag_sound(path, range(6), kind=0x80)))


@pytest.mark.parametrize(
    ("samples", "layout", "convention"),
    [
        (forms.as_fuma(SOUND), "4.0", "fuma"),
        (SOUND * np.float32([[1], *[[3**0.5]] * 3]), "4.0", "n3d"),
        (forms.with_extra(SOUND, 2), "5.1", "ambix"),
        (forms.with_extra(SOUND, 2)[[3, 1, 0, 4, 2, 5]], "5.1", "youtube-5.1"),
    ],
)
def test_a_doubtful_convention_stops_until_it_is_named(tmp_path, samples, layout, convention):
    path = write(tmp_path / "doubt.mov", tracks=[track(samples, "pcm_s16le", layout)])
    with pytest.raises(UserError, match=f"--audio-format.*{convention}"):
        probe(path)
    check_sound(read(path, audio_format=convention))


def test_separate_audio_with_an_offset_and_a_turned_microphone(tmp_path):
    heard = forms.directions_of(forms.points_at(np.array([forms.AZIMUTH - 100, forms.ELEVATION])))
    wav = write(tmp_path / "take.wav", [], [track(ambix(direction=heard), "pcm_s16le")])
    video = write(tmp_path / "video.mp4", tracks=[track(SOUND[:1], layout="mono")])
    check_sound(read(video, audio=wav, audio_offset=0.2, audio_yaw=100), onset=0.7)
    check_sound(read(video, audio=wav, audio_offset=-0.2, audio_yaw=100), onset=0.3)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize(("video_start", "audio_start"), [(0.2, 0), (0, 0.2), (5, 5)])
def test_streams_that_start_at_different_times(tmp_path, suffix, video_start, audio_start):
    times, sound = video_start + np.arange(FRAMES) / RATE, ambix(seconds=3)
    frames = read(
        write(
            tmp_path / f"late.{suffix}",
            tracks=[track(sound, "flac", start=audio_start)],
            times=times,
        )
    )
    check_pictures(frames)
    check_sound(frames, onset=forms.ONSET + audio_start - video_start)


def test_sound_that_ends_early_is_followed_by_silence(tmp_path):
    frames = read(write(tmp_path / "short.mkv", tracks=[track(ambix(seconds=0.7), "flac")]))
    assert len(frames) == FRAMES
    assert frames[7].moments.any()
    assert not frames[-1].moments.any()


def test_variable_frame_rate(tmp_path):
    times = np.array([0, 0.03, 0.1, 0.25, 0.3, 0.5, 0.6, 0.62, 0.8, 1.0, 1.05, 1.15])
    frames = read(write(tmp_path / "vfr.mp4", tracks=AAC, times=times))
    check_pictures(frames, times)
    check_sound(frames)


@pytest.mark.parametrize(
    "tracks", [[], [track(SOUND[:1], layout="mono")], [track(SOUND[:2], layout="stereo")]]
)
def test_sound_without_direction_gives_an_empty_aem_and_says_so(tmp_path, tracks):
    path = write(tmp_path / "plain.mp4", tracks=tracks)
    last = read(path)[-1]
    assert not sphere.energy_map(last.moments.sum(axis=0), GRID).any()
    assert (last.mel.max() > 0) == bool(tracks)
    assert "carries no direction" in probe(path).sound_note


def test_a_panorama_that_is_not_two_to_one(tmp_path):
    check_pictures(
        read(write(tmp_path / "16x9.mp4", [panorama(n, 216, 384) for n in range(FRAMES)]))
    )


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_rotation_tag_is_applied(tmp_path, degrees):
    stored = [np.rot90(panorama(n), -degrees // 90) for n in range(FRAMES)]
    check_pictures(read(write(tmp_path / "turned.mp4", stored, rotation=degrees)))


@pytest.mark.parametrize(("layout", "axis", "mode"), [("top-bottom", 0, 1), ("left-right", 1, 2)])
def test_stereo_uses_one_eye_and_is_never_guessed(tmp_path, layout, axis, mode):
    pairs = [
        np.concatenate([p, np.roll(p, 2, axis=1) // 2], axis) for p in map(panorama, range(FRAMES))
    ]
    path = write(tmp_path / "stereo.mp4", pairs)
    with pytest.raises(UserError, match=f"--stereo {layout}"):
        probe(path)
    with pytest.raises(UserError, match=f"--stereo {layout}"):
        probe(path, ReadOptions(projection="equirectangular"))
    check_pictures(read(path, stereo=layout))
    check_pictures(read(path, stereo="detect"))
    check_pictures(read(forms.tag_stereo(path, mode)))


@pytest.mark.parametrize("projection", ["eac", "cubemap"])
def test_cubemaps_are_converted_when_named_or_tagged(tmp_path, projection):
    path = write(
        tmp_path / "cube.mp4", [forms.cubemap(n, projection == "eac") for n in range(FRAMES)]
    )
    with pytest.raises(UserError, match=f"--projection {projection}"):
        probe(path)
    check_pictures(read(path, projection=projection))
    if projection == "cubemap":
        check_pictures(read(forms.tag_projection(path, forms.box(b"cbmp", bytes(12)))))


def test_a_folder_of_frames_goes_by_number_and_needs_a_rate(tmp_path):
    for number in range(FRAMES):
        Image.fromarray(panorama(number)).save(tmp_path / f"frame{number + 1}.PNG")
    with pytest.raises(UserError, match="--fps"):
        probe(tmp_path)
    check_pictures(read(tmp_path, fps=RATE))
    for stray in ("cover.png", "frame3.jpg"):
        Image.fromarray(panorama(0)).save(tmp_path / stray)
        with pytest.raises(UserError, match=stray):
            read(tmp_path, fps=RATE)
        (tmp_path / stray).unlink()
    (tmp_path / "frame5.PNG").unlink()
    with pytest.raises(UserError, match="missing between frame4.PNG and frame6.PNG"):
        read(tmp_path, fps=RATE)


def test_a_still(tmp_path):
    Image.fromarray(panorama(0, 512, 1024)).save(tmp_path / "still.jpg")
    check_pictures(read(tmp_path / "still.jpg"), [0])


def test_frames_are_anti_aliased(tmp_path):
    stripes = np.zeros((960, 1920, 3), np.uint8)
    stripes[:, ::2] = stripes[::2] = 200
    Image.fromarray(stripes).save(tmp_path / "fine.png")
    assert (
        np.abs(read(tmp_path / "fine.png", projection="equirectangular")[0].picture - 150.0).max()
        < 10
    )


@pytest.mark.parametrize("opening", ["black", "title"])
def test_a_panorama_that_opens_on_black_or_a_title_is_not_stopped(tmp_path, opening):
    card = np.zeros((192, 384, 3), np.uint8)
    if opening == "title":
        card[:] = np.linspace(0, 255, 384)[:, None]
    path = write(
        tmp_path / "film.mp4", [card] * 5 + [panorama(n) for n in range(7)], sc_threshold="0"
    )
    assert probe(path).geometry.projection == "equirectangular"


def flat_picture(number):
    return panorama(number, 400, 800)[100:280, 300:620]


def fisheyes(number):
    y, x = np.mgrid[-1:1:192j, -1:1:192j]
    return panorama(number) * np.tile(np.hypot(x, y) < 1, 2)[..., None]


def vr180(number):
    return np.hstack([panorama(number)[:, 96:288]] * 2)


@pytest.mark.parametrize(
    ("picture", "message"), [(flat_picture, "flat video"), (fisheyes, "stitched"), (vr180, "VR180")]
)
def test_what_is_no_full_sphere_is_refused(tmp_path, picture, message):
    with pytest.raises(UserError, match=message):
        probe(write(tmp_path / "other.mp4", [picture(n) for n in range(4)]))


def test_tags_for_what_cannot_be_used(tmp_path):
    with pytest.raises(UserError, match="--audio-yaw"):
        probe(
            forms.tag_projection(
                write(tmp_path / "pose.mp4", tracks=AAC), forms.box(b"equi", bytes(20)), 90
            )
        )
    with pytest.raises(UserError, match="raw file"):
        probe(write(tmp_path / "max.mp4").rename(tmp_path / "GS010001.360"))


@pytest.mark.parametrize(
    ("name", "muxer"),
    [
        ("a.mp4", {}),
        ("b.mp4", {"movflags": "faststart"}),
        ("c.mkv", {}),
        ("d.mov", {"movflags": "frag_keyframe"}),
    ],
)
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
def test_a_truncated_file_is_never_a_short_result(tmp_path, name, muxer, share):
    path = write(tmp_path / name, tracks=AAC, muxer=muxer)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UserError, match=f"{name}.*(empty|truncated)"):
        read(path)


@pytest.mark.parametrize(
    ("name", "codec", "muxer"),
    [
        ("a.wav", "pcm_s16le", {}),
        ("b.wav", "pcm_s16le", {"rf64": "always"}),
        ("c.ogg", "flac", {}),
        ("d.flac", "flac", {}),
    ],
)
def test_a_truncated_sound_file_is_refused(tmp_path, name, codec, muxer):
    video, sound = (
        write(tmp_path / "v.mp4"),
        write(tmp_path / name, [], [track(SOUND, codec, "quad")], muxer=muxer),
    )
    check_sound(read(video, audio=sound))
    sound.write_bytes(sound.read_bytes()[: sound.stat().st_size // 2])
    with pytest.raises(UserError, match="truncated"):
        read(video, audio=sound)


def test_other_files_get_a_clear_error(tmp_path):
    (tmp_path / "notes.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n" * 20)
    write(tmp_path / "other.mp4")
    Image.fromarray(panorama(0)).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:2000])
    Image.new("1", (20_000, 10)).save(tmp_path / "huge.png")
    write(tmp_path / "sound.wav", [], [track(SOUND, "pcm_s16le")])
    expected = {
        "notes.mp4": "not a video",
        "cut.jpg": "truncated",
        "huge.png": "limit",
        "sound.wav": "no picture",
        "gone.mp4": "no such",
    }
    for name, message in expected.items():
        with pytest.raises(UserError, match=f"{name}.*{message}"):
            probe(tmp_path / name)
