"""What `avsal inspect` says about a file."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from avsal_jax.errors import UserError
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.source import Source, probe
from avsal_jax.sphere.coverage import WHOLE
from avsal_jax.sphere.grid import angles_of, directions_of, points_toward


def read(
    video: Path, options: ReadOptions, gaze: Path | None, dataset: str | None
) -> tuple[Source, Float[np.ndarray, "N viewers 2"] | None]:
    """A file, and its gaze without trimming. With `dataset`, `gaze` is that one's raw folder."""
    if not gaze:
        if dataset:
            raise UserError("--dataset needs that dataset's raw folder as --gaze.")
        return probe(video, options), None
    from avsal_jax.datasets import settings, single_video, truths  # pandas takes long to load.

    if dataset:
        found = single_video.SingleVideo.of_dataset(video, dataset, gaze, options)
    else:
        found = single_video.SingleVideo.of_files(video, gaze, options)
    assert found.source
    points = truths.truth_points(found.recorded, found.source, found.frame_times(), settings.Trim())
    if np.isnan(points).all():
        raise UserError(f"{gaze} holds maps, but --gaze takes a table of points.")
    return found.source, points


def _gaze_summary(gaze: Float[np.ndarray, "N viewers 2"], is_still: bool) -> dict[str, Any]:
    tracked = ~np.isnan(gaze[..., 0])
    azimuth, elevation = angles_of(points_toward(directions_of(gaze[tracked]).sum(axis=0)))
    counts = {
        "viewers": gaze.shape[1],
        "frames": len(gaze),
        "frames_with_gaze": int(tracked.any(axis=1).sum()),
        "tracked_share": round(float(tracked.mean()), 4),
    }
    return {
        **({"fixations": int(tracked.sum())} if is_still else counts),
        "mean_azimuth": round(float(azimuth), 1),
        "mean_elevation": round(float(elevation), 1),
    }


def summarise(
    source: Source, gaze: Float[np.ndarray, "N viewers 2"] | None = None
) -> dict[str, Any]:
    pictures, sound = source.pictures, source.sound
    picture_keys = ("kind", "codec", "width", "height", "rate", "duration")
    sound_keys = ("track", "codec", "rate", "channels", "convention", "basis", "directional", "yaw")
    audio = sound and {"file": os.fspath(sound.path), "wyzx_channels": list(sound.picks)}
    return {
        "file": os.fspath(source.path),
        **{key: getattr(pictures, key) for key in picture_keys},
        **dataclasses.asdict(source.geometry),
        "audio": audio and audio | {key: getattr(sound, key) for key in sound_keys},
        "gaze": None if gaze is None else _gaze_summary(gaze, pictures.kind == "still"),
    }


def as_text(summary: dict[str, Any]) -> str:
    audio, gaze = summary["audio"], summary["gaze"]
    lines = {
        "file": summary["file"],
        "picture": "{kind}, {codec}, {width}×{height}".format_map(summary),
        "projection": "{projection} ({projection_basis})".format_map(summary),
        "stereo": "{stereo} ({stereo_basis})".format_map(summary),
    }
    if summary["coverage"] != dataclasses.asdict(WHOLE):
        area = "azimuth {left:.4g}° to {right:.4g}°, elevation {top:.4g}° to {bottom:.4g}°"
        lines["coverage"] = area.format_map(summary["coverage"])
    if summary["rotation"]:
        lines["rotation"] = "{rotation}° anticlockwise (tagged)".format_map(summary)
    if summary["mirrored"]:
        lines["mirrored"] = "left and right are swapped (tagged)"
    if any(summary["pose"]):
        lines["pose"] = "levelled by yaw {:g}°, pitch {:g}°, roll {:g}° (tagged)".format(
            *summary["pose"]
        )
    if summary["rate"]:
        length = f" for {summary['duration']:.2f} s" if summary["duration"] else ""
        basis = "given" if summary["kind"] == "frames" else "frames go by their timestamps"
        lines["rate"] = f"{summary['rate']:.5g} fps{length} ({basis})"
    lines["audio"] = "none, so no direction"
    if audio:
        lines["audio"] = (
            "track {track} of {file}: {codec}, {rate} Hz, {channels} channels".format_map(audio)
        )
        direction = (
            "W, Y, Z, X are channels {wyzx_channels}" if audio["directional"] else "no direction"
        )
        lines["convention"] = ("{convention} ({basis}); " + direction).format_map(audio)
    if gaze:
        counts = "{viewers} viewers on {frames_with_gaze} of {frames} frames, "
        counts += "{tracked_share:.0%} tracked"
        counts = "{fixations} fixations" if "fixations" in gaze else counts
        mean = "; mean azimuth {mean_azimuth}°, elevation {mean_elevation}°"
        lines["gaze"] = (counts + mean).format_map(gaze)
    return "\n".join(f"{label:12}{text}" for label, text in lines.items())
