"""What a file's own tags say about how its picture shows the sphere, and tags that say so."""

import dataclasses
import math
import re
import struct

from avsal_jax.errors import UserError
from avsal_jax.media import matroska, mp4
from avsal_jax.media.pictures import Pictures
from avsal_jax.sphere.coverage import LEVEL, WHOLE, Coverage, Pose

EXPORT = "Export an equirectangular video with the camera's or editor's software."
OVERRIDE = "If it is one full panorama after all, pass --projection equirectangular."
_RAW_SUFFIXES = (".360", ".insv", ".insp", ".osv")
# FFmpeg's AVSphericalProjection and AVStereo3DType.
_EQUIRECTANGULAR, _CUBEMAP, _CROPPED, _HALF = range(4)
_OTHERS = {4: "flat video, which needs --projection flat", 5: "fisheye video"}
_STEREO = {0: "mono", 1: "left-right", 2: "top-bottom"}
_NEARLY_ALL = 0.98  # Stitchers trim a few rows from a whole sphere.


@dataclasses.dataclass(frozen=True)
class SphereTag:
    """A whole sphere's pose is in `pose`, and a part's in its coverage."""

    projection: str = "equirectangular"
    padding: int = 0  # pixels around each face of a cubemap
    pose: Pose = LEVEL
    coverage: Coverage = WHOLE


def _refusal(pictures: Pictures, what: str, remedy: str = f"{EXPORT} {OVERRIDE}") -> UserError:
    return UserError(f"{pictures.path} is {what}, not an equirectangular panorama. {remedy}")


def _fields(xml: bytes) -> dict[str, str]:
    """Of GPano or Spherical Video V1, whether they are written as attributes or as elements."""
    pairs = re.findall(rb"(?:GPano|GSpherical):(\w+)\s*(?:=\s*[\"']|>)\s*([\w.+-]+)", xml)
    return {name.decode(): value.decode() for name, value in pairs}


def _number(fields: dict[str, str], name: str, default: float = 0.0) -> float:
    text = fields.get(name, "")
    return (
        float(text) if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d\d?)?", text) else default
    )


def _tag_of_area(left: float, top: float, width: float, height: float, pose: Pose) -> SphereTag:
    """From an equirectangular picture's place, in shares of the whole."""
    if min(width, height) >= _NEARLY_ALL:
        return SphereTag(pose=pose)
    edges = 180 - 360 * left, 180 - 360 * (left + width), 90 - 180 * top, 90 - 180 * (top + height)
    return SphereTag(coverage=Coverage("equirectangular", *edges, pose))


def _tag_of_fields(pictures: Pictures, fields: dict[str, str], pose: Pose) -> SphereTag:
    width, height = (_number(fields, f"CroppedAreaImage{s}Pixels") for s in ("Width", "Height"))
    full_width, full_height = (_number(fields, f"FullPano{s}Pixels") for s in ("Width", "Height"))
    is_cylinder = fields.get("ProjectionType", "").lower() == "cylindrical"
    if min(width, height, full_width) <= 0:
        if is_cylinder:
            remedy = "Pass --projection cylindrical and --input-fov."
            raise _refusal(pictures, "tagged as cylindrical, without its size", remedy)
        return SphereTag(pose=pose)
    left = _number(fields, "CroppedAreaLeftPixels", (full_width - width) / 2) / full_width
    top = _number(fields, "CroppedAreaTopPixels", (full_height - height) / 2)
    if not is_cylinder:
        full_height = full_height or full_width / 2
        return _tag_of_area(left, top / full_height, width / full_width, height / full_height, pose)
    # The specification counts a cylinder's top from the horizon, and many tools as for a sphere.
    above = -top if top < 0 or not full_height else full_height / 2 - top
    radius = full_width / (2 * math.pi)
    up, down = (math.degrees(math.atan(rows / radius)) for rows in (above, above - height))
    across = 180 - 360 * left, 180 - 360 * (left + width / full_width)
    return SphereTag("cylindrical", coverage=Coverage("cylindrical", *across, up, down, pose))


def photo_pose(xmp: bytes) -> Pose:
    """GPano's heading only tells a compass where north is, so the front stays the centre."""
    fields = _fields(xmp)
    return 0.0, _number(fields, "PosePitchDegrees"), _number(fields, "PoseRollDegrees")


