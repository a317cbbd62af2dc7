"""Reading any model's maps, or true ones: an .npz, an image, a folder of images or a video."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float
from PIL import Image

from avsal_jax.errors import UserError
from avsal_jax.inputs import TimedMap
from avsal_jax.media import pictures
from avsal_jax.media.flattening import EYES, Geometry
from avsal_jax.sphere.grid import Grid
from avsal_jax.tables.reading import read_table

IMAGE_INDEX = "times.csv"
COVERED = "covered"  # With a part of the sphere, our outputs have its share under this name.
_PLACED = Grid(128, 256)
_LONGEST_REACH = 1.0  # seconds from a scored frame to its map, unless maps are sparser than that
_TINT = 16  # of 255: more colour than compression leaves in a grey picture


def holds_maps(path: Path) -> bool:
    suffixes = (".npz", *pictures.IMAGE_SUFFIXES, *pictures.VIDEO_SUFFIXES)
    return path.is_dir() or path.suffix.lower() in suffixes


def _shows_sphere(saliency: Float[np.ndarray, "h w"], geometry: Geometry) -> bool:
    """Whether a map for a part of the sphere is equirectangular, unlike the picture."""
    own, (across, down) = Grid(*saliency.shape), EYES[geometry.stereo]
    rows, columns = geometry.coverage.picture_shape(own)
    is_pictures_shape = abs(across * columns / (down * rows) - 2) < 0.1
    if own.width != 2 * own.height:
        return False
    covered = geometry.coverage.mask(own)
    if is_pictures_shape:  # Then only the outline of the covered part tells.
        return bool(((saliency > 0) == covered).mean() > 0.999)
    return bool(saliency[~covered].sum() <= 0.02 * saliency.sum())


def _from_picture(
    saliency: Float[np.ndarray, "h w"], geometry: Geometry
) -> Float[np.ndarray, "H W"]:
    """A map of the picture, or of both its eyes, on the sphere."""
    rows, columns = geometry.coverage.picture_shape(_PLACED)
    (height, width), (across, down) = saliency.shape, EYES[geometry.stereo]
    if abs(width / height / (across * columns / (down * rows)) - 1) < 0.1:
        saliency = saliency[: height // down, : width // across]
    picture = Image.fromarray(saliency).resize((columns, rows), Image.Resampling.BILINEAR)
    return geometry.coverage.placed(np.asarray(picture), _PLACED)


def _npz_maps(path: Path) -> Iterator[np.ndarray]:
    """Streams the maps, since an hour of them would fill the memory."""
    with np.load(path) as arrays:
        names = [name for name in arrays.files if name == "saliency" or len(arrays.files) == 1]
        if not names:
            raise UserError(f"{path} holds {arrays.files}, but needs `saliency`, shaped [N, H, W].")
        with arrays.zip.open(f"{names[0]}.npy") as member:
            np.lib.format.read_magic(member)
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(member)
            if len(shape) != 3 or dtype.kind not in "fiub":
                raise UserError(f"{path}: `{names[0]}` is {dtype} {shape}, not numbers [N, H, W].")
            if fortran_order:
                yield from arrays[names[0]]
                return
            for _ in range(shape[0]):
                yield np.frombuffer(
                    member.read(shape[1] * shape[2] * dtype.itemsize), dtype
                ).reshape(shape[1:])


class StoredMaps:
    """Maps on disk.

    Attributes:
        times: Their own times, or None where map k stands for frame k.
        is_of_part: Whether they say that they are equirectangular maps of a part of the sphere.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.times, self.is_of_part = path, None, False
        self._files: list[Path] = []
        if path.is_dir():
            self._files = pictures.images_in(path)
            self.count = len(self._files)
            if (path / IMAGE_INDEX).exists():
                table = read_table(path / IMAGE_INDEX, {"time"}.issubset, "It needs time.")
                self.times = table.with_number_format(["time"]).numbers("time", most=0)
                self.is_of_part = COVERED in table.cells
            else:
                pictures.check_numbering(path, self._files)
        elif path.suffix.lower() in pictures.IMAGE_SUFFIXES:
            self._files, self.count, self.times = [path], 1, np.zeros(1)
        elif path.suffix.lower() == ".npz":
            try:
                self.count = sum(1 for _ in _npz_maps(path))
                with np.load(path) as arrays:
                    self.times = arrays["times"].astype(float) if "times" in arrays else None
                    self.is_of_part = COVERED in arrays
            except UserError:
                raise
            except (zipfile.BadZipFile, ValueError, EOFError, TypeError) as error:
                raise UserError(
                    f"{path} is no whole .npz file ({error}). Write it again."
                ) from None
        else:
            self._video = pictures.find_pictures(path, None)
            self.times = np.array([time for time, _ in pictures.decode(self._video)])
            self.count = len(self.times)
        if not self.count:
            raise UserError(f"{path} holds no maps. Name an .npz, a folder of images or a video.")
        if self.times is not None and not (
            self.times.shape == (self.count,) and (np.diff(self.times) > 0).all()
        ):
            raise UserError(f"{path} needs one time for each of its {self.count} maps, rising.")

    def _grey(self, image: Image.Image) -> np.ndarray:
        if len(image.getbands()) > 1 or image.mode == "P":
            low, high = np.sort(np.asarray(image.convert("RGB").reduce(2)), axis=-1).T[::2]
            if np.percentile(high - low, 99.5) > _TINT:
                raise UserError(
                    f"{self.path} is in colour, as overlays and heat maps are. Maps must be grey: "
                    "write an .npz, or use `avsal predict --format images`."
                )
        return np.asarray(image.convert("F"))

    def _maps(self) -> Iterator[np.ndarray]:
        if self._files:
            return (self._grey(pictures.open_image(file)) for file in self._files)
        if self.path.suffix.lower() == ".npz":
            return _npz_maps(self.path)
        return (self._grey(frame.to_image()) for _, frame in pictures.decode(self._video))

    def timed(
        self,
        frame_times: Float[np.ndarray, " N"],
        scored: Float[np.ndarray, " n"],
        length: float | None,
        geometry: Geometry,
    ) -> Iterator[TimedMap]:
        """The maps on the sphere and on a video's clock, after checking that they fit it.

        Args:
            frame_times: Of the video's frames, at least up to the last scored one.
            scored: The times that the maps must reach over.
            length: The seconds that the whole video may last, if that is known.
            geometry: Of the video.
        """
        if self.is_of_part and geometry.coverage.is_whole:
            raise UserError(
                f"{self.path} holds maps of a part of the sphere. Give its picture as --video, "
                "with the options that it was predicted with."
            )
        times, latest = self.times, 1.05 * (length or np.inf) + _LONGEST_REACH / 2
        if times is None:
            step = np.ptp(frame_times) / max(len(frame_times) - 1, 1)
            if not np.searchsorted(frame_times, scored[-1]) <= self.count <= latest / (step or 1):
                raise UserError(
                    f"{self.path} has {self.count} maps without times, which is not one for each "
                    f"of the video's frames. Give their times: `times` in an .npz, {IMAGE_INDEX} "
                    "in a folder."
                )
            times = frame_times[: self.count]
        reach = max(_LONGEST_REACH, np.median(np.diff(times)) if len(times) > 1 else 0)
        if times[0] > scored[0] + reach or not scored[-1] - reach <= times[-1] <= latest:
            raise UserError(
                f"{self.path} has maps from {times[0]:.2f} to {times[-1]:.2f} s, but gaze runs "
                f"from {scored[0]:.2f} to {scored[-1]:.2f} s. Predict all of it, timed in seconds."
            )
        on_sphere = True if self.is_of_part or geometry.coverage.is_whole else None
        for time, saliency in zip(times, self._maps(), strict=False):
            if not (np.isfinite(saliency).all() and saliency.min() >= -1e-3 * saliency.max()):
                raise UserError(
                    f"{self.path}: the map at {time:.2f} s has negative or non-finite values. "
                    "Maps are densities; turn logits into them first."
                )
            saliency = np.maximum(saliency, 0, dtype=np.float32)
            if (
                on_sphere is None and saliency.any()
            ):  # The first that shows anything decides for all.
                on_sphere = _shows_sphere(saliency, geometry)
            yield float(time), saliency if on_sphere else _from_picture(saliency, geometry)
