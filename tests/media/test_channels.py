"""A track's channels are taken for what they are, or stop with the option that settles it."""

import numpy as np
import pytest

from avsal_jax.errors import UserError
from avsal_jax.media import overlay
from avsal_jax.media.audio_tracks import find_soundtrack
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.source import probe
from tests.media import forms
from tests.media.forms import ambix, track, write
from tests.media.test_forms import SOUND, check_sound, read
from tests.media.test_timing import CLEAR

RNG = np.random.default_rng(0)


def horizontal(gains):
    """Three voices on the horizon, from a microphone whose channels have these gains."""
    azimuths = np.radians([20, 50, 100])
    panning = np.array([np.ones(3), np.sin(azimuths), np.zeros(3), np.cos(azimuths)])
    return np.float32(np.array(gains)[:, None] * (panning @ RNG.normal(0, 0.03, (3, 48_000))))


def reading_of(tmp_path, samples):
    wav = write(tmp_path / "take.wav", [], [track(np.float32(samples), "pcm_f32le", "quad")])
    return find_soundtrack(None, ReadOptions(audio=wav))


@pytest.mark.parametrize("gain", [0.3, 1, 1.8, 2.7])
def test_a_silent_height_channel_tells_the_order_whatever_the_gain(tmp_path, gain):
    sound = horizontal([1, gain, gain, gain])
    assert "as the height is in AmbiX" in reading_of(tmp_path, sound).basis
    with pytest.raises(UserError, match="channel 3 is silent.*--audio-format fuma"):
        reading_of(tmp_path, sound[[0, 3, 1, 2]])


@pytest.mark.parametrize("gain", [0, 0.05, 1])
def test_sound_with_hardly_any_direction_does_not_stop(tmp_path, gain):
    diffuse = RNG.normal(0, 0.1, (4, 48_000)) * [[1], [gain], [gain], [gain]]
    assert "hardly any direction" in reading_of(tmp_path, diffuse).basis


def test_a_fuma_source_straight_ahead_and_padded_stereo_stop(tmp_path):
    with pytest.raises(UserError, match="2.0 times"):
        reading_of(tmp_path, forms.as_fuma(ambix(direction=(0.8, 0, 0.6))))
    for shared in (0, 1, 3):
        stereo = horizontal([1, 0, 0, 0]) + horizontal([0, 1, 0, 0])
        stereo[:2] += shared * horizontal([1, 0, 0, 0])[0]
        with pytest.raises(UserError, match="as in stereo"):
            reading_of(tmp_path, stereo)


def test_of_the_real_clips_only_the_doubtful_ones_stop(real_data):
    stopped = set()
    for path in real_data.glob("clips/*.mkv"):
        try:
            assert probe(path).sound.convention == "ambix"
        except UserError:
            stopped.add(path.name[:3])
    assert {"v5f"} <= stopped <= {"v5f", "eqn"}


def test_a_silent_w_stops_until_the_channels_are_named(tmp_path, avsal):
    level = ambix(direction=(0.6, 0.8, 0))
    path = forms.tag_sound(write(tmp_path / "a.mp4", tracks=[track(level[[2, 0, 1, 3]])]), range(4))
    with pytest.raises(UserError, match="channel 0 is silent.*--audio-channels"):
        probe(path)
    assert "channels [1, 2, 0, 3]" in avsal("inspect", path, "--audio-channels", "1,2,0,3")

    path = forms.tag_sound(write(tmp_path / "b.mp4", tracks=[track(SOUND[[2, 0, 1, 3]])]), range(4))
    check_sound(read(path, audio_channels="1, 2, 0, 3"))
    overlay.write_overlay(
        tmp_path / "out.mp4", probe(path, ReadOptions(audio_channels=(1, 2, 0, 3))), CLEAR
    )
    check_sound(read(tmp_path / "out.mp4"))
    for named, message in (
        ("1,1,2,3", "four different"),
        ("1,2,3", "length 4"),
        ("1,2,3,4", "needs 5"),
    ):
        with pytest.raises(UserError, match=message):
            read(path, audio_channels=named)


def test_a_channel_that_an_encoder_took_for_the_lfe_stops(tmp_path):
    path = write(tmp_path / "six.mp4", tracks=[track(forms.with_extra(SOUND, 2), layout="5.1")])
    with pytest.raises(UserError, match="channel 3, which should be X.*LFE"):
        read(path, audio_format="ambix")
    with pytest.raises(UserError, match="LFE"):
        probe(forms.tag_sound(path, range(6), kind=0x80))


def test_the_specifications_head_locked_example_is_read_as_ffmpeg_reads_it(tmp_path):
    left_right_first = forms.with_extra(SOUND, 2)[[4, 5, 0, 1, 2, 3]]
    path = write(tmp_path / "six.mov", tracks=[track(left_right_first, "pcm_s16le", "5.1")])
    check_sound(read(forms.tag_sound(path, [4, 5, 0, 1, 2, 3], kind=0x80)))


def test_facebooks_eight_channels(tmp_path):
    eight = track(
        forms.with_extra(SOUND[[0, 1, 3, 2]] * [[1], [-1], [1], [1]], 4), "pcm_s16le", "8 channels"
    )
    check_sound(read(write(tmp_path / "fb.mkv", tracks=[eight], metadata={"FB360": "<fb360/>"})))
    untagged = write(tmp_path / "untagged.mkv", tracks=[eight])
    with pytest.raises(UserError, match="--audio-format tbe"):
        probe(untagged)
    check_sound(read(untagged, audio_format="tbe"))


def test_opus_that_cannot_be_decoded_stops(tmp_path):
    opus = track(SOUND, "libopus", "ambisonic 1", mapping_family="2")
    path = write(tmp_path / "three.mkv", tracks=[opus], muxer={"write_crc32": "0"})
    data = bytearray(path.read_bytes())
    data[data.index(b"OpusHead") + 18] = 3
    path.write_bytes(data)
    with pytest.raises(UserError, match="cannot be decoded.*--audio-format none"):
        probe(path)
    assert len(read(path, audio_format="none")) == forms.FRAMES


@pytest.mark.parametrize("value", [3e4, 1e12, 3e38, np.inf, np.nan])
def test_one_wild_sample_spoils_nothing_else(tmp_path, value):
    sound = SOUND.copy()
    sound[1, 4000] = value
    frames = read(write(tmp_path / "spike.mov", tracks=[track(sound, "pcm_f32le")]))
    assert all(
        np.isfinite(frame.moments**2).all() and np.isfinite(frame.mel).all() for frame in frames
    )
    check_sound(frames)
