"""Writing mp4 files that players show as a sphere."""

import math
import os
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

import av
import av.container
import numpy as np

from avsal_jax import outputs
from avsal_jax.errors import UserError
from avsal_jax.media import colour, containers, mp4, tags
from avsal_jax.media.soundtrack import Samples, Soundtrack, read_samples
from avsal_jax.sphere.coverage import WHOLE, Coverage

_CLOCK = Fraction(1, 90_000)
_LONGEST_FRAME = 2**31 * _CLOCK  # mp4 counts a frame's ticks in 32 bits, which last 6.6 hours.
_LONGEST_SILENCE = 30  # seconds. A longer gap stays a gap, and so takes no time to encode.
_AAC_RATE = 48_000
_LAYOUTS = {1: "mono", 2: "stereo", 4: "4.0"}


class Sound(NamedTuple):
    """Blocks of mono, stereo or AmbiX samples to encode, each with the number of its first."""

    blocks: Iterable[tuple[int, Samples]]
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
        for position, block in sound.blocks:
            samples = np.ascontiguousarray(block.clip(-1, 1))
            frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
            frame.sample_rate, frame.pts = sound.rate, position
            frame.time_base = Fraction(1, sound.rate)
            for packet in stream.encode(frame):
                yield float((packet.pts or 0) * packet.time_base), packet
        yield from ((0.0, packet) for packet in stream.encode(None))

    return packets()


def _copied(output: av.container.OutputContainer, sound: Soundtrack, start: float) -> _Packets:
    with containers.opened(sound.path) as source:
        stream = output.add_stream_from_template(source.streams[sound.stream])

    def packets() -> _Packets:
        with containers.opened(sound.path) as source:
            original = source.streams[sound.stream]
            ticks = round((sound.shift - start) / original.time_base)
            for packet in source.demux(original):
                if packet.pts is None:
                    continue
                packet.pts = packet.dts = packet.pts + ticks
                time = float(packet.pts * original.time_base)
                if time > -0.1:  # What lies before 0 only primes the decoder.
                    packet.stream = stream
                    yield time, packet

    return packets()


def _can_be_copied(sound: Soundtrack, start: float) -> bool:
    """Whether players will understand the track's own packets, and it has any at `start`."""
    in_order = (0, 1, 2, 3)
    as_labelled = sound.tag.picks == in_order if sound.tag else sound.channels == 4
    is_ambix = sound.convention == "ambix" and sound.picks == in_order and not sound.yaw
    if sound.codec != "aac" or (sound.directional and not (is_ambix and as_labelled)):
        return False
    with containers.opened(sound.path) as source:
        stream = source.streams[sound.stream]
        first, end = containers.start_of(stream), containers.declared_end(stream) or 0
    return first - 0.01 <= start - sound.shift < end - 0.1


def _sound_packets(
    output: av.container.OutputContainer, sound: Sound | Soundtrack | None, start: float
) -> tuple[_Packets, mp4.SpatialAudio | None]:
    """A track's own packets where they can be copied, and else AmbiX or plain AAC."""
    if sound is None:
        return iter(()), None
    if isinstance(sound, Soundtrack):
        if _can_be_copied(sound, start):
            tag = (sound.tag or mp4.SpatialAudio()) if sound.directional else None
            return _copied(output, sound, start), tag
        mix = sound.to_ambix if sound.directional else sound.to_ambix[:1]
        mix = np.eye(2, dtype=np.float32) if sound.channels == 2 else mix
        blocks = read_samples(sound, start, _LONGEST_SILENCE)
        sound = Sound(((position, mix @ block) for position, block in blocks), len(mix), sound.rate)
    return _encoded(output, sound), mp4.SpatialAudio() if sound.channels == 4 else None


def write_video(
    destination: outputs.Destination,
    pictures: Iterable[tuple[float, av.VideoFrame]],
    size: tuple[int, int],
    rate: float,
    sound: Sound | Soundtrack | None,
    start: float = 0.0,
    coverage: Coverage = WHOLE,
    quality: int = 20,
) -> None:
    """Writes timed pictures as H.264, with 360° tags and the index first.

    Args:
        size: Width and height.
        rate: Frames a second. Only the last frame's length depends on it.
        start: The time of `pictures` and of a soundtrack at which the file begins.
        coverage: Where the pictures lie. Only equirectangular video has tags for that.
        quality: x264's rate factor; lower is better.
    """
    with outputs.whole(destination) as scratch:
        muxer = {"movflags": "faststart"}
        with av.open(os.fspath(scratch), "w", format="mp4", container_options=muxer) as output:
            output.metadata["comment"] = mp4.ROOM_FOR_TAGS
            video = output.add_stream("libx264", rate=Fraction(rate).limit_denominator(1001))
            video.cctx.width, video.cctx.height, video.cctx.pix_fmt = *size, "yuv420p"
            video.cctx.time_base = _CLOCK
            video.cctx.thread_type = "AUTO" if size[1] > 256 else "NONE"
            video.cctx.options = {"crf": str(quality), "preset": "superfast", "bf": "0"}
            packets, tag = _sound_packets(output, sound, start)
            due, waiting = next(packets, (math.inf, None))

            def mux(encoded: Iterable[av.Packet]) -> None:
                for packet in encoded:
                    packet.duration = round(1 / rate / _CLOCK)
                    output.mux(packet)

            previous = None
            for time, picture in pictures:
                if previous is None:
                    _copy_colour_tags(picture, video.cctx)
                elif time - previous >= _LONGEST_FRAME:
                    raise UserError(
                        f"The video's timestamps jump from {previous:.0f} to {time:.0f} s, which "
                        "an mp4 cannot hold. Write each part with --start and --end."
                    )
                picture.pts, picture.time_base = round((time - start) / _CLOCK), _CLOCK
                picture.pict_type, previous = av.video.frame.PictureType.NONE, time
                mux(video.encode(picture))
                while waiting is not None and due < time - start + 1 / rate:
                    output.mux(waiting)
                    due, waiting = next(packets, (math.inf, None))
            mux(video.encode(None))
        mp4.write_tags(scratch, coverage, tags.area_fields(coverage, *size), tag)


def _copy_colour_tags(picture: av.VideoFrame, codec: av.VideoCodecContext) -> None:
    if picture.format.is_rgb:  # PyAV converts it with this matrix.
        codec.colorspace = colour.BT601
        return
    for name in colour.TAGS:
        setattr(codec, name, getattr(picture, name))
