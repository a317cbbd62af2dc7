import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avsal_jax.errors import UserError
from avsal_jax.gaze.formats import GazeFormat
from avsal_jax.gaze.reading import read_gaze
from avsal_jax.gaze.samples import Gaze
from avsal_jax.sphere.grid import points_at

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


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
@pytest.mark.parametrize("name", ["änn", "José Müller", "12°"])
def test_encodings(table, encoding, name):
    assert table(CLEAN.replace("ann", name), encoding).viewers.tolist() == [name, name, "bo", "bo"]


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


# One path as azimuth and elevation, and its (u, v), at 30 Hz.
CLOCK = np.arange(90) / 30
PATH = np.stack([40 * np.sin(CLOCK) + 30, 15 * np.cos(CLOCK)], axis=1)
POINTS = points_at(PATH)
PIXELS = {"x": "x", "y": "y", "unit": "pixels", "width": 3840, "height": 1920}
ANGLES = {"x": "yaw", "y": "pitch", "unit": "degrees"}


def log_of(values, form="{:.4f}", viewer="a", separator=",", clock=CLOCK, clock_form="{:.4f}"):
    return "".join(
        separator.join([viewer, clock_form.format(time), *map(form.format, pair)]) + "\n"
        for time, pair in zip(clock, values, strict=True)
    )


def check_path(gaze, atol=5e-4):
    np.testing.assert_allclose(gaze.per_frame(CLOCK)[:, 0], POINTS, atol=atol)


@given(
    st.sampled_from([".", ","]),
    st.sampled_from(["", "mark", " ", "'"]),
    st.integers(0, 4),
    st.sampled_from([1, 2, 4]),
    st.booleans(),
)
def test_any_one_number_format_gives_the_path(
    tmp_path_factory, decimal, group, places, shrink, blink
):
    text = log_of(POINTS * [3840, 1920] / shrink, f"{{:,.{places}f}}", separator=";")
    group = {".": ",", ",": "."}[decimal] if group == "mark" else group
    text = text.translate({ord(","): group, ord("."): decimal}) + "a;3;;\n" * blink
    path = tmp_path_factory.mktemp("numbers") / "gaze.csv"
    path.write_text("viewer;time;x;y\n" + text)
    size = {"width": 3840 / shrink, "height": 1920 / shrink}
    check_path(read_gaze(path, GazeFormat(**PIXELS | size)), atol=2e-3)


def test_numbers_that_do_not_tell_their_format_stop_until_it_is_given(table):
    text = "viewer;frame;x;y\n"
    text += log_of(POINTS * [3840, 1920], "{:,.0f}", "a", ";", range(90), "{}")
    with pytest.raises(UserError, match="line 2: x is '1,600'.*set decimal"):
        table(text, **PIXELS)
    check_path(table(text, **PIXELS, decimal="."))
    # No angle is in the thousands.
    angles = log_of(PATH[:30], "{:.3f}", clock=range(30), clock_form="{}")
    np.testing.assert_allclose(
        table("viewer,frame,azimuth,elevation\n" + angles).points, POINTS[:30], atol=1e-4
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (log_of(np.radians(PATH)) + "a,3,-999,-999\n", "too little for degrees"),
        (log_of(np.radians(PATH)) + "a,3,45,45\na,3.1,0,0\n", "too little for degrees"),
        (log_of(PATH) + log_of(np.radians(PATH), viewer="b"), "for viewer b, which is too little"),
        (log_of(np.radians(PATH)) + "a,3,-180,-90\n" * 20, "too little for degrees"),
        (log_of(PATH) + log_of(POINTS, viewer="b"), "for viewer b, which is too little"),
    ],
    ids=["lost mark", "glitch", "a viewer in radians", "many lost", "a viewer in fractions"],
)
def test_neither_outliers_nor_other_viewers_hide_a_wrong_unit(table, rows, message):
    with pytest.raises(UserError, match=message):
        table("viewer,time,azimuth,elevation\n" + rows)


def test_pixels_are_checked_for_each_viewer_and_by_the_bulk(table):
    good = "viewer,time,x,y\n" + log_of(POINTS * [3840, 1920])
    with pytest.raises(UserError, match="for viewer b, which is too little for pixels"):
        table(good + log_of(POINTS, viewer="b"), **PIXELS)
    with pytest.raises(UserError, match="too little for pixels"):
        table("viewer,time,x,y\n" + log_of(POINTS) + "a,3,999,999\n", **PIXELS)


def test_neither_outliers_nor_other_viewers_hide_a_wrong_clock():
    short = steady("a", 3000, 0.06)
    short.start[-1] = 59
    with pytest.raises(UserError, match="partial"):
        short.check_fits(60, 30, partial=False)
    with pytest.raises(UserError, match="Viewer a has another unit of time"):
        Gaze.joined("test", [short, steady("b", 3, 60)]).check_fits(60, 30, partial=False)


@given(
    st.lists(st.integers(0, 89), min_size=1, max_size=4, unique=True),
    st.sampled_from(['"blink', '5" off']),
    st.sampled_from(["", ","]),
)
def test_stray_quotes_swallow_no_rows(tmp_path_factory, places, note, padding):
    rows = [
        row + ("," + note if n in places else padding)
        for n, row in enumerate(log_of(POINTS).splitlines())
    ]
    path = tmp_path_factory.mktemp("quotes") / "gaze.csv"
    path.write_text("\n".join(['The "study', "viewer,time,u,v,note", *rows]))
    check_path(read_gaze(path))


