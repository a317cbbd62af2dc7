"""From per-video scores to metrics.json, tables and one self-contained page."""

import collections
import io
import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import scipy.special
from matplotlib.figure import Figure

from avsal_jax import outputs
from avsal_jax.errors import UserError
from avsal_jax.evaluation.scoring import (
    LATITUDE_BANDS,
    METRICS,
    MODEL,
    ROC_SHARES,
    Scores,
    VideoScores,
)
from avsal_jax.sphere.grid import Grid

CONTENTS = "metrics.json|videos.csv|report.html|overlay.mp4"
_GROUPS = ("baselines", "without", "yaw", "yardsticks")
_HEADINGS = ("CC", "NSS", "SIM", "BC", "KLD", "AUC", "IG")
_STRIPS = 2
log = logging.getLogger(__name__)


def _by_predictor(scores: Sequence[VideoScores]) -> dict[str, list[Scores]]:
    """For each predictor, its scores on the videos that it has any on."""
    found = collections.defaultdict(list)
    for video in scores:
        for name, one in video.predictors.items():
            found[name].append(one)
    return found


def _nested(means: Mapping[str, Mapping[str, np.ndarray]], statistic: Callable) -> dict[str, Any]:
    """A statistic of each metric, or None. "baselines/aem" becomes ["baselines"]["aem"]."""
    tree: dict[str, Any] = {}
    for name, values in means.items():
        group, _, leaf = name.rpartition("/")
        branch = tree.setdefault(group, {}) if group else tree
        branch[leaf] = {m: statistic(values[m]) if len(values[m]) else None for m in METRICS}
    return tree


def _interval(values: np.ndarray) -> list[float] | None:
    """Student's 95% interval of the mean. One video has none."""
    if len(values) < 2:
        return None
    reach = scipy.special.stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / len(values) ** 0.5
    return [float(values.mean() - reach), float(values.mean() + reach)]


def summarise(scores: Sequence[VideoScores], about: Mapping[str, Any]) -> dict[str, Any]:
    """The mean over videos of per-video means, with their deviation and confidence interval."""
    means = {
        name: {m: np.array([one.mean[m] for one in each if m in one.mean]) for m in METRICS}
        for name, each in _by_predictor(scores).items()
    }
    if shifts := [values for name, values in means.items() if name.startswith("yaw/")]:
        means["yaw/mean"] = {m: np.mean([one[m] for one in shifts], axis=0) for m in METRICS}
    return {
        **about,
        "videos": len(scores),
        "frames": sum(video.frames for video in scores),
        "videos_with_points": len(means[MODEL]["nss"]),
        **_nested(means, lambda values: float(values.mean())),
        "std": _nested(means, lambda values: float(values.std())),
        "ci95": _nested(means, _interval),
    }


def _figure(value: float | None) -> str:
    return "absent" if value is None else f"{value:.3f}"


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
    if 0 < summary["videos_with_points"] < summary["videos"]:
        caption += "; NSS, AUC and IG on the {videos_with_points} with points"
    if summary.get("trained_on"):
        caption += "; it was trained on {trained_on}"
    return caption.format_map(summary).replace("(1 videos", "(1 video")


def as_text(summary: Mapping[str, Any]) -> str:
    lines = [_caption(summary), " " * 28 + "".join(f"{heading:>8}" for heading in _HEADINGS)]
    lines += [
        f"{name:28}" + "".join(f"{_figure(row[m]):>8}" for m in METRICS)
        for name, row in _rows(summary)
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
    for name, each in _by_predictor(scores).items():
        if (rows := [one.roc for one in each if one.roc]) and not name.startswith(
            ("without/", "yaw/")
        ):
            style = {"color": "black", "linewidth": 2.5, "zorder": 3} if name == MODEL else {}
            curves.plot(ROC_SHARES, np.mean(rows, axis=0), label=_title(name), **style)
    curves.set(title="ROC", xlabel="share of the sphere selected", ylabel="share of gaze caught")
    by_latitude = np.mean([video.latitude for video in scores], axis=0)
    for label, values in zip(("truth", "prediction", "absolute error"), by_latitude, strict=True):
        bands.plot(values, Grid(LATITUDE_BANDS, 1).elevation, ".-", label=label)
    bands.set(title="Error by latitude", xlabel="share of attention", ylabel="elevation (°)")
    for axes in (curves, bands):
        axes.legend(fontsize="small", frameon=False)
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    return "<svg" + drawing.getvalue().partition("<svg")[2]


def _page(scores: Sequence[VideoScores], summary: Mapping[str, Any]) -> str:
    ranked = sorted(scores, key=lambda video: -video.predictors[MODEL].mean["cc"])
    pictured = [video for video in ranked if video.strip]
    template = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return template.get_template("report.html").render(
        caption=_caption(summary),
        headings=_HEADINGS,
        metrics=METRICS,
        figure=_figure,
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

    def cells(one: Scores) -> list[float | None]:
        pairs = ((one.mean.get(metric), one.std.get(metric)) for metric in METRICS)
        return [value and round(value, 5) for pair in pairs for value in pair]

    rows = (
        [video.name, name, video.frames, *cells(one)]
        for video in scores
        for name, one in video.predictors.items()
    )
    with outputs.whole(folder) as scratch:
        update_metrics(scratch / "metrics.json", summary)
        outputs.write_csv(scratch / "videos.csv", header, rows)
        outputs.write_text(scratch / "report.html", _page(scores, summary))
    log.info("Report: %s", folder.path / "report.html")
