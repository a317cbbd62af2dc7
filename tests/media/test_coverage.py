"""A part of the sphere lands in its place however it is stored, and its overlay keeps it."""

import struct

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import avsal_jax
from avsal_jax import sphere
from avsal_jax.errors import UserError
from avsal_jax.inference import writers
from avsal_jax.media import mp4
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.source import probe
from avsal_jax.outputs import Target
from avsal_jax.sphere.coverage import Coverage
from avsal_jax.sphere.grid import Grid, directions_of, points_at
from tests.media import forms
from tests.media.forms import panorama, write
from tests.media.test_forms import GRID, read
from tests.media.test_orientation import as_stored, gpano
from tests.test_outputs import CHECKPOINT

WHOLE = panorama(0)  # 192×384, so a pixel is 0.9375°
SIGN = np.array([30.0, 10.0])


def steps(count):
    return 1 - (2 * np.arange(count) + 1) / count


def flat(width, height, across):
    left, up = np.meshgrid(steps(width), steps(height) * height / width)
    rays = np.dstack([np.full_like(left, 1 / np.tan(np.radians(across / 2))), left, up])
    return forms.paint(rays / np.linalg.norm(rays, axis=-1, keepdims=True), 0)


def cylinder(width=384, height=96):
    azimuth, up = np.meshgrid(np.pi * steps(width), steps(height) * height * np.pi / width)
    rays = np.dstack([np.cos(azimuth), np.sin(azimuth), up])
    return forms.paint(rays / np.linalg.norm(rays, axis=-1, keepdims=True), 0)


def photo(picture, **fields):
    def save(folder):
        sizes = {
            "CroppedAreaImageWidthPixels": picture.shape[1],
            "CroppedAreaImageHeightPixels": len(picture),
        }
        xmp = (
            gpano(FullPanoWidthPixels=384, FullPanoHeightPixels=192, **sizes, **fields)
            if fields
            else b""
        )
        Image.fromarray(picture).save(folder / "a.jpg", quality=95, xmp=xmp)
        return folder / "a.jpg"

    return save


def cropped_v1(folder):
    fields = {
        "FullPanoWidth": 384,
        "FullPanoHeight": 192,
        "CroppedAreaImageWidth": 192,
        "CroppedAreaImageHeight": 96,
        "CroppedAreaLeft": 48,
        "CroppedAreaTop": 32,
    }
    xml = "".join(f"<GSpherical:{k}Pixels>{v}</GSpherical:{k}Pixels>" for k, v in fields.items())
    path = write(folder / "a.mp4", [WHOLE[32:128, 48:240]] * 2)
    tag = mp4._SPHERICAL_XML.replace(b"</rdf:", xml.encode() + b"</rdf:")
    mp4.append_box(path, 0, forms.box(b"uuid", mp4._SPHERICAL_V1, tag), depth=2)
    return path


def cropped_v2(folder):
    bounds = forms.box(b"equi", bytes(4), struct.pack(">4I", 2**29, 2**30, 2**28, 2**30))
    return forms.tag_projection(write(folder / "a.mp4", [WHOLE[24:144, 24:288]] * 2), bounds)


def video(picture):
    return lambda folder: write(folder / "a.mp4", [picture] * 2)


def place(projection, left, top, **more):
    return {
        "ProjectionType": projection,
        "CroppedAreaLeftPixels": left,
        "CroppedAreaTopPixels": top,
    } | more


