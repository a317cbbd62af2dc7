import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avsal_jax.errors import UserError
from avsal_jax.gaze.reading import GazeFormat, read_gaze
from avsal_jax.gaze.samples import Gaze

CLEAN = "viewer,time,u,v\nann,0.0,0.25,0.5\nann,0.5,0.5,0.25\nbo,0.0,0.75,0.5\nbo,0.5,0.125,0.75\n"
EXPECTED = np.array([[(0.25, 0.5), (0.75, 0.5)], [(0.5, 0.25), (0.125, 0.75)]])
TIMES = np.array([0, 0.5])


@pytest.fixture
def table(tmp_path):
    def read(text, encoding="utf-8", **spec):
        (tmp_path / "gaze.csv").write_bytes(text.encode(encoding))
        return read_gaze(tmp_path / "gaze.csv", GazeFormat(**spec))

    return read


header, *rows = CLEAN.splitlines()
AS_SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "padding": CLEAN.replace(",", " , "),
    "quoted decimal commas": "\n".join(
        ",".join(f'"{c.replace(".", ",")}"' for c in r.split(",")) for r in [header, *rows]
    ),
    "capitals": CLEAN.replace(header, header.upper()),
    "old line ends": CLEAN.replace("\n", "\r"),
    "title and empty rows": "Export, of study 3\r\n\r\n,,,\r\n"
    + CLEAN.replace("\n", "\r\n,,,\r\n\r\n"),
    "commented header": "# " + CLEAN + "# the end\n",
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "row numbers": "\n".join(f"{n or ''},{row}" for n, row in enumerate([header, *rows])),
    "unsorted and repeated": "\n".join([header, *rows[::-1], *rows]),
    "joined files": "\n".join([header, *rows[:2], header, *rows[2:]]),
    "a column whose values repeat its name": CLEAN.replace("\n", ",valid\n"),
    "numpy's header": "# " + CLEAN.replace(",", " "),
    "viewers called #1": CLEAN.replace("ann", "#1"),
    "lost samples": CLEAN
    + "ann,0.1,,\nann,0.2,NaN,nan\nbo,0.1,-1,-1\nbo,0.2,0,0\nbo,0.3,#N/A,NA\n",
    "clock times": CLEAN.replace("ann,0.", "ann,00:00:00.").replace("bo,0.", "bo,0:00."),
    "frames": CLEAN.replace("time", "frame").replace("n,0.5", "n,1").replace("o,0.5", "o,1"),
    "degrees": "viewer,time,azimuth,elevation\n"
    "ann,0,90,0\nann,.5,0,45\nbo,0,270,0\nbo,.5,135,−45\n",
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_table_as_people_save_it_gives_the_clean_result(table, form):
    np.testing.assert_allclose(table(AS_SAVED[form]).per_frame(TIMES), EXPECTED, atol=1e-6)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(table, encoding):
    np.testing.assert_allclose(
        table(CLEAN.replace("ann", "änn"), encoding).per_frame(TIMES)[..., 0].sum(), 1.625
    )


def test_a_trackers_own_columns_units_and_origin(table):
    text = "Who;Stamp [ms];X;Y\nann;0;480;480\nann;500;960;720\n"
    text += "bo;0;1440;480\nbo;500;240;240\nbo;250;9999;9999\n"
    spec = {
        "viewer": "who",
        "time": "stamp [ms]",
        "time_unit": "ms",
        "x": "x",
        "y": "y",
        "lost": 9999,
    }
    gaze = table(text, **spec, unit="pixels", width=1920, height=960, origin="bottom-left")
    np.testing.assert_allclose(gaze.per_frame(TIMES), EXPECTED, atol=1e-6)


def test_grouped_thousands_in_frame_numbers(table):
    assert table("viewer;frame;u;v\na;999;0,5;0,5\na;1.000;0,5;0,5\n").start.tolist() == [999, 1000]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("who,t,x,y\n1,0,0.5,0.5\n", "header 'who,t,x,y'.*viewer; time or frame"),
        (CLEAN.replace("0.125", "left"), "line 5: u is 'left'"),
        (CLEAN.replace("0.", "0,"), "line 2 has more values.*decimal commas"),
        (CLEAN.replace("bo,0.0", ",0.0"), "line 4: viewer"),
        (CLEAN.replace("u,v", "u,v,u"), "two columns named 'u'"),
        ("viewer,time,u,v\na,0,960,480\n", "u runs from 960.*unit"),
        ("viewer,time,azimuth,elevation\na,0,3.1,0.4\n", "too little for degrees"),
        ("viewer,time,azimuth,elevation\na,0,10,170\n", "does not fit"),
        (
            "viewer,time,u,v\n" + "".join(f"{n},0,0.5,0.5\n" for n in range(30)) + "cy,0,960,480\n",
            "960.*viewer cy",
        ),
        (CLEAN.replace("time", "frame"), "0.5, which is no frame number"),
    ],
)
def test_what_is_wrong_is_named(table, text, message):
    with pytest.raises(UserError, match=f"(?s)gaze.csv.*{message}"):
        table(text)


def test_fractions_are_not_taken_for_pixels(table):
    with pytest.raises(UserError, match="too little for pixels"):
        table(CLEAN, unit="pixels", width=3840, height=1920)


def test_one_viewer_on_another_clock_is_named():
    late = steady("late", 30)
    late.start[:] *= 1000
    everyone = Gaze.joined("test", [late, *(steady(f"v{n}", 30) for n in range(14))])
    with pytest.raises(UserError, match="Viewer late"):
        everyone.check_fits(2, 30, partial=False)


def steady(viewer, rate, seconds=2.0):
    times = np.arange(0, seconds, 1 / rate)
    points = np.stack([times / 4 + 0.1, np.full(len(times), 0.5)], axis=1)
    return Gaze("test", np.full(len(times), viewer), times, np.zeros(len(times)), points)


@given(st.sampled_from([5, 30, 90, 120, 1000]))
def test_each_viewer_gives_one_point_a_frame_at_any_sampling_rate(rate):
    times = np.arange(50) / 30
    points = Gaze.joined("test", [steady("a", rate), steady("b", 30)]).per_frame(times)
    assert points.shape == (50, 2, 2)
    np.testing.assert_allclose(points[:, 0, 0], times / 4 + 0.1, atol=0.53 / rate / 4)


def test_stretches_without_gaze_stay_empty():
    gaze = steady("a", 30)
    gaze.points[15:30] = np.nan
    empty = np.isnan(gaze.per_frame(np.arange(90) / 30)[:, 0, 0])
    assert np.flatnonzero(empty).tolist() == [*range(15, 30), *range(60, 90)]


@pytest.mark.parametrize(
    ("video_seconds", "message"), [(0.002, "time_unit"), (1, "lasts 1 s"), (60, "partial")]
)
def test_gaze_that_does_not_fit_the_videos_length(video_seconds, message):
    with pytest.raises(UserError, match=message):
        steady("a", 30).check_fits(video_seconds, 30, partial=False)
