"""Deciding which audio track to use, and what its channels mean."""

import dataclasses
from pathlib import Path

from avsal_jax.errors import UserError
from avsal_jax.media import channel_check, containers, mp4
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.pictures import Pictures
from avsal_jax.media.soundtrack import CONVENTIONS, Soundtrack

MOST_CHANNELS = 64
# Full orders, with or without head-locked stereo. Six channels may as well be 5.1.
_AMBISONIC_COUNTS = {(order + 1) ** 2 + extra for order in range(1, 8) for extra in (0, 2)} - {6}
_TBE_COUNTS = (8, 10)  # Facebook 360's format, likewise


def _tracks(path: Path, origin: float | None) -> tuple[list[Soundtrack | None], str]:
    """Each audio track, or None where it cannot be decoded; and the text of the file's tags.

    Without `origin`, the time of the video's first frame, each track starts with that frame.
    """
    tracks: list[Soundtrack | None] = []
    with containers.opened(path) as container:
        for number, stream in enumerate(container.streams.audio):
            codec = stream.cctx
            if not (codec and codec.channels and codec.sample_rate):
                tracks.append(None)
                continue
            form = codec.name, codec.sample_rate, codec.channels, codec.layout.name
            tag = mp4.spatial_audio(mp4.sample_entry(path, stream.index))
            shift = -(containers.start_of(stream) if origin is None else origin)
            tracks.append(Soundtrack(path, number, stream.index, *form, shift=shift, tag=tag))
        tags = [container.metadata, *(stream.metadata for stream in container.streams)]
    return tracks, str(tags).lower()


def _is_tagged(sound: Soundtrack) -> bool:
    return bool(sound.tag) or (sound.layout.startswith("ambisonic") and sound.channels >= 4)


def _chosen(path: Path, tracks: list[Soundtrack | None], number: int | None) -> Soundtrack:
    """The track that is asked for, or else the one most likely to carry direction."""
    if number is not None and number >= len(tracks):
        raise UserError(
            f"{path} has no audio track {number}. It has: {list(range(len(tracks))) or 'none'}."
        )
    usable = list(filter(None, tracks if number is None else [tracks[number]]))
    if not usable:
        raise UserError(
            f"{path}: its sound cannot be decoded, as with Opus of mapping family 3. Give it in "
            "another format as --audio, or pass --audio-format none to go without."
        )
    sound = max(
        usable,
        key=lambda one: (_is_tagged(one), one.channels in _AMBISONIC_COUNTS, one.channels > 4),
    )
    if sound.channels > MOST_CHANNELS:
        raise UserError(
            f"{path} has {sound.channels} audio channels, beyond the limit of {MOST_CHANNELS}. "
            "Keep the first four."
        )
    return sound


def _convention(sound: Soundtrack, tags: str) -> tuple[str, str]:
    """The convention of a track that the user has not named, and the reason."""
    path, count = sound.path, sound.channels
    if sound.tag:
        if sound.tag.ordering or sound.tag.normalisation:
            raise UserError(
                f"{path}: its SA3D box names a convention other than ACN and SN3D. "
                "Say which with --audio-format (ambix, n3d or fuma)."
            )
        return "ambix", "tagged by an SA3D box"
    if _is_tagged(sound):
        return "ambix", f"the codec's layout is {sound.layout}"
    if path.suffix.lower() == ".amb" and count >= 4:
        return "fuma", "an .amb file"
    if "fb360" in tags and (count in _TBE_COUNTS or ("tbe_8" in tags and count == 4)):
        return "tbe", "tagged by Facebook 360's encoder"
    if count == 6:
        raise UserError(
            f"{path} has six untagged audio channels, which can mean three things. Pass "
            "--audio-format ambix (W, Y, Z, X and head-locked stereo), youtube-5.1 (an older "
            "YouTube download) or plain (5.1 surround)."
        )
    if count in _TBE_COUNTS and sound.layout.endswith("channels"):
        raise UserError(
            f"{path} has {count} untagged audio channels. Pass --audio-format tbe if they are "
            "Facebook 360's, or plain if they are loudspeakers'."
        )
    if count not in _AMBISONIC_COUNTS:
        return "plain", {1: "mono", 2: "stereo"}.get(count, f"{count} untagged channels")
    return "ambix", f"{count} untagged channels {channel_check.reason_for_ambix(sound)}"


def _picks(sound: Soundtrack, named: tuple[int, ...] | None) -> tuple[int, ...]:
    picks = named or CONVENTIONS[sound.convention][0]
    if sound.tag and not named and sound.convention in ("ambix", "n3d"):
        picks = sound.tag.picks
        if len(set(picks)) < 4:
            raise containers.damaged(sound.path, "its SA3D box lacks a first-order channel")
    if max(picks) >= sound.channels:
        raise UserError(
            f"{sound.path}: {sound.convention} needs {max(picks) + 1} audio channels, but the "
            f"track has {sound.channels}. Change --audio-track, --audio-format or "
            "--audio-channels."
        )
    return picks


def find_soundtrack(pictures: Pictures | None, options: ReadOptions) -> Soundtrack | None:
    """The sound of `options.audio`, or else the video's own."""
    own = pictures if pictures and pictures.kind == "video" else None
    path = options.audio or (own.path if own else None)
    if path is None or options.audio_format == "none":
        return None
    if options.audio:
        containers.check_file(path)
    tracks, tags = _tracks(path, own.origin if own and path == own.path else None)
    if not tracks and options.audio:
        raise UserError(f"{path} has no sound. Give another --audio file.")
    if not tracks and options.audio_track is None:
        return None

    sound = _chosen(path, tracks, options.audio_track)
    given = options.audio_format or ("ambix" if options.audio_channels else None)
    convention, basis = (given, "given") if given else _convention(sound, tags)
    sound = dataclasses.replace(
        sound,
        convention=convention,
        basis=basis,
        shift=sound.shift + (options.audio_offset or 0),
        yaw=options.audio_yaw or 0.0,
    )
    if sound.directional:
        sound = dataclasses.replace(sound, picks=_picks(sound, options.audio_channels))
        channel_check.check_bandwidth(sound)
        if not given and _is_tagged(sound):
            channel_check.check_tagged(sound)
    return sound
