"""Turning decoded frames into one eye's picture. A whole sphere's is level and equirectangular."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from fractions import Fraction

import av
import av.filter

from avsal_jax.media import colour, tags
from avsal_jax.media.row_averaging import with_fewer_rows
from avsal_jax.sphere.coverage import LEVEL, WHOLE, Coverage, Pose

EYES = {"mono": (1, 1), "left-right": (2, 1), "top-bottom": (1, 2)}  # across, down
_ROTATIONS = {90: ["transpose=cclock"], 180: ["hflip", "vflip"], 270: ["transpose=clock"]}
_LAYOUTS = {"equirectangular": "e", "eac": "eac", "cubemap": "c3x2"}


@dataclasses.dataclass(frozen=True)
class Geometry:
    """A reading of the picture. Each `_basis` says what the conclusion rests on."""

    projection: str = "equirectangular"
    projection_basis: str = ""
    stereo: str = "mono"
    stereo_basis: str = ""
    rotation: int = 0  # degrees anticlockwise that the file asks players to turn it
    mirrored: bool = False  # whether it asks them to swap left and right before that
    padding: int = 0  # pixels around each face of a cubemap
    pose: Pose = LEVEL  # of a whole sphere
    coverage: Coverage = WHOLE

    def eye_size(self, width: int, height: int) -> tuple[int, int]:
        width, height = (height, width) if self.rotation % 180 else (width, height)
        across, down = EYES[self.stereo]
        return width // across, height // down

    @property
    def is_reprojected(self) -> bool:
        return self.projection in ("eac", "cubemap") or any(self.pose)


class Flattener:
    """Gives pictures that are never HDR, and in BT.709 if they are YUV.

    They are twice as wide as high, unless `width` is given. A part of a sphere keeps its geometry.
    """

    def __init__(
        self, geometry: Geometry, height: int, pixel_format: str = "rgb24", width: int = 0
    ) -> None:
        self._geometry, self._pixel_format = geometry, pixel_format
        self._height, self._width = height, width or 2 * height
        self._kind: tuple[object, ...] = ()

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        geometry = self._geometry
        is_tagged_sphere = geometry.projection_basis == "tagged" and geometry.coverage.is_whole
        if isinstance(frame.opaque, bytes) and is_tagged_sphere:
            # Each photograph of a time lapse has a pose of its own.
            geometry = dataclasses.replace(geometry, pose=tags.photo_pose(frame.opaque))
        colour.assume_matrix(frame)
        if not geometry.is_reprojected and not geometry.rotation % 180:
            frame = with_fewer_rows(frame, self._height * EYES[geometry.stereo][1])
        kind = (frame.width, frame.height, frame.format.name, frame.color_trc, geometry)
        if kind != self._kind:
            self._kind, self._graph = kind, self._graph_for(frame, geometry)
        self._graph.vpush(frame)
        picture = self._graph.vpull()
        if self._pixel_format.startswith("yuv"):
            colour.tag_as_sdr(picture, frame)
        return picture

    def _reprojection(self, frame: av.VideoFrame, geometry: Geometry) -> Iterator[str]:
        width, rows = geometry.eye_size(frame.width, frame.height)
        yield from ["hflip"] if geometry.mirrored else []
        yield from _ROTATIONS.get(geometry.rotation, [])
        if geometry.stereo != "mono":
            yield f"crop={width}:{rows}:0:0"
        if geometry.projection == "eac" and geometry.stereo == "left-right" and width < 1.2 * rows:
            # YouTube stands each eye's 3×2 layout on its side.
            yield "transpose=clock"
            width, rows = rows, width
        if not geometry.is_reprojected:
            return
        # v360 does not filter, so it works at a size from which area scaling still can.
        across, down = (4, 2) if geometry.projection == "equirectangular" else (3, 2)
        wanted = max(self._height // 2 if across == 4 else self._height, 512)
        face = max(min(wanted, width // across) // 2 * 2, 2)
        yield f"scale={across * face}:{down * face}:flags=area"
        # v360 turns the viewer, which is to undo the pose step by step.
        yaw, pitch, roll = ((angle + 180) % 360 - 180 for angle in geometry.pose)
        yield (
            f"v360={_LAYOUTS[geometry.projection]}:e:w={4 * face}:h={2 * face}"
            f":in_pad={6 * geometry.padding / width}"
            f":yaw={yaw}:pitch={-pitch}:roll={-roll}:rorder=rpy"
        )

    def _graph_for(self, frame: av.VideoFrame, geometry: Geometry) -> av.filter.Graph:
        graph = av.filter.Graph()
        graph.threads = 1
        steps = [graph.add_buffer(frame, time_base=Fraction(1, 1000))]

        def add(*filters: str) -> None:
            steps.extend(graph.add(*text.split("=", 1)) for text in filters)

        scale = f"scale={self._width}:{self._height}:flags=area+accurate_rnd+full_chroma_int"
        add(*self._reprojection(frame, geometry))
        with contextlib.ExitStack() as stack:
            if colour.is_hdr(frame):
                table = stack.enter_context(colour.tone_table(frame))
                add(scale, "format=gbrp16le")
                steps.append(graph.add("lut3d", file=os.fspath(table)))
            if self._pixel_format.startswith("yuv"):
                scale += ":out_color_matrix=bt709:out_range=tv"
            add(scale, f"format={self._pixel_format}", "setsar=1")
            graph.link_nodes(*steps, graph.add("buffersink")).configure()
        return graph
