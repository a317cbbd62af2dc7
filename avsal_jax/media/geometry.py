"""Deciding how a picture shows the sphere, from options, tags and the picture itself."""

import collections
import dataclasses
import math
from collections.abc import Iterable

import av

from avsal_jax.errors import UserError
from avsal_jax.media import pictures as reading
from avsal_jax.media import tags
from avsal_jax.media.flattening import EYES, Flattener, Geometry
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.panorama_check import Look, Shape, judge, shape_of
from avsal_jax.media.pictures import Pictures
from avsal_jax.sphere.coverage import Coverage
from avsal_jax.sphere.grid import Grid

_COARSEST = Grid(32, 64)
_TWO_EYES = {Look.TOP_BOTTOM: "top-bottom", Look.LEFT_RIGHT: "left-right"}
_NO_SPHERE = (
    "For an ordinary picture or flat video pass --projection flat; for VR180, --projection vr180; "
    "for a cubemap, --projection eac (YouTube's downloads) or --projection cubemap; for a strip of "
    f"a panorama, its --input-fov. {tags.OVERRIDE}"
)
_FLAT_FIELD = 90  # degrees along a flat picture's longer side, unless they are given
_REMEDIES = {
    Look.TOP_BOTTOM: "If it is stereo, pass --stereo top-bottom; if not, --stereo mono.",
    Look.LEFT_RIGHT: (
        "If it is 360° stereo, pass --stereo left-right; if it is mono, --stereo mono. "
        "For VR180, pass --projection vr180."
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
        return look == Look.TORN and not is_sphere and geometry.coverage.is_whole
    if look == Look.BLANK:
        return not geometry.projection_basis and shape in (Shape.SQUARISH, Shape.STRIP)
    return not geometry.projection_basis and look in _REMEDIES


def _given_coverage(pictures: Pictures, geometry: Geometry, options: ReadOptions) -> Coverage:
    width, height = geometry.eye_size(pictures.width, pictures.height)
    aspect, projection = width / height * pictures.pixel_aspect, geometry.projection
    if projection == "vr180":
        across, down = options.field_of_view or (180, 180)
        return Coverage.centred("equirectangular", across, down or min(across, 180), aspect)
    if field := options.field_of_view:
        coverage = Coverage.centred(projection, *field, aspect)
        if coverage.top > 92:
            raise UserError(
                f"{pictures.path} would be {2 * coverage.top:.0f}° high at {field[0]:g}° across. "
                "Give both to --input-fov, as in 360x180."
            )
        top = min(coverage.top, 90.0)
        return dataclasses.replace(coverage, top=top, bottom=-top)
    if projection == "flat":
        half_width = math.tan(math.radians(_FLAT_FIELD / 2)) * min(aspect, 1)
        return Coverage.centred("flat", 2 * math.degrees(math.atan(half_width)), None, aspect)
    if (tag := tags.sphere_tag(pictures)) and tag.projection == "cylindrical":
        return tag.coverage
    raise UserError(
        f"{pictures.path} does not say how far round its cylinder goes. Pass --input-fov, as in "
        "360."
    )


def _stereo_as_told(
    pictures: Pictures, geometry: Geometry, options: ReadOptions
) -> tuple[str, str]:
    if options.stereo in EYES:
        return options.stereo, "given"
    if stereo := tags.stereo_tag(pictures):
        return stereo, "tagged"
    coverage = geometry.coverage
    is_half = coverage.left - coverage.right == coverage.top - coverage.bottom == 180
    if geometry.projection == "vr180" or is_half:  # Each eye is square.
        width, height = geometry.eye_size(pictures.width, pictures.height)
        stereo = "left-right" if width > 1.5 * height else "mono"
        return "top-bottom" if height > 1.5 * width else stereo, "by VR180's shape"
    is_partial = options.is_partial or not coverage.is_whole
    return "mono", "no stereo tag" if is_partial and options.stereo != "detect" else ""


def _as_told(pictures: Pictures, options: ReadOptions) -> Geometry:
    found = Geometry(rotation=pictures.rotation, mirrored=pictures.mirrored)
    if options.projection or options.is_partial:
        tag = None if options.projection else tags.sphere_tag(pictures)
        is_cylinder = tag and tag.projection == "cylindrical"
        projection = options.projection or ("cylindrical" if is_cylinder else "equirectangular")
        found = dataclasses.replace(found, projection=projection, projection_basis="given")
    elif tag := tags.sphere_tag(pictures):
        found = dataclasses.replace(found, **vars(tag), projection_basis="tagged")
    stereo, basis = _stereo_as_told(pictures, found, options)
    return dataclasses.replace(found, stereo=stereo, stereo_basis=basis)


def find_geometry(pictures: Pictures, options: ReadOptions) -> Geometry:
    """Options outrank tags, and tags outrank how the picture looks, unless it plainly cannot be."""
    found = _checked(pictures, _as_told(pictures, options), options)
    if options.is_partial:
        found = dataclasses.replace(found, coverage=_given_coverage(pictures, found, options))
    if not found.coverage.mask(_COARSEST).any():
        raise UserError(f"{pictures.path} shows too little of the sphere. Change --input-fov.")
    return found


def _checked(pictures: Pictures, found: Geometry, options: ReadOptions) -> Geometry:
    """Looks at the picture for what options and tags leave open."""
    is_plain_sphere = found.projection == "equirectangular" and found.coverage.is_whole
    is_certain = found.projection_basis == "given" or (
        found.projection_basis == "tagged" and _shape(pictures, found) == Shape.TWO_TO_ONE
    )
    if found.stereo_basis and (is_certain or not is_plain_sphere):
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
