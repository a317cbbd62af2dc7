"""Pictures come out level and the right way round, or stop if they are no whole sphere."""

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from avsal_jax.errors import UserError
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.overlay import write_overlay
from avsal_jax.media.pictures import VIDEO_SUFFIXES
from avsal_jax.media.source import probe
from avsal_jax.sphere.grid import Grid, directions_of, points_at
from tests.media import forms
from tests.media.forms import FRAMES, panorama, write
from tests.media.test_forms import check_pictures, check_sound, read

WHOLE = forms.box(b"equi", bytes(20))


def as_stored(number, yaw, pitch, roll):
    """Both specifications turn about up, then right, then forward, on axes that move along."""
    to_world = Rotation.from_euler("ZYX", [yaw, -pitch, roll], degrees=True).as_matrix()
    return forms.paint(Grid(192, 384).directions @ to_world.T, number)


def gpano(**fields):
    attributes = " ".join(f'GPano:{key}="{value}"' for key, value in fields.items())
    return f"<rdf:Description {attributes}/>".encode()


def test_the_reference_rotation_has_the_specifications_signs():
    def stored_at(azimuth, elevation, *pose):
        rows, columns = Grid(192, 384).pixels_at(points_at(np.float32([[azimuth, elevation]])))
        return as_stored(0, *pose)[rows[0], columns[0]]

    def seen_at(azimuth, elevation):
        return forms.paint(directions_of(points_at(np.array([azimuth, elevation], float))), 0)

    np.testing.assert_allclose(stored_at(0, 0, 40, 0, 0), seen_at(40, 0), atol=5)
    # "Degrees above the horizon for the center in the image."
    np.testing.assert_allclose(stored_at(0, 0, 0, 30, 0), seen_at(0, 30), atol=5)
    # "As roll increases, the horizon rotates counterclockwise in the image", so the sky goes left.
    np.testing.assert_allclose(stored_at(60, 0, 0, 0, 90), seen_at(0, 60), atol=5)


@pytest.mark.parametrize("pose", [(90, 0, 180), (0, 25, 0), (-50, -20, 35)])
def test_a_videos_pose_is_levelled(tmp_path, pose):
    path = write(tmp_path / "posed.mp4", [as_stored(n, *pose) for n in range(FRAMES)])
    check_pictures(read(forms.tag_projection(path, WHOLE, *pose)))


def test_sound_turns_with_a_posed_picture(tmp_path):
    pictures = [as_stored(n, 70, 0, 0) for n in range(FRAMES)]
    path = write(tmp_path / "posed.mp4", pictures, [forms.track(forms.ambix())])
    with pytest.raises(UserError, match="--audio-yaw.*: -70 if the sound fits"):
        probe(forms.tag_projection(path, WHOLE, 70))
    check_sound(read(path, audio_yaw=-70))


def test_each_photographs_pose_is_levelled_and_its_heading_is_left(tmp_path):
    for number in range(FRAMES):
        pitch, roll = 40 - 7 * number, 15.5 * number - 60
        xmp = gpano(
            ProjectionType="equirectangular",
            PoseHeadingDegrees=123,
            PosePitchDegrees=pitch,
            PoseRollDegrees=f"{roll:.3E}",
        )
        Image.fromarray(as_stored(number, 0, pitch, roll)).save(tmp_path / f"{number}.jpg", xmp=xmp)
    check_pictures(read(tmp_path / "0.jpg"), [0])
    check_pictures(read(tmp_path, fps=forms.RATE))


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_a_mirroring_display_matrix(tmp_path, degrees):
    # FFmpeg's flip comes after its turn.
    stored = [np.rot90(panorama(n)[:, ::-1], -degrees // 90) for n in range(FRAMES)]
    check_pictures(read(write(tmp_path / "mirror.mp4", stored, rotation=degrees, mirrored=True)))


def test_youtubes_stereo_cubemap_has_each_eye_on_its_side(tmp_path):
    eyes = [np.rot90(forms.cubemap(n, equiangular=True)) for n in range(FRAMES)]
    path = write(tmp_path / "stereo.mp4", [np.hstack([eye, eye // 2]) for eye in eyes])
    with pytest.raises(UserError, match="--stereo left-right"):
        read(path, projection="eac")
    for stereo in ("left-right", "detect"):
        check_pictures(read(path, projection="eac", stereo=stereo))


def test_half_a_sphere_that_is_tagged_as_a_whole_one_stops(tmp_path):
    def tagged(name, eye):
        pairs = [np.hstack([eye(n)] * 2) for n in range(4)]
        return forms.tag_stereo(forms.tag_projection(write(tmp_path / name, pairs), WHOLE), 2)

    with pytest.raises(UserError, match="plainly do not meet.*--projection vr180"):
        probe(tagged("half.mp4", lambda n: panorama(n)[:, 96:288]))
    assert (
        probe(tagged("whole.mp4", lambda n: panorama(n, 192, 192))).geometry.stereo == "left-right"
    )


@pytest.mark.parametrize(
    "picture",
    [
        panorama(0)[58:134],
        np.hstack(np.vsplit(forms.cubemap(0, False), 2)),
        np.vstack(np.hsplit(np.hstack(np.vsplit(forms.cubemap(0, False), 2)), 6)),
        np.zeros((300, 400, 3), np.uint8),
    ],
)
def test_an_untagged_picture_of_another_shape_stops(tmp_path, picture):
    Image.fromarray(picture).save(tmp_path / "strip.png")
    with pytest.raises(UserError, match="shape is not a whole sphere's"):
        probe(tmp_path / "strip.png")
    assert probe(tmp_path / "strip.png", ReadOptions("equirectangular", "mono"))


def test_few_real_flat_files_pass_and_few_real_panoramas_stop(real_data):
    def passing(*folders):
        paths = [
            path
            for folder in folders
            for path in sorted((real_data / folder).rglob("*"))
            if path.suffix in (".jpg", *VIDEO_SUFFIXES)
        ]
        passed = 0
        for path in paths:
            try:
                passed += bool(probe(path, ReadOptions(audio_format="none")))
            except UserError as error:
                assert "does not look like one full panorama" in str(error)
        return passed, len(paths)

    assert passing("planar-video", "more-video") == (0, 63)
    passed, count = passing("osie", "photos")
    assert passed < count / 400
    passed, count = passing("vr-stills", "vr-maps", "panoramas", "cc0", "clips", "rhino")
    assert passed >= count - 1 > 100


def test_an_overlay_of_a_posed_video_is_level(tmp_path):
    path = write(tmp_path / "posed.mp4", [as_stored(n, 90, 0, 180) for n in range(FRAMES)])
    source = probe(forms.tag_projection(path, WHOLE, 90, 0, 180))
    write_overlay(tmp_path / "out.mp4", source, [(0.0, np.zeros((8, 16, 4), np.uint8))])
    check_pictures(read(tmp_path / "out.mp4"))
