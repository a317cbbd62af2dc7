"""Frames have the right times, spans are parts of the whole, and lost frames are noticed."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from avsal_jax.errors import UserError
from avsal_jax.media import mp4, overlay, sound_features, writing
from avsal_jax.media.cuts import with_cuts
from avsal_jax.media.frames import read_frames
from avsal_jax.media.source import probe
from tests.media import forms
from tests.media.forms import FRAMES, RATE, ambix, panorama, track, write
from tests.media.test_forms import check_pictures, check_sound, read

LONG = [panorama(n / 5, 64, 128) for n in range(60)]
CLEAR = [(0.0, np.zeros((8, 16, 4), np.uint8))]
FRAGMENTS = {"movflags": "frag_keyframe+empty_moov"}


def test_avis_empty_chunks_count_as_time(tmp_path):
    # At twice the rate, every other tick has no frame, as in FFmpeg's copies of H.264.
    path = write(tmp_path / "scene.avi", rate=2 * RATE)
    check_pictures(read(path))


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("fragments.mp4", {"muxer": FRAGMENTS, "g": "10"}),
        ("refresh.mp4", {"x264-params": "intra-refresh=1:keyint=10"}),
        ("open.mkv", {"x264-params": "open-gop=1:keyint=10"}),
        ("broadcast.ts", {"g": "10"}),
    ],
)
def test_a_span_has_the_frames_of_a_whole_run(tmp_path, name, how):
    source = probe(write(tmp_path / name, LONG, **how))
    whole = list(read_frames(source, 16))
    for start in (0.85, 1.5, 1.55, 2.45, 3.5, 3.6, 3.75, 5.9):
        expected = [frame for frame in whole if start <= frame.time + 1e-4 < start + 0.95]
        found = list(read_frames(source, 16, start, start + 0.95))
        np.testing.assert_equal(*([tuple(f) for f in frames] for frames in (found, expected)))


@pytest.mark.parametrize("filling", [b"\0", b"\xa5\x17\xff"])
def test_a_hole_in_a_webm_is_an_error_and_a_pause_is_not(tmp_path, filling):
    how = {"codec": "libvpx-vp9", "g": "10", "muxer": {"cluster_time_limit": "900"}}
    times = np.arange(60) / RATE + 3 * (np.arange(60) >= 30)
    assert len(read(write(tmp_path / "pause.webm", LONG, times=times, **how))) == 60

    path = write(tmp_path / "hole.webm", LONG, **how)
    with av.open(path) as container:
        start = [packet.pos for packet in container.demux()][25] - 3
    data = bytearray(path.read_bytes())
    data[start : start + 90] = (filling * 90)[:90]
    path.write_bytes(data)
    with pytest.raises(UserError, match="truncated or damaged"):
        read(path)


def test_a_hole_in_mpeg_ts_is_an_error(tmp_path):
    data = bytearray(write(tmp_path / "hole.ts", LONG, g="10").read_bytes())
    fifth = len(data) // 188 // 5 * 188
    data[2 * fifth : 3 * fifth] = bytes(fifth)
    (tmp_path / "hole.ts").write_bytes(data)
    with pytest.raises(UserError, match="truncated or damaged"):
        read(tmp_path / "hole.ts")


@pytest.mark.parametrize("flags", ["", "+dash", "+global_sidx+dash"])
def test_a_fragmented_mp4_that_is_cut_between_fragments_is_an_error(tmp_path, flags):
    path = write(
        tmp_path / "cut.mp4", LONG, muxer={"movflags": FRAGMENTS["movflags"] + flags}, g="10"
    )
    assert len(read(path)) == 60
    with path.open("r+b") as file:
        file.truncate([box.start for box in mp4.file_boxes(file) if box.kind == b"moof"][3])
    with pytest.raises(UserError, match="truncated"):
        read(path)


def test_a_fragmented_mp4_that_declares_its_length_needs_no_index(tmp_path):
    def declaring(seconds):
        path = write(
            tmp_path / "live.mp4",
            LONG,
            muxer={"movflags": FRAGMENTS["movflags"] + "+skip_trailer+default_base_moof"},
            g="10",
        )
        data, length = path.read_bytes(), forms.box(b"mehd", struct.pack(">2I", 0, 1000 * seconds))
        data = bytearray(data.replace(b"mvex", b"mvex" + length, 1))
        for kind in (b"moov", b"mvex"):
            at = data.index(kind) - 4
            data[at : at + 4] = (int.from_bytes(data[at : at + 4]) + len(length)).to_bytes(4)
        path.write_bytes(data)
        return path

    assert len(read(declaring(6))) == 60
    with pytest.raises(UserError, match="stops at 6.. of 9.0 s"):
        probe(declaring(9))


def test_real_videos_with_a_doubled_timestamp_keep_every_frame(real_data):
    path = real_data / "more-video/conversations/videos/022.mp4"
    times = [frame.time for frame in read(path, projection="equirectangular", stereo="mono")]
    assert len(times) == 476
    assert np.diff(times).min() > 0


@pytest.mark.parametrize("codec", ["aac", "flac"])
def test_an_overlay_of_a_span_after_the_sound_has_ended_is_silent(tmp_path, codec):
    source = probe(write(tmp_path / "short.mp4", LONG, [track(ambix(seconds=2), codec)]))
    overlay.write_overlay(tmp_path / "out.mp4", source, CLEAR, start=4)
    frames = read(tmp_path / "out.mp4")
    assert len(frames) == 20
    assert probe(tmp_path / "out.mp4").sound.directional
    assert max(frame.moments.max() for frame in frames) < 1e-9


def jumping(path, gap):
    """The scene twice, with both streams' timestamps `gap` seconds apart."""
    once = write(path.with_stem("once"), tracks=[track(ambix(), "flac")], bf="0")
    with av.open(path, "w") as output, av.open(once) as first, av.open(once) as second:
        streams = [output.add_stream_from_template(stream) for stream in first.streams]
        for container, shift in ((first, 0), (second, gap)):
            for packet in filter(lambda packet: packet.size, container.demux()):
                packet.pts = packet.dts = packet.pts + round(Fraction(shift) / packet.time_base)
                packet.stream = streams[packet.stream_index]
                output.mux(packet)
    return probe(path)


