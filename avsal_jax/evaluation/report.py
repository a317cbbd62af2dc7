"""From per-video scores to metrics.json, tables and one self-contained page."""

import io
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import scipy.special
from matplotlib.figure import Figure

from avsal_jax import outputs
from avsal_jax.errors import UserError
from avsal_jax.evaluation.scoring import LATITUDE_BANDS, METRICS, MODEL, ROC_SHARES, VideoScores
from avsal_jax.sphere.grid import Grid

CONTENTS = "metrics.json|videos.csv|report.html|overlay.mp4"
_GROUPS = ("baselines", "without", "yaw", "yardsticks")
_HEADINGS = ("CC", "NSS", "SIM", "BC", "KLD", "AUC", "IG")
_STRIPS = 2
log = logging.getLogger(__name__)


def _across_videos(scores: Sequence[VideoScores], part: str) -> dict[str, np.ndarray]:
    """For each predictor, one row a video."""
    names = dict.fromkeys(name for video in scores for name in video["predictors"])
    return {
        name: np.array([v["predictors"][name][part] for v in scores if name in v["predictors"]])
        for name in names
    }


def _nested(by_predictor: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """ "baselines/aem" becomes ["baselines"]["aem"], and its values get the metrics' names."""
    tree: dict[str, Any] = {}
    for name, values in by_predictor.items():
        group, _, leaf = name.rpartition("/")
        branch = tree.setdefault(group, {}) if group else tree
        branch[leaf] = dict(zip(METRICS, values, strict=True))
    return tree


def _interval(rows: np.ndarray) -> list[Any]:
    """Student's 95% interval of the mean. One video has none."""
    if len(rows) < 2:
        return [None] * rows.shape[1]
    reach = (
        scipy.special.stdtrit(len(rows) - 1, 0.975) * rows.std(axis=0, ddof=1) / len(rows) ** 0.5
    )
    return np.stack([rows.mean(axis=0) - reach, rows.mean(axis=0) + reach], axis=1).tolist()


def summarise(scores: Sequence[VideoScores], about: Mapping[str, Any]) -> dict[str, Any]:
    """The mean over videos of per-video means, with their deviation and confidence interval."""
    means = _across_videos(scores, "mean")
    if shifts := [rows for name, rows in means.items() if name.startswith("yaw/")]:
        means["yaw/mean"] = np.mean(shifts, axis=0)
    return {
        **about,
        "videos": len(scores),
        "frames": sum(video["frames"] for video in scores),
        **_nested({name: rows.mean(axis=0).tolist() for name, rows in means.items()}),
        "std": _nested({name: rows.std(axis=0).tolist() for name, rows in means.items()}),
        "ci95": _nested({name: _interval(rows) for name, rows in means.items()}),
    }


def _rows(tree: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    yield MODEL, tree[MODEL]
    for group in _GROUPS:
        for name, values in tree.get(group, {}).items():
            yield _title(f"{group}/{name}"), values


def _title(name: str) -> str:
    return (
        name.replace("baselines/", "baseline: ")
        .replace("yardsticks/", "")
        .replace("/", " ")
        .replace("_", " ")
    )


def _caption(summary: Mapping[str, Any]) -> str:
    caption = "{dataset}, {split} ({videos} videos, {frames} frames, {convention} convention)"
    if "checkpoint" in summary:
        caption = "{checkpoint}, step {step}, on " + caption
    if summary.get("trained_on"):
        caption += ", of which {trained_on} trained it"
    return caption.format_map(summary).replace("(1 videos", "(1 video")


def as_text(summary: Mapping[str, Any]) -> str:
    lines = [_caption(summary), " " * 28 + "".join(f"{heading:>8}" for heading in _HEADINGS)]
    lines += [
        f"{name:28}" + "".join(f"{row[m]:8.3f}" for m in METRICS) for name, row in _rows(summary)
    ]
    return "\n".join(lines)


def update_metrics(path: Path, summary: Mapping[str, Any]) -> None:
    """Sets this split's entry, and keeps those of other splits."""
    try:
        splits = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Move it away and evaluate again.") from None
    text = json.dumps(splits | {summary["split"]: summary}, indent=1) + "\n"
    outputs.write_text(outputs.Target(path, overwrite=True), text)


def _charts(scores: Sequence[VideoScores]) -> str:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    curves, bands = figure.subplots(1, 2)
    curves.plot([0, 1], [0, 1], ":", color="grey", label="chance")
    for name, rows in _across_videos(scores, "roc").items():
        if not name.startswith(("without/", "yaw/")):
            style = {"color": "black", "linewidth": 2.5, "zorder": 3} if name == MODEL else {}
            curves.plot(ROC_SHARES, rows.mean(axis=0), label=_title(name), **style)
    curves.set(title="ROC", xlabel="share of the sphere selected", ylabel="share of gaze caught")
    by_latitude = np.mean([video["latitude"] for video in scores], axis=0)
    for label, values in zip(("truth", "prediction", "absolute error"), by_latitude, strict=True):
        bands.plot(values, Grid(LATITUDE_BANDS, 1).elevation, ".-", label=label)
    bands.set(title="Error by latitude", xlabel="share of attention", ylabel="elevation (°)")
    for axes in (curves, bands):
        axes.legend(fontsize="small", frameon=False)
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    return "<svg" + drawing.getvalue().partition("<svg")[2]


def _page(scores: Sequence[VideoScores], summary: Mapping[str, Any]) -> str:
    ranked = sorted(scores, key=lambda video: -video["predictors"][MODEL]["mean"][0])
    pictured = [video for video in ranked if video["strip"]]
    template = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return template.get_template("report.html").render(
        caption=_caption(summary),
        headings=_HEADINGS,
        rows=zip(_rows(summary), _rows(summary["ci95"]), strict=True),
        charts=_charts(scores),
        strips={"Best": pictured[:_STRIPS], "Worst": pictured[_STRIPS:][-_STRIPS:]},
        videos=ranked,
    )


def write_report(
    folder: outputs.Target, scores: Sequence[VideoScores], summary: Mapping[str, Any]
) -> None:
    """Writes metrics.json, videos.csv and report.html into a folder of their own."""
    header = [
        "video",
        "predictor",
        "frames",
        *(f"{m}_{part}" for m in METRICS for part in ("mean", "std")),
    ]
    rows = (
        [
            video["name"],
            name,
            video["frames"],
            *np.stack([one["mean"], one["std"]], 1).round(5).flat,
        ]
        for video in scores
        for name, one in video["predictors"].items()
    )
    with outputs.whole(folder) as scratch:
        update_metrics(scratch / "metrics.json", summary)
        outputs.write_csv(scratch / "videos.csv", header, rows)
        outputs.write_text(scratch / "report.html", _page(scores, summary))
    log.info("Report: %s", folder.path / "report.html")