# How each is made, its options, and its share of the sphere.
PARTS = {
    "GPano crop": (photo(WHOLE[48:112, 96:336], **place("equirectangular", 96, 48)), {}, 0.302),
    "GPano crop with a pose": (
        photo(
            as_stored(0, 0, 15, -20)[48:144, 96:288],
            **place("equirectangular", 96, 48, PosePitchDegrees=15, PoseRollDegrees=-20),
        ),
        {},
        0.354,
    ),
    "GPano cylinder": (photo(cylinder(), **place("cylindrical", 0, -48)), {}, 0.618),
    "GPano cylinder, as tools write it": (
        photo(cylinder(), **place("cylindrical", 0, 48)),
        {},
        0.618,
    ),
    "V1 crop": (cropped_v1, {}, 0.342),
    "V2 crop": (cropped_v2, {}, 0.561),
    "VR180": (
        video(np.hstack([WHOLE[:, 96:288], WHOLE[:, 96:288] // 2])),
        {"projection": "vr180"},
        0.5,
    ),
    "strip": (photo(WHOLE[64:128]), {"input_fov": "360x60"}, 0.5),
    "strip by its shape": (photo(WHOLE[64:128]), {"input_fov": 360}, 0.5),
    "cylinder": (video(cylinder()), {"projection": "cylindrical", "input_fov": 360}, 0.618),
    "flat": (video(flat(320, 180, 90)), {"projection": "flat"}, 0.113),
    "wide flat": (photo(flat(300, 200, 120)), {"projection": "flat", "input_fov": "120°"}, 0.227),
}


@pytest.mark.parametrize("name", PARTS)
def test_a_part_lands_in_its_place_and_gets_all_the_attention(tmp_path, name):
    make, options, share = PARTS[name]
    path = make(tmp_path)
    frame = read(path, **options)[0]
    covered = frame.coverage.mask(GRID)
    assert GRID.mean(covered.astype(float)) == pytest.approx(share, rel=0.06)
    assert np.abs(frame.picture - panorama(0, *GRID.shape).astype(float))[covered].mean() < 4
    assert not frame.picture[~covered].any()

    saliency = avsal_jax.load(CHECKPOINT).predict(path, **options).saliency
    grid = Grid(*saliency.shape[1:])
    np.testing.assert_equal(saliency[0] > 0, frame.coverage.mask(grid))
    np.testing.assert_allclose(grid.mean(saliency), 1, rtol=1e-4)


@pytest.mark.parametrize("name", PARTS)
def test_an_overlay_keeps_the_geometry_and_has_the_heat_in_its_place(tmp_path, name):
    make, options, _ = PARTS[name]
    source = probe(make(tmp_path), ReadOptions(**options))
    heat = np.asarray(sphere.gaze_density(points_at(SIGN)[None], GRID))
    out = tmp_path / ("out" + source.path.suffix)
    writers.write_maps(Target(out), [(0.0, heat / GRID.mean(heat))], writers.View(source))
    # Flat pictures, and cylinders in video, have no tags to keep.
    drawn = read(out, **(options if name in ("flat", "wide flat", "cylinder") else {}))[0]
    plain = read(source.path, **options)[0]
    assert (drawn.coverage.mask(GRID) != plain.coverage.mask(GRID)).mean() < 0.02
    both = drawn.coverage.mask(GRID) & plain.coverage.mask(GRID)
    change = np.abs(drawn.picture - plain.picture.astype(float)).sum(axis=-1) * both
    centre = GRID.directions[change > change.max() / 2].mean(axis=0)
    assert centre @ directions_of(points_at(SIGN)) / np.linalg.norm(centre) > np.cos(np.radians(3))
    if name == "flat":
        with av.open(out) as container:
            frame = next(container.decode(video=0))
        assert frame.width / frame.height == pytest.approx(16 / 9, rel=0.01)
        assert b"sv3d" not in out.read_bytes()


@given(
    st.sampled_from(["equirectangular", "cylindrical", "flat"]),
    st.floats(10, 160),
    st.floats(10, 160),
    st.tuples(st.floats(-180, 180), st.floats(-80, 80), st.floats(-180, 180)),
)
def test_a_point_goes_to_the_sphere_and_back(projection, across, down, pose):
    coverage = Coverage(projection, across / 2, -across / 2, down / 3, -down / 2, pose)
    points = Grid(5, 7).points
    np.testing.assert_allclose(coverage.to_picture(coverage.to_sphere(points)), points, atol=1e-6)
    assert np.isnan(coverage.to_picture(coverage.to_sphere(points + np.array([1.0, 0])))).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"projection": "cylindrical"}, "Pass --input-fov"),
        ({"projection": "flat", "input_fov": 180}, "10 to 170 degrees"),
        ({"input_fov": "wide"}, "as in 120 or 120x70"),
        ({"projection": "eac", "input_fov": 90}, "whole sphere"),
    ],
)
def test_a_field_of_view_that_cannot_be(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        read(photo(WHOLE[64:128])(tmp_path), **options)


def test_cuts_are_found_within_a_small_part(tmp_path):
    picture = flat(160, 120, 90)
    path = write(tmp_path / "cut.mp4", [picture] * 6 + [255 - picture] * 6)
    assert [frame.cut for frame in read(path, projection="flat", input_fov=40)] == [
        n == 6 for n in range(12)
    ]


def test_a_field_of_view_alone_keeps_a_cylinder_and_squashes_nothing(tmp_path):
    tagged = PARTS["GPano cylinder"][0](tmp_path)
    assert read(tagged, input_fov=360)[0].coverage.top == pytest.approx(38.15, abs=0.01)
    with pytest.raises(UserError, match="would be 270° high"):
        read(photo(flat(160, 120, 90))(tmp_path), input_fov=360)
