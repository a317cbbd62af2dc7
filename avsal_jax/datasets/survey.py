"""Checking a whole raw folder before any video is decoded."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from avsal_jax.datasets.description import Description, Recording, folded
from avsal_jax.datasets.settings import SPLITS, Trim, read_settings
from avsal_jax.errors import UserError
from avsal_jax.gaze.samples import Gaze
from avsal_jax.media.source import Source, probe
from avsal_jax.media.stored_maps import StoredMaps
from avsal_jax.tables.reading import read_table

_SPLIT_NAMES = {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
    "testing": "test",
}
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Job:
    """One video, checked and ready to be decoded."""

    name: str
    split: str
    source: Source
    truth: Gaze | StoredMaps
    trim: Trim


def describe(kind: type[Description], folder: Path) -> Description:
    if not folder.is_dir():
        raise UserError(f"{folder}: no such folder. It should hold {kind.layout}")
    return kind(folder, read_settings(folder, kind.defaults, kind.unused_settings))


def _listed_splits(description: Description) -> tuple[Path, list[tuple[str, str]]]:
    """(video, split) as the user lists them, in dataset.toml or else in splits.csv."""
    folder, splits = description.folder, description.settings.splits
    listed = [(str(name), split) for split in SPLITS for name in getattr(splits, split) or ()]
    tables = [path for path in folder.iterdir() if path.name.lower() == "splits.csv"]
    if listed or not tables:
        return folder / "dataset.toml", listed
    table = read_table(tables[0], {"video", "split"}.issubset, "It needs video,split.")
    if table.cells.empty:
        raise UserError(
            f"{tables[0]} lists no video. Fill it in, or delete it for a 70/15/15 split."
        )
    return tables[0], list(
        zip(map(str, table.text("video")), map(str, table.text("split")), strict=True)
    )


def _assign_splits(
    description: Description, names: Sequence[str], problems: list[str]
) -> dict[str, str]:
    path, listed = _listed_splits(description)
    if not listed:
        return description.splits(names)
    if description.settings.splits.fold:
        problems.append(f"{path} lists the splits, so fold under [splits] has no effect. Keep one.")
    # A spreadsheet turns 007 into 7, and people change the case or add the extension.
    loose = {folded(name).lstrip("0"): name for name in names}
    assigned: dict[str, str] = {}
    for given, word in listed:
        split = _SPLIT_NAMES.get(word.lower(), word.lower())
        keys = (folded(text).lstrip("0") for text in (given, Path(given).stem))
        name = given if given in names else next((loose[key] for key in keys if key in loose), None)
        if split not in SPLITS:
            problems.append(f"{path}: {given} has the split {word!r}. Use {', '.join(SPLITS)}.")
        elif name is None:
            problems.append(
                f"{path} lists {given!r}, but there is no such video. "
                "Mend the name; if it has accents, save the file as UTF-8."
            )
        elif assigned.setdefault(name, split) != split:
            problems.append(f"{path} puts {name} in both {assigned[name]} and {split}. Keep one.")
    if unlisted := [name for name in names if name not in assigned]:
        log.warning("%s does not list, and so leaves out: %s", path, ", ".join(unlisted))
    return assigned


def _check(description: Description, recording: Recording, split: str) -> Job | list[str]:
    """The job, or all that is wrong with this recording."""
    settings, problems = description.settings, []
    source = truth = None
    try:
        if recording.video is None:
            raise UserError(
                f"{recording.gaze[0]} has no video named {recording.name}. Add or remove one."
            )
        source = probe(recording.video, dataclasses.replace(settings.media, audio=recording.audio))
    except UserError as error:
        problems.append(str(error))
    try:
        truth = description.read_truth(recording)
        if source and source.pictures.duration:
            length, rate, trim = source.pictures.duration, source.pictures.rate, settings.trim
            needed = trim.skip_seconds + (trim.max_frames / rate or math.inf)
            if isinstance(truth, Gaze):
                truth.check_fits(length, rate, settings.gaze.partial, needed)
            if trim.skip_seconds >= length:
                raise UserError(
                    f"{source.path} lasts {length:.3g} s. Lower skip_seconds under [trim]."
                )
    except UserError as error:
        problems.append(str(error))
    if problems or source is None or truth is None:
        return problems
    return Job(recording.name, split, source, truth, settings.trim)


def survey(description: Description, max_videos: int = 0) -> list[Job]:
    """A job for each video, at most `max_videos` a split; or one error that lists every problem."""
    recordings = sorted(description.recordings(), key=lambda recording: recording.name)
    if not any(recording.video for recording in recordings):
        raise UserError(
            f"{description.folder} holds no videos. It should hold {description.layout}"
        )
    problems: list[str] = []
    try:
        splits = _assign_splits(description, [recording.name for recording in recordings], problems)
    except UserError as error:
        problems.append(str(error))
        splits = {recording.name: "train" for recording in recordings}
    chosen = [
        (recording, split)
        for split in SPLITS
        for recording in [r for r in recordings if splits.get(r.name) == split][
            : max_videos or None
        ]
    ]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda pair: _check(description, *pair), chosen))
    problems += [line for result in results if isinstance(result, list) for line in result]
    if problems:
        lines = list(dict.fromkeys(problems))
        title = f"{description.folder} has {len(lines)} problem{'' if len(lines) == 1 else 's'}:"
        message = "\n- ".join([title, *lines])
        if " --" in message:
            message += (
                "\nIn dataset.toml, a flag such as --audio-format is audio_format under [media]."
            )
        raise UserError(message)
    return [result for result in results if isinstance(result, Job)]
