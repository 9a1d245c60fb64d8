"""Each pickle is just large enough that a reader which followed every reference would fail the test."""

import pickle
import tracemalloc

import numpy as np
import pytest

from armkit.helpers.demos.pickles import read_pickle
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.errors import ArmkitError
from armkit.runners.policy.import_weights import read_bounds
from tests.helpers.demos.synthetic import arm_states, write_episode

LISTS = [[np.zeros(64)] * 256] * 256
DOUBLING_TUPLE = pickle.EMPTY_TUPLE + (pickle.DUP + pickle.TUPLE2) * 20


def refused_in_little_memory(read, path, message):
    tracemalloc.start()
    try:
        with pytest.raises(ArmkitError, match=message):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("value", [LISTS, [[0.0] * 256] * 256, np.zeros(50_000)], ids=type)
def test_one_large_value_named_in_every_frame(tmp_path, value, protocol):
    states = [state | {"gripper_pose": value} for state in arm_states(30)]
    write_episode(tmp_path, states=states, size=(8, 8), protocol=protocol)
    refused_in_little_memory(load_demos, tmp_path, r"low_dim_obs\.pkl .*gripper_pose.* frame 0")


def test_nested_lists_as_keypoints_variation_or_action_bounds(tmp_path):
    write_episode(tmp_path / "a", misc={"keypoint_idxs": LISTS})
    refused_in_little_memory(load_demos, tmp_path / "a", r"low_dim_obs\.pkl .*keypoint_idxs")
    file = write_episode(tmp_path / "b", variation=LISTS) / "variation_number.pkl"
    refused_in_little_memory(load_demos, tmp_path / "b", r"variation_number\.pkl")
    refused_in_little_memory(read_bounds, file, r"variation_number\.pkl")


@pytest.mark.parametrize(
    "key", [DOUBLING_TUPLE, b")" + pickle.TUPLE1 * 5000, b"(" + b"N" * 5000 + b"t"], ids=len
)
@pytest.mark.parametrize(
    "holder",
    [b"}%bNs", b"}(%bNu", b"\x8f(%b\x90", b"(%b\x91", b"(%bNd"],
    ids=["SETITEM", "SETITEMS", "ADDITEMS", "FROZENSET", "DICT"],
)
def test_a_huge_tuple_is_never_hashed(tmp_path, holder, key):
    (tmp_path / "a.pkl").write_bytes(b"\x80\x04" + holder % key + b".")
    refused_in_little_memory(
        read_pickle, tmp_path / "a.pkl", r"a\.pkl (has a nested or long tuple|is damaged)"
    )


def test_a_short_frame_cannot_hide_opcodes_inside_bytes(tmp_path):
    # Cut off by the frame's end, BININT would take its four bytes from after the frame.
    hidden = b"}" + DOUBLING_TUPLE + b"Ns."
    frame = pickle.FRAME + (3).to_bytes(8, "little") + b"J\0\0"
    (tmp_path / "a.pkl").write_bytes(b"\x80\x04" + frame + b"\0\0C" + bytes([len(hidden)]) + hidden + b".")
    assert read_pickle(tmp_path / "a.pkl") == hidden


def test_many_objects_made_from_one_long_tuple(tmp_path):
    data = b"\x80\x04cnumpy\ndtype\nq\x00(" + b"N" * 2000 + b"tq\x01(" + b"h\x00h\x01R" * 2000 + b"l."
    (tmp_path / "a.pkl").write_bytes(data)
    refused_in_little_memory(read_pickle, tmp_path / "a.pkl", r"a\.pkl is damaged")


def test_shared_values_sets_and_other_plain_keys_do_no_harm(tmp_path):
    states = arm_states()
    misc = {7: "a", (1, "b"): None, None: 1, "tags": {"x", (1, 2)}, "frozen": frozenset([1]), "one": {"a": 1}}
    (demo,) = load_demos(write_episode(tmp_path, states=[*states, states[-1]], misc=misc))
    assert len(demo) == 9
