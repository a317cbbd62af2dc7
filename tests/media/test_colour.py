"""Colours reach the model and the overlay as players show them."""

import warnings
from fractions import Fraction

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from avsal_jax.errors import UserError
from avsal_jax.media import mp4, overlay
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.source import probe
from avsal_jax.outputs import Target
from tests.media import forms
from tests.media.test_forms import check_pictures, read
from tests.media.test_timing import CLEAR

BARS = np.array([(200, 30, 30), (30, 200, 30), (30, 30, 200), (10, 10, 10), (180, 180, 180)])
AS_SPHERE = {"projection": "equirectangular", "stereo": "mono"}
LUMA = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}  # by H.273's code


def to_yuv(rgb, matrix):
    """Limited range, on the scale of 8 bits, from RGB in 0..1."""
    red, blue = LUMA[matrix]
    luma = rgb @ [red, 1 - red - blue, blue]
    u, v = (rgb[..., 2] - luma) / (2 - 2 * blue), (rgb[..., 0] - luma) / (2 - 2 * red)
    return np.stack([16 + 219 * luma, 128 + 224 * u, 128 + 224 * v])


def write_bars(path, signal, height, matrix, **tags):
    planes = (
        to_yuv(signal, matrix)[:, None]
        .repeat(height, axis=1)
        .repeat(2 * height // len(signal), axis=2)
    )
    frame = av.VideoFrame(2 * height, height, "yuv444p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        np.frombuffer(plane, "<u2").reshape(height, -1)[:, : 2 * height] = (4 * values).round()
    with av.open(path, "w") as output:
        video = output.add_stream("ffv1", rate=10)
        video.cctx.width, video.cctx.height, video.cctx.pix_fmt = 2 * height, height, "yuv444p10le"
        for name, value in tags.items():
            setattr(video.cctx, name, value)
        frame.pts, frame.time_base = 0, Fraction(1, 10)
        output.mux([*video.encode(frame), *video.encode(None)])
    return path


def middles(picture, count):
    return picture[
        len(picture) // 2, ((np.arange(count) + 0.5) * picture.shape[1] / count).astype(int)
    ]


def check_overlay(path, expected, tolerance):
    """By its own arithmetic, a player that trusts the tags shows the expected colours."""
    out = path.with_name("out.mp4")
    overlay.write_overlay(out, probe(path, ReadOptions(**AS_SPHERE)), CLEAR, height=160)
    with av.open(out) as container:
        frame = next(container.decode(video=0))
    assert (frame.colorspace, frame.color_primaries, frame.color_trc, frame.color_range) == (1,) * 4
    planes = (
        np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    )
    found = [middles(plane, len(expected)) for plane in planes]
    np.testing.assert_allclose(found, to_yuv(expected / 255, 1), atol=tolerance)


@pytest.mark.parametrize(
    ("height", "matrix", "tagged"),
    [(720, 1, True), (720, 1, False), (720, 6, True), (240, 6, False), (240, 1, True)],
)
def test_a_video_keeps_its_colours(tmp_path, height, matrix, tagged):
    tags = {"colorspace": matrix} if tagged else {}
    path = write_bars(tmp_path / "bars.mkv", BARS / 255, height, matrix, **tags)
    np.testing.assert_allclose(middles(read(path, **AS_SPHERE)[0].picture, 5), BARS, atol=2)
    check_overlay(path, BARS, 2)
    source = probe(path, ReadOptions(**AS_SPHERE))
    overlay.write_still_overlay(Target(tmp_path / "a.png"), source, CLEAR)
    np.testing.assert_allclose(middles(np.asarray(Image.open(tmp_path / "a.png")), 5), BARS, atol=3)


def pq(light):
    power = (light / 10_000) ** (2610 / 16384)
    return ((107 / 128 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(light):
    scene = light / 1000 * (light / 1000 @ [0.2627, 0.6780, 0.0593])[:, None] ** (1 / 1.2 - 1)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


@pytest.mark.parametrize(("encode", "transfer"), [(pq, 16), (hlg, 18)])
def test_hdr_is_tone_mapped(tmp_path, encode, transfer):
    ordinary = np.array(
        [(200, 70, 60), (70, 190, 80), (30, 30, 30), (120, 120, 120), (190, 160, 130)]
    )
    to_2020 = np.array(
        [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    )
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer}
    light = 203 * (ordinary / 255) ** 2.4 @ to_2020.T
    path = write_bars(tmp_path / "hdr.mkv", encode(light), 160, 9, **tags)
    np.testing.assert_allclose(middles(read(path, **AS_SPHERE)[0].picture, 5), ordinary, atol=6)
    check_overlay(path, ordinary, 5)

    highlights = np.array([150, 203, 300, 500, 1000])[:, None] * np.ones(3)
    path = write_bars(tmp_path / "bright.mkv", encode(highlights), 160, 9, **tags)
    greys = middles(read(path, **AS_SPHERE)[0].picture, 5)[:, 1].astype(int)
    assert greys[0] > 210
    assert np.diff(greys).min() > 1


def test_an_overlay_starts_playing_before_it_is_downloaded(tmp_path):
    source = probe(forms.write(tmp_path / "in.mp4", tracks=[forms.track(forms.ambix())]))
    overlay.write_overlay(tmp_path / "out.mp4", source, CLEAR)
    with (tmp_path / "out.mp4").open("rb") as file:
        kinds = [box.kind for box in mp4.file_boxes(file) if box.kind != b"free"]
    assert kinds == [b"ftyp", b"moov", b"mdat"]


@pytest.mark.parametrize("name", ["out.jpg", "out.png"])
def test_a_still_overlay_is_a_photo_sphere_with_its_sources_profile(tmp_path, name):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(forms.panorama(0)).save(tmp_path / "in.jpg", icc_profile=profile)
    overlay.write_still_overlay(Target(tmp_path / name), probe(tmp_path / "in.jpg"), CLEAR)
    assert probe(tmp_path / name).geometry.projection_basis == "tagged"
    assert Image.open(tmp_path / name).info["icc_profile"] == profile
    check_pictures(read(tmp_path / name), [0])


def test_a_16k_still_gives_no_warning(tmp_path):
    Image.new("1", (16_384, 8192)).save(tmp_path / "large.png")
    with warnings.catch_warnings(action="error"):
        assert probe(tmp_path / "large.png", ReadOptions(**AS_SPHERE)).pictures.width == 16_384


def test_a_tiled_heic_is_read(tmp_path):

    pillow_heif.from_pillow(Image.fromarray(forms.panorama(0, 256, 512))).save(
        tmp_path / "a.heic", tile_size=128
    )
    check_pictures(read(tmp_path / "a.heic"), [0])


def test_linear_light_stops_saying_so(tmp_path):
    Image.fromarray(np.float32(forms.panorama(0)[..., 0] / 255)).save(tmp_path / "float.tif")
    (tmp_path / "sky.exr").write_bytes(b"\x76\x2f\x31\x01")
    for name in ("float.tif", "sky.exr"):
        with pytest.raises(UserError, match="linear light.*Tone-map"):
            read(tmp_path / name)


def test_an_hdr_still_is_tone_mapped(tmp_path):
    grey = round(255 * pq(203 * (120 / 255) ** 2.4))
    tags = {"color_primaries": 9, "transfer_characteristics": 16, "matrix_coefficients": 9}
    image = pillow_heif.from_pillow(Image.new("RGB", (128, 64), (grey,) * 3))
    image.save(tmp_path / "pq.heic", save_nclx_profile=True, **tags)
    np.testing.assert_allclose(read(tmp_path / "pq.heic")[0].picture, 120, atol=4)
