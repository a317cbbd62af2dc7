"""One scene with sound from a known direction, and ways to write it."""

import struct
from fractions import Fraction

import av
import numpy as np

from avsal_jax.media import mp4
from avsal_jax.sphere.grid import Grid, directions_of, points_at

AZIMUTH, ELEVATION = 60.0, 25.0
RATE, FRAMES = 10, 12
ONSET = 0.5  # seconds of silence before the sound
SOURCE = directions_of(points_at(np.array([AZIMUTH, ELEVATION])))


def paint(directions, number):
    """A smooth texture with a disc that moves, so that each frame and direction is its own."""
    waves = np.random.default_rng(0).normal(size=(3, 3, 3)) * 3
    colour = 110 + 30 * np.sin(np.einsum("...d,wcd->...wc", directions, waves)).sum(axis=-2)
    disc = directions @ directions_of(np.array([0.1 + 0.06 * number, 0.4]))
    cover = ((disc - 0.95) * 100).clip(0, 1)[..., None]
    return (colour * (1 - cover) + 245 * cover).astype(np.uint8)


def panorama(number, height=192, width=384):
    return paint(Grid(height, width).directions, number)


def cubemap(number, equiangular, face=96):
    """Google's 3×2 layouts. Each face is (ahead, right, down) as (front, left, up)."""
    front, left, up = np.eye(3)
    faces = [
        [(-left, -front, -up), (left, front, -up), (up, -left, front)],
        [(-up, -left, -front), (front, -left, -up), (-front, left, -up)],
    ]
    steps = (np.arange(face) + 0.5) / face * 2 - 1
    if equiangular:
        steps = np.tan(steps * np.pi / 4)
        faces = [
            [(left, front, -up), (front, -left, -up), (-left, -front, -up)],
            [(-up, -front, left), (-front, up, left), (up, front, left)],
        ]
    x, y = (part[..., None] for part in np.meshgrid(steps, steps))
    rays = np.vstack([np.hstack([a + x * r + y * d for a, r, d in row]) for row in faces])
    return paint(rays / np.linalg.norm(rays, axis=-1, keepdims=True), number)


def ambix(rate=48_000, seconds=FRAMES / RATE, direction=SOURCE):
    time = np.arange(round(seconds * rate)) / rate
    signal = 0.1 * sum(np.sin(2 * np.pi * pitch * time) for pitch in (330, 870, 2100))
    front, left, up = direction
    return np.outer([1, left, up, front], signal * (time >= ONSET)).astype(np.float32)


def as_fuma(sound):
    return sound[[0, 3, 1, 2]] * np.float32([[0.5**0.5], [1], [1], [1]])


def with_extra(sound, count):
    """Adds channels that hold something else: higher orders, or head-locked music."""
    extra = 0.1 * np.random.default_rng(1).normal(size=(count, sound.shape[1]))
    return np.vstack([sound, extra]).astype(np.float32)


def track(samples, codec="aac", layout="4.0", rate=48_000, start=0.0, **options):
    return {
        "samples": samples,
        "codec": codec,
        "layout": layout,
        "rate": rate,
        "start": start,
        "options": options,
    }


def write(
    path,
    pictures=None,
    tracks=(),
    codec="libx264",
    pixels="yuv420p",
    times=None,
    muxer=None,
    rotation=0,
    rate=RATE,
    mirrored=False,
    metadata=None,
    **options,
):
    pictures = [panorama(n) for n in range(FRAMES)] if pictures is None else pictures
    times = np.arange(len(pictures)) / RATE if times is None else times
    with av.open(str(path), "w", options=muxer or {}) as output:
        output.metadata.update(metadata or {})
        if len(pictures):
            video = output.add_stream(codec, rate=rate, options=options)
            video.cctx.height, video.cctx.width = pictures[0].shape[:2]
            video.cctx.pix_fmt, video.cctx.time_base = (
                pixels,
                Fraction(1, rate if path.suffix == ".avi" else 1000),
            )
            if rotation or mirrored:
                video.set_display_rotation(rotation, hflip=mirrored)
        streams = [
            output.add_stream(t["codec"], rate=t["rate"], layout=t["layout"], options=t["options"])
            for t in tracks
        ]
        for stream, given in zip(streams, tracks, strict=True):
            interleaved = np.ascontiguousarray(given["samples"].T).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(interleaved, "flt", given["layout"])
            frame.sample_rate, frame.time_base = given["rate"], Fraction(1, given["rate"])
            frame.pts = round(given["start"] * given["rate"])
            output.mux([*stream.encode(frame), *stream.encode(None)])
        for time, picture in zip(times, pictures, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
            frame.pts, frame.time_base = round(1000 * time), Fraction(1, 1000)
            output.mux(video.encode(frame))
        if len(pictures):
            output.mux(video.encode(None))
    return path


def box(kind, *parts):
    return struct.pack(">I4s", 8 + sum(map(len, parts)), kind) + b"".join(parts)


def tag_projection(path, projection, yaw=0, pitch=0, roll=0):
    pose = box(b"prhd", bytes(4), struct.pack(">3i", yaw << 16, pitch << 16, roll << 16))
    mp4.append_box(path, 0, box(b"sv3d", box(b"svhd", bytes(5)), box(b"proj", pose, projection)))
    return path


def tag_stereo(path, mode):
    mp4.append_box(path, 0, box(b"st3d", bytes(4), bytes([mode])))
    return path


def tag_sound(path, channels, kind=0, track=1):
    fields = struct.pack(f">BBIBBI{len(channels)}I", 0, kind, 1, 0, 0, len(channels), *channels)
    mp4.append_box(path, track, box(b"SA3D", fields))
    return path
