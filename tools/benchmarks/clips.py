"""Generated videos for the benchmarks."""

from pathlib import Path

import av
import numpy as np

from avsal_jax.media.writing import Sound, write_video
from avsal_jax.sphere import Grid, resize

RATE = 30
_RNG = np.random.default_rng(0)


def texture(height: int) -> np.ndarray:
    """A panorama with detail at every scale, so that it is not cheap to decode."""
    octaves = (_RNG.random((n, 2 * n, 3), np.float32) for n in (8, 40, 200, 600))
    total = sum(resize(octave, Grid(height, 2 * height)) for octave in octaves)
    return np.asarray(total * 255 / 4, np.uint8)


def write_clip(path: Path, height: int, seconds: int) -> None:
    picture = texture(height)
    frames = (
        (n / RATE, av.VideoFrame.from_ndarray(np.roll(picture, 3 * n, axis=1), format="rgb24"))
        for n in range(seconds * RATE)
    )
    noise = (
        (48_000 * second, np.float32(np.outer([1, 0.6, 0, 0.8], _RNG.normal(0, 0.1, 48_000))))
        for second in range(seconds)
    )
    write_video(path, frames, (2 * height, height), RATE, Sound(noise, 4, 48_000), quality=22)


def write_download(path: Path, height: int, seconds: int, megabits: int) -> None:
    """As video sites serve it: few bits, B-frames and no tags. One short piece repeats."""
    piece, length = path.with_name("piece.mp4"), 4
    write_clip(piece, height, length)
    with av.open(piece) as source, av.open(path, "w") as output:
        video = output.add_stream("libx264", RATE, {"preset": "veryfast"})
        video.cctx.width, video.cctx.height = 2 * height, height
        video.cctx.bit_rate, video.cctx.thread_type = megabits * 10**6, "AUTO"
        packets = []
        for frame in source.decode(video=0):
            frame.pict_type = av.video.frame.PictureType.NONE
            packets += video.encode(frame)
        packets += video.encode(None)
        sound = output.add_stream_from_template(source.streams.audio[0])
        source.seek(0)
        for packet in source.demux(audio=0):
            if packet.pts is not None and 0 <= packet.pts * packet.time_base < length:
                packet.stream = sound
                packets.append(packet)
        for start in range(0, seconds, length):
            for packet in packets:
                copy, ticks = av.Packet(bytes(packet)), round(start / packet.time_base)
                copy.stream, copy.time_base = packet.stream, packet.time_base
                copy.pts, copy.dts = packet.pts + ticks, packet.dts + ticks
                copy.is_keyframe = packet.is_keyframe
                output.mux(copy)
    piece.unlink()
