"""How a picture shows the sphere, and the filters that make it equirectangular."""

import collections
import dataclasses
import re
import struct
from collections.abc import Iterable
from fractions import Fraction

import av
import av.filter

from avsal_jax.errors import UserError
from avsal_jax.media import containers, mp4
from avsal_jax.media import pictures as reading
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.panorama_check import Look, judge
from avsal_jax.media.pictures import Pictures
from avsal_jax.media.squashing import squashed

_EXPORT = "Export a full 360° equirectangular video with the camera's or editor's software."
_OVERRIDE = "If it is one full panorama after all, pass --projection equirectangular."
_RAW_SUFFIXES = (".360", ".insv", ".insp", ".osv")
_MATROSKA_MESH = b"\x76\x71\x81\x03"
# FFmpeg's AVSphericalProjection and AVStereo3DType.
_PROJECTIONS = {0: "equirectangular", 1: "cubemap"}
_PARTIAL = {2: "part of a sphere, as VR180 is", 3: "VR180", 4: "flat video", 5: "fisheye video"}
_STEREO = {0: "mono", 1: "left-right", 2: "top-bottom"}
_EYES = {"mono": (1, 1), "left-right": (2, 1), "top-bottom": (1, 2)}
_ROTATIONS = {90: ["transpose=cclock"], 180: ["hflip", "vflip"], 270: ["transpose=clock"]}
_TWO_EYES = {Look.TOP_BOTTOM: "top-bottom", Look.LEFT_RIGHT: "left-right"}
_REMEDIES = {
    Look.TOP_BOTTOM: "If it is stereo, pass --stereo top-bottom; if not, --stereo mono.",
    Look.LEFT_RIGHT: (
        "If it is 360° stereo, pass --stereo left-right; if it is mono, --stereo mono. "
        "VR180 covers half of the sphere and cannot be used."
    ),
    Look.FISHEYE: f"Raw fisheye must be stitched first. {_EXPORT} {_OVERRIDE}",
    Look.FLAT: (
        "For a cubemap pass --projection eac (YouTube's downloads) or --projection cubemap. "
        f"Ordinary flat video and VR180 cannot be used. {_OVERRIDE}"
    ),
}


@dataclasses.dataclass(frozen=True)
class Geometry:
    """A reading of the picture. Each `_basis` says what the conclusion rests on."""

    projection: str = "equirectangular"
    projection_basis: str = ""
    stereo: str = "mono"
    stereo_basis: str = ""
    rotation: int = 0  # degrees anticlockwise that the file asks players to turn it
    padding: int = 0  # pixels around each face of a cubemap
    pose: tuple[float, ...] = (0.0, 0.0, 0.0)  # yaw, pitch and roll that players apply

    def eye_size(self, width: int, height: int) -> tuple[int, int]:
        width, height = (height, width) if self.rotation % 180 else (width, height)
        across, down = _EYES[self.stereo]
        return width // across, height // down


