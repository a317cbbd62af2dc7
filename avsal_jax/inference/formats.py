"""The outputs of `avsal predict`. Each is declared here, and nowhere else."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of output.

    Attributes:
        suffixes: That ask for it in -o. The first ends its name in a folder of outputs.
        writer: MODULE:NAME of a function (target, maps, view). It is named and not imported, so
            that --help answers at once.
        contents: If it is a folder, a pattern of the names in it.
    """

    suffixes: tuple[str, ...]
    summary: str
    writer: str
    contents: str | None = None


_WRITERS = "avsal_jax.inference.writers"
FORMATS = {
    "npz": Format((".npz",), "maps", f"{_WRITERS}:write_arrays"),
    "mp4": Format((".mp4",), "overlay", f"{_WRITERS}:write_video"),
    "png": Format((".png", ".jpg", ".jpeg"), "first frame's overlay", f"{_WRITERS}:write_picture"),
    "csv": Format((".csv",), "peaks", f"{_WRITERS}:write_peaks"),
    "images": Format(
        ("_maps",), "grey images", f"{_WRITERS}:write_images", r"times\.csv|\d{6}\.png"
    ),
}


def format_of(name: str) -> Format | None:
    """By the end of an output's name."""
    return next((one for one in FORMATS.values() if name.lower().endswith(one.suffixes)), None)


def file_formats() -> str:
    files = (one for one in FORMATS.values() if not one.contents)
    return ", ".join(f"{' or '.join(one.suffixes)} ({one.summary})" for one in files)
