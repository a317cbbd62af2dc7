"""What a file's own tags say about how its picture shows the sphere."""

import dataclasses
import re
import struct

from avsal_jax.errors import UserError
from avsal_jax.media import matroska, mp4
from avsal_jax.media.pictures import Pictures

EXPORT = "Export a full 360° equirectangular video with the camera's or editor's software."
OVERRIDE = "If it is one full panorama after all, pass --projection equirectangular."
_RAW_SUFFIXES = (".360", ".insv", ".insp", ".osv")
# FFmpeg's AVSphericalProjection and AVStereo3DType.
_PROJECTIONS = {0: "equirectangular", 1: "cubemap"}
_PARTIAL = {2: "part of a sphere, as VR180 is", 3: "VR180", 4: "flat video", 5: "fisheye video"}
_STEREO = {0: "mono", 1: "left-right", 2: "top-bottom"}

# Degrees by which players turn the stored sphere: to the left, then its front upward, then
# clockwise about that front. Spherical Video V2 and GPano agree on the last two.
type Pose = tuple[float, float, float]
LEVEL: Pose = (0.0, 0.0, 0.0)


@dataclasses.dataclass(frozen=True)
class SphereTag:
    projection: str = "equirectangular"
    padding: int = 0  # pixels around each face of a cubemap
    pose: Pose = LEVEL


def _refusal(pictures: Pictures, what: str, remedy: str = f"{EXPORT} {OVERRIDE}") -> UserError:
    return UserError(f"{pictures.path} is {what}, not a full equirectangular panorama. {remedy}")


def _fields(xml: bytes) -> dict[str, str]:
    """Of GPano or Spherical Video V1, whether they are written as attributes or as elements."""
    pairs = re.findall(rb"(?:GPano|GSpherical):(\w+)\s*(?:=\s*[\"']|>)\s*([\w.+-]+)", xml)
    return {name.decode(): value.decode() for name, value in pairs}


def _number(fields: dict[str, str], name: str) -> float:
    text = fields.get(name, "")
    return float(text) if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d\d?)?", text) else 0.0


def _check_whole(pictures: Pictures, fields: dict[str, str]) -> None:
    for side in ("Width", "Height"):
        shown = _number(fields, f"CroppedAreaImage{side}Pixels")
        if 0 < shown < 0.98 * _number(fields, f"FullPano{side}Pixels"):
            raise _refusal(
                pictures, "tagged as part of a sphere", f"Pad it to 360°×180°. {OVERRIDE}"
            )


def photo_pose(xmp: bytes) -> Pose:
    """GPano's heading only tells a compass where north is, so the front stays the centre."""
    fields = _fields(xmp)
    return 0.0, _number(fields, "PosePitchDegrees"), _number(fields, "PoseRollDegrees")


def _photo_tag(pictures: Pictures) -> SphereTag | None:
    fields = _fields(pictures.tags["XMP"])
    if "ProjectionType" not in fields:
        return None
    if (projection := fields["ProjectionType"].lower()) != "equirectangular":
        raise _refusal(pictures, f"tagged as {projection}", f"Convert it. {OVERRIDE}")
    _check_whole(pictures, fields)
    return SphereTag(pose=photo_pose(pictures.tags["XMP"]))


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
        _check_whole(pictures, _fields(header or mp4.spherical_v1(pictures.path, pictures.stream)))
    if "SPHERICAL" not in pictures.tags:
        return None
    code, yaw, pitch, roll, *_, padding = struct.unpack_from("4i5I", pictures.tags["SPHERICAL"])
    if code not in _PROJECTIONS:
        raise _refusal(pictures, f"tagged as {_PARTIAL.get(code, 'an unknown projection')}")
    return SphereTag(_PROJECTIONS[code], padding, (yaw / 2**16, pitch / 2**16, roll / 2**16))


def sphere_tag(pictures: Pictures) -> SphereTag | None:
    """None for an untagged file. A file that says it is no whole sphere is refused."""
    if pictures.path.suffix.lower() in _RAW_SUFFIXES:
        raise _refusal(pictures, "a 360° camera's raw file", EXPORT)
    return _video_tag(pictures) if pictures.kind == "video" else _photo_tag(pictures)


def stereo_tag(pictures: Pictures) -> str | None:
    tag = pictures.tags.get("STEREO3D")
    return _STEREO.get(struct.unpack_from("i", tag)[0]) if tag else None


def photo_sphere_xmp(width: int, height: int) -> bytes:
    """What makes viewers show a picture as a whole, level sphere."""
    fields = {
        "ProjectionType": "equirectangular",
        "UsePanoramaViewer": "True",
        "FullPanoWidthPixels": width,
        "FullPanoHeightPixels": height,
        "CroppedAreaImageWidthPixels": width,
        "CroppedAreaImageHeightPixels": height,
        "CroppedAreaLeftPixels": 0,
        "CroppedAreaTopPixels": 0,
    }
    attributes = " ".join(f'GPano:{name}="{value}"' for name, value in fields.items())
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description rdf:about="" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" '
        f"{attributes}/></rdf:RDF></x:xmpmeta>"
    ).encode()
