"""Reading any model's maps: an .npz, a folder of images or a video."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float

from avsal_jax.errors import UserError
from avsal_jax.gaze.tables import read_table
from avsal_jax.inference.writers import IMAGE_INDEX
from avsal_jax.inputs import TimedMap
from avsal_jax.media import pictures

_LONGEST_REACH = 1.0  # seconds from a scored frame to its map, unless maps are sparser than that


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
    """

    def __init__(self, path: Path) -> None:
        self.path, self.times = path, None
        if path.is_dir():
            self._files = pictures.images_in(path)
            self.count = len(self._files)
            if (path / IMAGE_INDEX).exists():
                table = read_table(
                    path / IMAGE_INDEX, {"time"}.issubset, lambda _: "It needs time."
                )
                self.times = table.numbers("time")
        elif path.suffix.lower() == ".npz":
            try:
                self.count = sum(1 for _ in _npz_maps(path))
                with np.load(path) as arrays:
                    self.times = arrays["times"].astype(float) if "times" in arrays else None
            except UserError:
                raise
            except (zipfile.BadZipFile, ValueError, EOFError) as error:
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

    def _maps(self) -> Iterator[np.ndarray]:
        if self.path.is_dir():
            return (np.asarray(pictures.open_image(file).convert("F")) for file in self._files)
        if self.path.suffix.lower() == ".npz":
            return _npz_maps(self.path)
        return (frame.to_ndarray(format="gray") for _, frame in pictures.decode(self._video))

    def timed(
        self, frame_times: Float[np.ndarray, " N"], scored: Float[np.ndarray, " n"]
    ) -> Iterator[TimedMap]:
        """The maps on a video's clock, after checking that they reach over the `scored` times."""
        times = self.times
        if times is None:
            if self.count < np.searchsorted(frame_times, scored[-1]):
                raise UserError(
                    f"{self.path} has {self.count} maps without times, for a video of at least "
                    f"{len(frame_times)} frames. Give one map a frame, or their times (`times` in "
                    f"an .npz, {IMAGE_INDEX} in a folder)."
                )
            times = frame_times[: self.count]
        reach = max(_LONGEST_REACH, np.median(np.diff(times)) if len(times) > 1 else 0)
        if times[0] > scored[0] + reach or times[-1] < scored[-1] - reach:
            raise UserError(
                f"{self.path} has maps from {times[0]:.2f} to {times[-1]:.2f} s, but gaze runs "
                f"from {scored[0]:.2f} to {scored[-1]:.2f} s. Predict all of it, timed in seconds."
            )
        for time, saliency in zip(times, self._maps(), strict=False):
            if not (np.isfinite(saliency).all() and saliency.min() >= -1e-3 * saliency.max()):
                raise UserError(
                    f"{self.path}: the map at {time:.2f} s has negative or non-finite values. "
                    "Maps are densities; turn logits into them first."
                )
            yield float(time), np.maximum(saliency, 0, dtype=np.float32)