def _photo_tag(pictures: Pictures) -> SphereTag | None:
    fields = _fields(pictures.tags["XMP"])
    if "ProjectionType" not in fields:
        return None
    if (projection := fields["ProjectionType"].lower()) not in ("equirectangular", "cylindrical"):
        raise _refusal(pictures, f"tagged as {projection}", f"Convert it. {OVERRIDE}")
    return _tag_of_fields(pictures, fields, photo_pose(pictures.tags["XMP"]))


def _video_tag(pictures: Pictures) -> SphereTag | None:
    entry = mp4.sample_entry(pictures.path, pictures.stream)
    header = matroska.header(pictures.path)
    # FFmpeg calls a mesh equirectangular, or ignores it.
    if b"mshp" in entry or b"ytmp" in entry or matroska.MESH in header:
        remedy = (
            f"If it is a 360° download from YouTube, pass --projection eac. Otherwise: {EXPORT}"
        )
        raise _refusal(pictures, "tagged as a mesh projection (VR180 often is)", remedy)
    if b"sv3d" not in entry:  # FFmpeg drops the cropped area of the first version's tags.
        first_version = _fields(header or mp4.spherical_v1(pictures.path, pictures.stream))
        if not (tag := _tag_of_fields(pictures, first_version, LEVEL)).coverage.is_whole:
            return tag
    if "SPHERICAL" not in pictures.tags:
        return None
    code, yaw, pitch, roll, *bounds, padding = struct.unpack_from(
        "4i5I", pictures.tags["SPHERICAL"]
    )
    pose = yaw / 2**16, pitch / 2**16, roll / 2**16
    if code == _CUBEMAP:
        return SphereTag("cubemap", padding, pose)
    if code == _HALF:
        return _tag_of_area(0.25, 0, 0.5, 1, pose)
    if code not in (_EQUIRECTANGULAR, _CROPPED):
        raise _refusal(pictures, f"tagged as {_OTHERS.get(code, 'an unknown projection')}")
    left, top, right, bottom = (bound / 2**32 for bound in bounds)
    return _tag_of_area(left, top, 1 - left - right, 1 - top - bottom, pose)


def sphere_tag(pictures: Pictures) -> SphereTag | None:
    """None for an untagged file. One whose projection cannot be used is refused."""
    if pictures.path.suffix.lower() in _RAW_SUFFIXES:
        raise _refusal(pictures, "a 360° camera's raw file", EXPORT)
    return _video_tag(pictures) if pictures.kind == "video" else _photo_tag(pictures)


def stereo_tag(pictures: Pictures) -> str | None:
    tag = pictures.tags.get("STEREO3D")
    return _STEREO.get(struct.unpack_from("i", tag)[0]) if tag else None


def area_fields(coverage: Coverage, width: int, height: int) -> dict[str, int]:
    """Where a picture of this size lies in the whole, as GPano and Spherical Video V1 say it."""
    left, right, top, bottom = coverage.plane_bounds
    across, down = width / (left - right), height / (top - bottom)  # pixels a unit
    above_top = -top if coverage.projection == "cylindrical" else math.pi / 2 - top
    return {
        "FullPanoWidthPixels": round(2 * math.pi * across),
        "FullPanoHeightPixels": round(math.pi * down),
        "CroppedAreaImageWidthPixels": width,
        "CroppedAreaImageHeightPixels": height,
        "CroppedAreaLeftPixels": round((math.pi - left) * across),
        "CroppedAreaTopPixels": round(above_top * down),
    }


def photo_xmp(coverage: Coverage, width: int, height: int) -> bytes:
    """What makes viewers show a picture in its place on the sphere. Empty for a flat one."""
    if coverage.projection == "flat":
        return b""
    fields = {
        "ProjectionType": coverage.projection,
        "UsePanoramaViewer": "True",
        "PosePitchDegrees": coverage.pose[1],
        "PoseRollDegrees": coverage.pose[2],
        **area_fields(coverage, width, height),
    }
    attributes = " ".join(f'GPano:{name}="{value}"' for name, value in fields.items())
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description rdf:about="" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" '
        f"{attributes}/></rdf:RDF></x:xmpmeta>"
    ).encode()
