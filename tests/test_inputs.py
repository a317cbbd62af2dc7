from collections import namedtuple

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from avsal_jax.inputs import Needs
from avsal_jax.timeline import cut_windows, nearest_in_time

Mark = namedtuple("Mark", "time cut")


def marks(count, rate=1, cuts=()):
    return [Mark(number / rate, number in cuts) for number in range(count)]


def times_of(windows):
    return [([frame.time for frame in window.frames], window.times) for window in windows]


def test_a_maps_time_is_the_middle_of_its_frames_and_the_last_window_is_filled_up():
    assert times_of(cut_windows(marks(5), Needs(8, 3))) == [([0, 1, 2], [1]), ([3, 4, 4], [3.5])]


def test_strides():
    assert [w.times for w in cut_windows(marks(5), Needs(8, 3), stride=1)] == [[1], [2], [3]]
    assert [w.times for w in cut_windows(marks(9), Needs(8, 2), stride=4)] == [[0.5], [4.5], [8]]
    assert times_of(cut_windows(marks(4), Needs(8, 2, frame_stride=2))) == [([0, 2], [1])]


def test_context_starts_over_at_a_cut():
    needs = Needs(8, 2, context=2, map_per_frame=True, within_shots=True)
    assert times_of(cut_windows(marks(5, cuts=[3]), needs)) == [
        ([0, 0, 0, 1], [0, 1]),
        ([0, 1, 2, 2], [2]),
        ([3, 3, 3, 4], [3, 4]),
    ]


@given(st.sampled_from([12, 23.976, 25, 29.97, 60]))
def test_a_frame_rate_gives_that_many_maps_a_second_at_any_video_rate(rate):
    needs = Needs(8, 6, frame_rate=6, map_per_frame=True)
    times = [t for window in cut_windows(marks(int(10 * rate), rate), needs) for t in window.times]
    np.testing.assert_allclose(times, np.arange(60) / 6, atol=1 / rate)


@given(st.integers(1, 40), st.integers(1, 8), st.integers(0, 5), st.sets(st.integers(1, 39)))
def test_abutting_windows_answer_for_every_frame_once(count, window, context, cuts):
    needs = Needs(8, window, context=context, map_per_frame=True, within_shots=True)
    windows = list(cut_windows(marks(count, cuts=cuts), needs))
    assert [time for one in windows for time in one.times] == list(range(count))
    assert {len(one.frames) for one in windows} == {context + window}


def test_nearest_in_time():
    at = nearest_in_time([(1.0, "a"), (2.0, "b"), (4.0, "c")])
    assert [at(time) for time in (0, 1.5, 1.6, 3.1, 9)] == list("aabcc")
