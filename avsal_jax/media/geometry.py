"""Deciding how a picture shows the sphere, from options, tags and the picture itself."""

import collections
import dataclasses
from collections.abc import Iterable

import av

from avsal_jax.errors import UserError
from avsal_jax.media import pictures as reading
from avsal_jax.media import tags
from avsal_jax.media.flattening import EYES, Flattener, Geometry
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.panorama_check import Look, Shape, judge, shape_of
from avsal_jax.media.pictures import Pictures

_TWO_EYES = {Look.TOP_BOTTOM: "top-bottom", Look.LEFT_RIGHT: "left-right"}
_NO_SPHERE = (
    "For a cubemap pass --projection eac (YouTube's downloads) or --projection cubemap. "
    f"Ordinary flat video, VR180 and strips of a panorama cannot be used. {tags.OVERRIDE}"
)
_REMEDIES = {
    Look.TOP_BOTTOM: "If it is stereo, pass --stereo top-bottom; if not, --stereo mono.",
    Look.LEFT_RIGHT: (
        "If it is 360° stereo, pass --stereo left-right; if it is mono, --stereo mono. "
        "VR180 covers half of the sphere and cannot be used."
    ),
    Look.FISHEYE: f"Raw fisheye must be stitched first. {tags.EXPORT} {tags.OVERRIDE}",
    Look.TORN: _NO_SPHERE,
    Look.FLAT: _NO_SPHERE,
    Look.MISSHAPEN: _NO_SPHERE,
}


def _shape(pictures: Pictures, geometry: Geometry) -> Shape:
    width, height = geometry.eye_size(pictures.width, pictures.height)
    return shape_of(width / height, is_one_of_two=geometry.stereo != "mono")


def _look(pictures: Pictures, geometry: Geometry) -> Look:
    """What most of five pictures, spread over the whole length, look like."""
    as_stored = Geometry(stereo=geometry.stereo, rotation=geometry.rotation)
    flatten, shape = Flattener(as_stored, 128, "gray"), _shape(pictures, geometry)

    def verdict(frames: Iterable[av.VideoFrame]) -> Look:
        greys = (flatten(frame).to_ndarray().astype(float) for frame in frames)
        looks = (judge(grey, shape, bool(geometry.stereo_basis)) for grey in greys)
        votes: collections.Counter[Look] = collections.Counter()
        for look in looks:
            votes[look] += look != Look.BLANK
            if votes[Look.PANORAMA] == 2 == votes.total():
                break
        if votes[Look.TORN] and votes[Look.FLAT]:  # These two are one opinion.
            weaker, stronger = sorted((Look.TORN, Look.FLAT), key=votes.__getitem__)
            votes[stronger] += votes.pop(weaker)
        return max(
            +votes, key=lambda look: (votes[look], look == Look.PANORAMA), default=Look.BLANK
        )

    times = sorted({(pictures.duration or 0) * share for share in (0.2, 0.4, 0.55, 0.7, 0.85)})
    quick = verdict(reading.glimpses(pictures, times))
    accepted = quick != Look.BLANK and not _stops(quick, geometry, shape)
    if accepted or pictures.kind != "video":
        return quick
    # A short video's only keyframe may be its title, so a refusal rests on the frames themselves.
    exact = (next(reading.decode(pictures, time), None) for time in times)
    thorough = verdict(found[1] for found in exact if found)
    return quick if thorough == Look.BLANK else thorough


def _stops(look: Look, geometry: Geometry, shape: Shape) -> bool:
    if look in _TWO_EYES:
        return True
    if geometry.projection_basis == "tagged":
        # Tools that add tags call anything a sphere, VR180 too.
        is_sphere = shape == Shape.TWO_TO_ONE or geometry.projection == "cubemap"
        return look == Look.TORN and not is_sphere
    if look == Look.BLANK:
        return not geometry.projection_basis and shape in (Shape.SQUARISH, Shape.STRIP)
    return not geometry.projection_basis and look in _REMEDIES


def _as_told(pictures: Pictures, options: ReadOptions) -> Geometry:
    found = Geometry(rotation=pictures.rotation, mirrored=pictures.mirrored)
    if options.projection:
        found = dataclasses.replace(found, projection=options.projection, projection_basis="given")
    elif tag := tags.sphere_tag(pictures):
        found = dataclasses.replace(found, **vars(tag), projection_basis="tagged")
    if options.stereo in EYES:
        return dataclasses.replace(found, stereo=options.stereo, stereo_basis="given")
    if stereo := tags.stereo_tag(pictures):
        return dataclasses.replace(found, stereo=stereo, stereo_basis="tagged")
    return found


def find_geometry(pictures: Pictures, options: ReadOptions) -> Geometry:
    """Options outrank tags, and tags outrank how the picture looks, unless it plainly cannot be."""
    found = _as_told(pictures, options)
    is_whole = found.projection_basis == "given" or (
        found.projection_basis == "tagged" and _shape(pictures, found) == Shape.TWO_TO_ONE
    )
    if found.stereo_basis and (is_whole or found.projection != "equirectangular"):
        return found
    look = _look(pictures, found)
    if look in _TWO_EYES and options.stereo == "detect":
        found = dataclasses.replace(found, stereo=_TWO_EYES[look], stereo_basis=look.value)
        look = _look(pictures, found)
    if _stops(look, found, _shape(pictures, found)):
        look = Look.MISSHAPEN if look == Look.BLANK else look
        raise UserError(
            f"{pictures.path} does not look like one full panorama: {look.value}. {_REMEDIES[look]}"
        )
    return dataclasses.replace(
        found,
        projection_basis=found.projection_basis or f"no tag; {look.value}",
        stereo_basis=found.stereo_basis or "no stereo tag; the picture does not hold two eyes",
    )
