import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avsal_jax.media import flattening, row_averaging
from avsal_jax.media.flattening import Flattener, Geometry
from avsal_jax.media.frames import read_frames
from avsal_jax.media.source import probe
from tests.media import forms


def planes(frame, dtype):
    return [np.frombuffer(p, dtype).reshape(p.height, -1)[:, : p.width] for p in frame.planes]


@given(
    st.integers(1, 9),
    st.integers(54, 700),
    st.sampled_from([("yuv420p", np.uint8, 255), ("yuv420p10le", np.uint16, 1023)]),
)
def test_each_row_is_the_rounded_mean_of_the_area_it_covers(rows, height, kind):
    name, dtype, peak = kind
    frame = av.VideoFrame(10, height, name)
    for plane in planes(frame, dtype):
        plane[:] = np.random.default_rng(height).integers(peak + 1, size=plane.shape)
        plane[:, 0] = peak
    with_fewer_rows = row_averaging.with_fewer_rows(frame, rows)
    for source, found in zip(planes(frame, dtype), planes(with_fewer_rows, dtype), strict=True):
        exact = np.repeat(source, rows, axis=0).reshape(rows, len(source), -1).mean(axis=1)
        assert np.abs(found - exact).max() <= 0.5


@pytest.mark.parametrize("name", row_averaging._FORMATS)
@pytest.mark.parametrize(
    "layout",
    [{}, {"stereo": "top-bottom"}, {"stereo": "left-right", "rotation": 180}, {"rotation": 90}],
)
@pytest.mark.parametrize("colours", [{}, {"dst_colorspace": "ITU709", "dst_color_range": "JPEG"}])
def test_the_picture_is_the_one_that_ffmpeg_alone_gives(monkeypatch, name, layout, colours):
    picture = forms.panorama(0, 540, 1080)
    picture[:, 300:500] = (200, 40, 200)  # A sharp edge shows where the chroma is sited.
    frame = av.VideoFrame.from_ndarray(picture, format="rgb24").reformat(format=name, **colours)
    frame.chroma_location = 1  # Left, as in H.264.

    def flattened():
        return Flattener(Geometry(**layout), 32)(frame).to_ndarray().astype(int)

    found = flattened()
    monkeypatch.setattr(flattening, "with_fewer_rows", lambda frame, rows: frame)
    differences = np.abs(found - flattened())
    assert differences.max() <= 4
    assert differences.mean() < 0.6


def test_a_much_smaller_reading_shows_the_same_frames(tmp_path):
    source = probe(forms.write(tmp_path / "scene.mp4", bf="3"))
    small, large = (np.array([f.picture for f in read_frames(source, h)]) for h in (16, 192))
    assert np.abs(small - large.reshape(-1, 16, 12, 32, 12, 3).mean(axis=(2, 4))).mean() < 1