class Flattener:
    """Turns decoded frames into one eye's equirectangular picture, `height` × 2 `height`."""

    def __init__(self, geometry: Geometry, height: int, pixel_format: str = "rgb24") -> None:
        self._geometry, self._height, self._pixel_format = geometry, height, pixel_format
        self._graphs: dict[tuple[int, int, str], av.filter.Graph] = {}

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        if self._geometry.projection == "equirectangular" and not self._geometry.rotation % 180:
            frame = squashed(frame, self._height * _EYES[self._geometry.stereo][1])
        kind = (frame.width, frame.height, frame.format.name)
        if kind not in self._graphs:
            self._graphs[kind] = self._graph_for(frame)
        self._graphs[kind].vpush(frame)
        return self._graphs[kind].vpull()

    def _filters(self, frame: av.VideoFrame) -> Iterable[str]:
        geometry, height = self._geometry, self._height
        width, rows = geometry.eye_size(frame.width, frame.height)
        yield from _ROTATIONS.get(geometry.rotation, [])
        if geometry.stereo != "mono":
            yield f"crop={width}:{rows}:0:0"
        if geometry.projection != "equirectangular":
            # v360 does not filter, so it works at a size from which area scaling still can.
            face = min(max(height, 512), width // 3) // 2 * 2
            layout = "eac" if geometry.projection == "eac" else "c3x2"
            yield f"scale={3 * face}:{2 * face}:flags=area"
            yield f"v360={layout}:e:w={4 * face}:h={2 * face}:in_pad={6 * geometry.padding / width}"
        yield f"scale={2 * height}:{height}:flags=area+accurate_rnd+full_chroma_int"
        yield f"format={self._pixel_format}"
        yield "setsar=1"

    def _graph_for(self, frame: av.VideoFrame) -> av.filter.Graph:
        graph = av.filter.Graph()
        graph.threads = 1
        source = graph.add_buffer(frame, time_base=Fraction(1, 1000))
        steps = [graph.add(*step.split("=", 1)) for step in self._filters(frame)]
        graph.link_nodes(source, *steps, graph.add("buffersink")).configure()
        return graph


def _refuse(pictures: Pictures, what: str, remedy: str = _EXPORT) -> UserError:
    return UserError(f"{pictures.path} is {what}, not a full equirectangular panorama. {remedy}")


def _video_tags(pictures: Pictures, options: ReadOptions) -> Geometry:
    tags, found = pictures.tags, Geometry(rotation=pictures.rotation)
    if "STEREO3D" in tags and (code := struct.unpack_from("i", tags["STEREO3D"])[0]) in _STEREO:
        found = dataclasses.replace(found, stereo=_STEREO[code], stereo_basis="tagged")
    if options.projection:
        return found
    entry = mp4.sample_entry(pictures.path, pictures.stream)
    # FFmpeg calls a mesh equirectangular, or ignores it.
    if (
        b"mshp" in entry
        or b"ytmp" in entry
        or _MATROSKA_MESH in containers.matroska_header(pictures.path)
    ):
        remedy = (
            f"If it is a 360° download from YouTube, pass --projection eac. Otherwise: {_EXPORT}"
        )
        raise _refuse(pictures, "tagged as a mesh projection (VR180 often is)", remedy)
    if "SPHERICAL" not in tags:
        return found
    code, *pose, _, _, _, _, padding = struct.unpack_from("4i5I", tags["SPHERICAL"])
    if code not in _PROJECTIONS:
        what = _PARTIAL.get(code, "an unknown projection")
        raise _refuse(pictures, f"tagged as {what}", f"{_EXPORT} {_OVERRIDE}")
    return dataclasses.replace(
        found,
        projection=_PROJECTIONS[code],
        projection_basis="tagged",
        padding=padding,
        pose=tuple(angle / 2**16 for angle in pose),
    )


def _image_tags(pictures: Pictures, options: ReadOptions) -> Geometry:
    """Photo Sphere XMP, which says how much of the sphere a still covers."""
    tags = dict(re.findall(rb"GPano:(\w+)(?:=[\"']|>)\s*(\w+)", pictures.tags["XMP"]))
    if options.projection or tags.get(b"ProjectionType") != b"equirectangular":
        return Geometry()
    for side in (b"Width", b"Height"):
        shown = tags.get(b"CroppedAreaImage%bPixels" % side, b"")
        full = tags.get(b"FullPano%bPixels" % side, b"")
        if shown.isdigit() and full.isdigit() and int(shown) < 0.98 * int(full):
            raise _refuse(
                pictures, "tagged as part of a sphere", f"Pad it to 360°×180°. {_OVERRIDE}"
            )
    return Geometry(projection_basis="tagged")


def _look(pictures: Pictures, geometry: Geometry) -> Look:
    """What most of five pictures, spread over the whole length, look like."""
    flatten = Flattener(geometry, 128, "gray")
    width, height = geometry.eye_size(pictures.width, pictures.height)

    def verdict(frames: Iterable[av.VideoFrame]) -> Look:
        greys = (flatten(frame).to_ndarray().astype(float) for frame in frames)
        looks = (judge(grey, width / height, bool(geometry.stereo_basis)) for grey in greys)
        votes: collections.Counter[Look] = collections.Counter()
        for look in looks:
            votes[look] += look != Look.BLANK
            if votes[Look.PANORAMA] == 2:
                break
        return max(
            +votes, key=lambda look: (votes[look], look == Look.PANORAMA), default=Look.BLANK
        )

    times = sorted({(pictures.duration or 0) * share for share in (0.2, 0.4, 0.55, 0.7, 0.85)})
    quick = verdict(reading.glimpses(pictures, times))
    settled = geometry.projection_basis and quick not in (*_TWO_EYES, Look.BLANK)
    if quick == Look.PANORAMA or settled or pictures.kind != "video":
        return quick
    # A short video's only keyframe may be its title, so a refusal rests on the frames themselves.
    exact = (next(reading.decode(pictures, time), None) for time in times)
    thorough = verdict(found[1] for found in exact if found)
    return quick if thorough == Look.BLANK else thorough


def find_geometry(pictures: Pictures, options: ReadOptions) -> Geometry:
    """Options outrank tags, and tags outrank how the picture looks."""
    if pictures.path.suffix.lower() in _RAW_SUFFIXES and not options.projection:
        raise _refuse(pictures, "a 360° camera's raw file")
    found = (_video_tags if pictures.kind == "video" else _image_tags)(pictures, options)
    if options.projection:
        found = dataclasses.replace(found, projection=options.projection, projection_basis="given")
    if options.stereo in _EYES:
        found = dataclasses.replace(found, stereo=options.stereo, stereo_basis="given")
    if found.projection_basis and (found.stereo_basis or found.projection != "equirectangular"):
        return dataclasses.replace(found, stereo_basis=found.stereo_basis or "no stereo tag")
    look = _look(pictures, found)
    two_eyes = look in _TWO_EYES
    if two_eyes and options.stereo == "detect":
        found = dataclasses.replace(found, stereo=_TWO_EYES[look], stereo_basis=look.value)
        look = _look(pictures, found)
        two_eyes = False
    if look in _REMEDIES and (two_eyes or not found.projection_basis):
        raise UserError(
            f"{pictures.path} does not look like one full panorama: {look.value}. {_REMEDIES[look]}"
        )
    return dataclasses.replace(
        found,
        projection_basis=found.projection_basis or f"no tag; {look.value}",
        stereo_basis=found.stereo_basis or "no stereo tag; the picture does not hold two eyes",
    )