def test_a_cell_with_a_line_break_is_still_one_cell(table):
    rows = [row + "," for row in log_of(POINTS).splitlines()]
    rows[5] += '"first line\nsecond, line"'
    check_path(table("\n".join(["viewer,time,u,v,note", *rows])))


def test_two_stimuli_stop_until_one_is_chosen(table):
    rows = log_of(POINTS).replace("\n", ",gaze.mp4\n") + log_of(1 - POINTS).replace("\n", ",b\n")
    with pytest.raises(UserError, match="several stimuli.*keep = { presented_stimulus_name"):
        table("viewer,time,u,v,Presented Stimulus name\n" + rows)
    with pytest.raises(UserError, match="two places at one time.*keep"):
        table("viewer,time,u,v,block\n" + rows)
    for value in ("GAZE.mp4", "{name}"):
        check_path(table("viewer,time,u,v,Block\n" + rows, keep={"Block": value}))
    with pytest.raises(UserError, match="no row has block = 'c'"):
        table("viewer,time,u,v,block\n" + rows, keep={"block": "c"})


@pytest.mark.parametrize(
    ("column", "scale"),
    [
        ("duration", 1),
        ("Duration (ms)", 1000),
        ("FixationDuration", 1),
        ("Gaze event duration [sec]", 1),
    ],
)
def test_a_fixation_lasts_for_its_duration(table, column, scale):
    text = f"viewer,time,{column},u,v\n"
    text += f"a,0,{0.9 * scale},.2,.5\na,1,{0.2 * scale},.4,.5\na,2,{scale},.6,.5\n"
    found = table(text).per_frame(np.array([0, 0.2, 0.4, 0.6, 0.8, 1, 1.2, 1.4, 1.6, 2.2, 2.9]))
    np.testing.assert_allclose(
        found[:, 0, 0], [0.2] * 5 + [0.4, 0.4, np.nan, np.nan, 0.6, 0.6], rtol=1e-5
    )


def test_durations_in_another_unit_stop_and_those_beside_samples_are_not_used(table):
    with pytest.raises(UserError, match="duration does not fit"):
        table("viewer,time,duration,u,v\na,0,900,.2,.5\na,1,200,.4,.5\n")
    check_path(table("viewer,time,u,v,duration\n" + log_of(POINTS).replace("\n", ",3\n")))


@pytest.mark.parametrize("wrapped", [False, True])
def test_unitys_angles_stop_until_their_axes_are_given(table, wrapped):
    text = "viewer,time,yaw,pitch\n" + log_of(-PATH % 360 if wrapped else -PATH)
    with pytest.raises(UserError, match="set elevation_grows"):
        table(text, **ANGLES, azimuth_grows="right")
    with pytest.raises(UserError, match="set azimuth_grows"):
        table(text, **ANGLES, elevation_grows="down", azimuth_zero="centre")
    axes = {"azimuth_grows": "right", "azimuth_zero": "centre", "elevation_grows": "down"}
    check_path(table(text, **ANGLES, **axes))


def test_unsigned_longitudes_stop_until_their_zero_is_given(table):
    text = "viewer,time,lon,lat\n" + log_of(PATH * [-1, 1] + [180, 0]) + "a,3,-99,-99\n"
    with pytest.raises(UserError, match="set azimuth_zero"):
        table(text, x="lon", y="lat", unit="degrees", azimuth_grows="right")
    check_path(table(text, x="lon", y="lat", unit="degrees", azimuth_zero="left-edge"))


@pytest.mark.parametrize(
    ("form", "spec"),
    [
        ("tabs", {"first_frame": 1}),
        ("tabs", {"frame_rate": 60}),
        ("tabs", {"azimuth_grows": "right"}),
        ("frames", {"time_unit": "ms"}),
        ("degrees", {"origin": "bottom-left"}),
    ],
)
def test_a_setting_without_effect_is_an_error(table, form, spec):
    with pytest.raises(UserError, match=f"{next(iter(spec))} under .gaze. has no effect"):
        table(AS_SAVED[form], **spec)


def test_a_named_unit_does_not_hide_one_viewer_in_another(table):
    text = "viewer,time,azimuth,elevation\n" + log_of(np.radians(PATH), viewer="b")
    assert table(text, unit="degrees").points[:, 0].std() < 0.01
    with pytest.raises(UserError, match="for viewer b"):
        table(text + log_of(PATH), unit="degrees")


def test_stimuli_are_told_apart_by_their_names_alone(table):
    rows = log_of(POINTS).replace("\n", ",C:\\a\\scene1.mp4\n")
    rows += log_of(POINTS, viewer="b").replace("\n", ",/b/Scene1.MP4\n")
    check_path(table("viewer,time,u,v,video\n" + rows))
    rows += log_of(1 - POINTS).replace("\n", ",scene1.5\n")
    check_path(table("viewer,time,u,v,video\n" + rows, keep={"video": "scene1"}))