def test_a_jump_in_the_timestamps_costs_no_work_for_its_gap(tmp_path, monkeypatch):
    seconds_read = []

    def counted(sound, *span, read_samples=sound_features.read_samples):
        for position, block in read_samples(sound, *span):
            seconds_read.append(block.shape[1] / sound.rate)
            yield position, block

    for module in (sound_features, writing):
        monkeypatch.setattr(module, "read_samples", counted)
    source = jumping(tmp_path / "jump.mkv", 20_000)
    frames = list(read_frames(source, 16))
    check_sound([frame._replace(time=frame.time - 20_000) for frame in frames[FRAMES:]])
    overlay.write_overlay(tmp_path / "out.mp4", source, CLEAR)
    assert sum(seconds_read) < 60
    drawn = read(tmp_path / "out.mp4")
    np.testing.assert_allclose(*([f.time for f in fs] for fs in (drawn, frames)), atol=1e-3)
    with pytest.raises(UserError, match="an mp4 cannot hold"):
        overlay.write_overlay(tmp_path / "far.mp4", jumping(tmp_path / "far.mkv", 10**6), CLEAR)


def scene(seed, shift=0):
    blocks = np.random.default_rng(seed).integers(0, 200, (8, 16, 3), np.uint8)
    return np.roll(blocks.repeat(4, axis=0).repeat(4, axis=1), shift, axis=1)


def cuts_in(pictures):
    timed = ((number / 30, picture) for number, picture in enumerate(pictures))
    return [
        round(30 * time) for time, is_cut, _ in with_cuts(timed, np.full((32, 64), True)) if is_cut
    ]


@pytest.mark.parametrize(
    ("picture", "expected"),
    [
        (lambda n: scene(0) + 55 * (n % 8 == 0), []),
        (lambda n: scene(0) + 55 * (n in (40, 41, 42)), []),
        (lambda n: scene(0) + 55 * (n in (0, 89)), []),
        (lambda n: scene(0, 3 * (n // 3)), []),
        (lambda n: scene(0, 2 * max(n - 45, 0)), []),
        (lambda n: scene(0, 3 * (min(n + 4, 91) // 7)), []),
        (lambda n: scene(0, n) + 55 * (n in (40, 41, 42)), []),
        (lambda n: scene(n // 30), [30, 60]),
        (lambda n: scene(n // 45) + 55 * (n == 38), [45]),
        (lambda n: scene(n // 45, n), [45]),
        (lambda n: scene(n // 30 % 2), [30, 60]),
    ],
    ids=[
        "strobe",
        "flash",
        "flash at the ends",
        "pan with repeats",
        "pan that starts",
        "pan at four steps a second",
        "flash in a pan",
        "cuts",
        "cut after a flash",
        "cut in a pan",
        "cut back",
    ],
)
def test_only_a_lasting_change_is_a_cut(picture, expected):
    assert cuts_in(picture(n).astype(np.uint8) for n in range(90)) == expected
