"""Writing mp4 files that players show as a sphere."""

import contextlib
import math
import os
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import av.container
import numpy as np

from avsal_jax import outputs
from avsal_jax.media import containers, mp4
from avsal_jax.media.soundtrack import Samples, Soundtrack, read_samples

_CLOCK = Fraction(1, 90_000)
_AAC_RATE = 48_000
_LAYOUTS = {1: "mono", 2: "stereo", 4: "4.0"}


class Sound(NamedTuple):
    """Blocks of mono, stereo or AmbiX samples to encode."""

    blocks: Iterable[Samples]
    channels: int
    rate: int
    codec: str = "aac"


type _Packets = Iterator[tuple[float, av.Packet]]


def _encoded(output: av.container.OutputContainer, sound: Sound) -> _Packets:
    layout = _LAYOUTS[sound.channels]
    rate = _AAC_RATE if sound.codec == "aac" else sound.rate
    stream = output.add_stream(sound.codec, rate=rate, layout=layout)
    assert isinstance(stream, av.AudioStream)
    if sound.codec == "aac":
        stream.cctx.bit_rate = 96_000 * sound.channels
        # Joint stereo tools would blur the relation between channels, which is the direction.
        stream.cctx.options = {"aac_coder": "fast", "aac_is": "0", "aac_pns": "0"}

    def packets() -> _Packets:
        position = 0
        for block in sound.blocks:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block), "fltp", layout)
            frame.sample_rate, frame.pts = sound.rate, position
            frame.time_base = Fraction(1, sound.rate)
            yield from ((position / sound.rate, packet) for packet in stream.encode(frame))
            position += block.shape[1]
        yield from ((0.0, packet) for packet in stream.encode(None))

    return packets()


def _copied(
    output: av.container.OutputContainer,
    source: av.container.InputContainer,
    sound: Soundtrack,
    start: float,
) -> _Packets:
    original = source.streams.audio[sound.track]
    stream = output.add_stream_from_template(original)
    ticks = round((sound.shift - start) / original.time_base)

    def packets() -> _Packets:
        for packet in source.demux(original):
            if packet.pts is None:
                continue
            packet.pts = packet.dts = packet.pts + ticks
            time = float(packet.pts * original.time_base)
            if time > -0.1:  # What lies before 0 only primes the decoder.
                packet.stream = stream
                yield time, packet

    return packets()


def _sound_packets(
    stack: contextlib.ExitStack,
    output: av.container.OutputContainer,
    sound: Sound | Soundtrack,
    start: float,
) -> tuple[_Packets, mp4.SpatialAudio | None]:
    """A track's own packets where players will understand them, and else AmbiX or plain AAC."""
    if isinstance(sound, Soundtrack):
        as_tagged = (
            sound.convention == "ambix" and not sound.yaw and (sound.tag or sound.channels == 4)
        )
        if sound.codec == "aac" and (as_tagged or not sound.directional):
            source = stack.enter_context(containers.opened(sound.path))
            tag = (sound.tag or mp4.SpatialAudio()) if sound.directional else None
            return _copied(output, source, sound, start), tag
        mix = sound.to_ambix if sound.directional else sound.to_ambix[:1]
        mix = np.eye(2, dtype=np.float32) if sound.channels == 2 else mix
        rate = sound.rate
        sound = Sound((mix @ block for block in read_samples(sound, start)), len(mix), rate)
    return _encoded(output, sound), mp4.SpatialAudio() if sound.channels == 4 else None


def write_video(
    path: Path,
    pictures: Iterable[tuple[float, av.VideoFrame]],
    height: int,
    rate: float,
    sound: Sound | Soundtrack | None,
    start: float = 0.0,
    quality: int = 20,
) -> None:
    """Writes timed equirectangular pictures as H.264, with 360° tags.

    Args:
        rate: Frames a second. Only the last frame's length depends on it.
        start: The time of `pictures` and of a soundtrack at which the file begins.
        quality: x264's rate factor; lower is better.
    """
    with outputs.whole(path) as scratch:
        with (
            av.open(os.fspath(scratch.absolute()), "w", format="mp4") as output,
            contextlib.ExitStack() as stack,
        ):
            video = output.add_stream("libx264", rate=Fraction(rate).limit_denominator(1001))
            video.cctx.width, video.cctx.height, video.cctx.pix_fmt = 2 * height, height, "yuv420p"
            video.cctx.time_base = _CLOCK
            video.cctx.thread_type = "AUTO" if height > 256 else "NONE"
            video.cctx.options = {"crf": str(quality), "preset": "superfast", "bf": "0"}
            packets, tag = (
                _sound_packets(stack, output, sound, start) if sound else (iter(()), None)
            )
            due, waiting = next(packets, (math.inf, None))

            def mux(encoded: Iterable[av.Packet]) -> None:
                for packet in encoded:
                    packet.duration = round(1 / rate / _CLOCK)
                    output.mux(packet)

            for number, (time, picture) in enumerate(pictures):
                if number == 0:
                    _copy_colour_tags(picture, video.cctx)
                picture.pts, picture.time_base = round((time - start) / _CLOCK), _CLOCK
                picture.pict_type = av.video.frame.PictureType.NONE
                mux(video.encode(picture))
                while waiting is not None and due < time - start + 1 / rate:
                    output.mux(waiting)
                    due, waiting = next(packets, (math.inf, None))
            mux(video.encode(None))
        mp4.tag_as_sphere(scratch, tag)


def _copy_colour_tags(picture: av.VideoFrame, codec: av.VideoCodecContext) -> None:
    if not picture.format.is_rgb:
        for name in ("colorspace", "color_range", "color_primaries", "color_trc"):
            setattr(codec, name, getattr(picture, name))
