import pytest
import safetensors.torch
import torch

from armkit.helpers.errors import ArmkitError
from tests.replay.episodes import assert_same_batch, make_buffer, make_episode

pytestmark = pytest.mark.usefixtures("small_segments")


def train(buffer, numbers):
    batches = []
    for number in numbers:
        buffer.add_episode(make_episode(number, 1 + number % 4, demo=number % 11 == 0))
        batches.append(batch := buffer.sample_transition_batch())
        buffer.set_priority(batch["indices"], batch["action"][:, 2] * (100 - number))
    return batches


def segments(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.segment")}


@pytest.mark.parametrize("prioritisation", [False, True])
@pytest.mark.parametrize("use_disk", [False, True])
def test_a_run_that_is_resumed_after_wrap_around_is_bit_identical(tmp_path, prioritisation, use_disk):
    chosen = {"capacity": 30, "n_step": 2, "timesteps": 2, "demo_fraction": 0.25}
    chosen |= {"prioritisation": prioritisation, "use_disk": use_disk}
    with make_buffer(tmp_path / "straight", **chosen) as buffer:
        expected, final = train(buffer, range(45))[25:], buffer.pin()
    with make_buffer(tmp_path / "resumed", **chosen) as buffer:
        train(buffer, range(25))
        saved = safetensors.torch.save(buffer.pin())
        train(buffer, range(60, 90))
    (tmp_path / "resumed").rename(tmp_path / "moved")
    with make_buffer(tmp_path / "moved", seed=9, **chosen) as buffer:
        buffer.restore(safetensors.torch.load(saved))
        for batch, wanted in zip(train(buffer, range(25, 45)), expected, strict=True):
            assert_same_batch(batch, wanted)
        assert_same_batch(buffer.pin(), final)


def test_pinning_copies_no_frame_and_releasing_frees_the_evicted(tmp_path):
    with make_buffer(tmp_path, capacity=30) as buffer:
        train(buffer, range(8))
        before = segments(tmp_path)
        old = buffer.pin()
        assert segments(tmp_path) == before
        assert sum(tensor.nbytes for tensor in old.values()) < 100 + 4 * len(buffer)

        train(buffer, range(8, 40))
        assert all(segments(tmp_path)[name].startswith(data) for name, data in before.items())
        new = buffer.pin()
        buffer.release_pins([new])
        assert set(segments(tmp_path)) & set(before) == {"demo-000000.segment"}
        with pytest.raises(ArmkitError, match="released"):
            buffer.restore(old)
        buffer.restore(new)


def test_returning_to_one_snapshot_leaves_a_later_one_whole(tmp_path):
    with make_buffer(tmp_path, capacity=30) as buffer:
        train(buffer, range(4))
        early = buffer.pin()
        train(buffer, range(4, 9))
        late, expected = buffer.pin(), buffer.sample_transition_batch()
        buffer.restore(early)
        train(buffer, range(50, 70))
        buffer.restore(late)
        assert_same_batch(buffer.sample_transition_batch(), expected)


def test_an_empty_buffer_can_be_pinned(tmp_path):
    with make_buffer(tmp_path) as buffer:
        state = safetensors.torch.load(safetensors.torch.save(buffer.pin()))
        train(buffer, range(3))
        buffer.restore(state)
        assert buffer.is_empty()


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({}, "does not hold"),
        ({"capacity": 9}, "capacity=64"),
        ({"prioritisation": False}, "prioritisation=true"),
    ],
)
def test_another_buffers_snapshot_is_refused(tmp_path, chosen, message):
    other = make_buffer()
    train(other, [1])
    with make_buffer(tmp_path, **chosen) as buffer:
        train(buffer, [2])
        buffer.pin()
        with pytest.raises(ArmkitError, match=message):
            buffer.restore(other.pin())
        with pytest.raises(ArmkitError, match="not a replay snapshot"):
            buffer.restore({"weight": torch.zeros(1)})
        assert len(buffer) == 3
