import random

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from armkit.helpers.errors import ArmkitError
from armkit.replay.buffers import create_replay
from armkit.replay.config import ReplayConfig
from armkit.replay.layout import Episode, ReplayLayout
from armkit.replay.samplers import BLOCK, PrioritizedSampler
from tests.replay.episodes import ListReplay, add_to_both, assert_same_batch, make_buffer, make_episode


def bare_buffer(*, demos, practice, **settings):
    """Episodes of four actions with nothing to see, and the indices of the transitions that it holds."""
    buffer = create_replay(ReplayConfig(capacity=403, **settings), ReplayLayout())
    model = ListReplay(buffer.config)
    for demo in [True] * demos + [False] * practice:
        episode = Episode([{}] * 5, np.zeros((4, 8)), np.zeros(4), timeout=False, demo=demo)
        buffer.add_episode(episode)
        model.add(episode)
    return buffer, np.array(sorted(model.transitions()))


def frequencies(buffer, indices, batches=400):
    drawn = torch.cat([buffer.sample_transition_batch()["indices"] for _ in range(batches)]).numpy()
    assert np.isin(drawn, indices).all()
    return np.bincount(np.searchsorted(indices, drawn), minlength=len(indices))


def follows(counts, weights):
    return chisquare(counts, weights / weights.sum() * counts.sum()).pvalue > 0.001


def test_frequencies_follow_priorities_after_wrap_around():
    buffer, indices = bare_buffer(demos=40, practice=130)
    priorities = np.random.default_rng(0).uniform(0.2, 5, len(indices))
    buffer.set_priority(indices, priorities)
    counts = frequencies(buffer, indices)
    assert follows(counts, priorities)
    assert not follows(counts, priorities**0.8)


def test_uniform_frequencies_are_equal_whatever_the_priorities():
    buffer, indices = bare_buffer(demos=40, practice=130, prioritisation=False)
    buffer.set_priority(indices, np.arange(len(indices)))
    assert follows(frequencies(buffer, indices), np.ones(len(indices)))


def test_priorities_hold_within_each_side_of_a_demo_share():
    buffer, indices = bare_buffer(demos=5, practice=130, demo_fraction=0.25)
    priorities = np.random.default_rng(0).uniform(0.2, 5, len(indices))
    buffer.set_priority(indices, priorities)
    counts, demo = frequencies(buffer, indices), indices < 0
    assert follows(counts[demo], priorities[demo])
    assert follows(counts[~demo], priorities[~demo])


def test_prioritized_draws_are_stratified():
    buffer, indices = bare_buffer(demos=8, practice=24)
    assert sorted(buffer.sample_transition_batch(128)["indices"].tolist()) == indices.tolist()


@pytest.mark.parametrize("quantile", [0.0, np.nextafter(1, 0), 1.0])
def test_rounding_never_draws_an_empty_slot(quantile, monkeypatch):
    sampler = PrioritizedSampler(0)
    sampler.grow(4 * BLOCK)
    slots = np.array([BLOCK + 3, BLOCK + 9, 2 * BLOCK + 5])
    sampler.prioritise(slots, np.array([1e30, 0.1, 0], np.float32))
    monkeypatch.setattr(sampler, "_quantiles", lambda count: np.full(count, quantile))
    assert sampler.draw(1, 0, 4 * BLOCK)[0] in slots


@pytest.mark.parametrize("prioritisation", [False, True])
@pytest.mark.parametrize(
    ("demos", "practice", "fraction", "expected"),
    [(1, 50, 0.25, 8), (50, 1, 0.25, 8), (3, 0, 0.25, 32), (0, 3, 0.25, 0), (3, 3, 0, 0), (3, 3, 1, 32)],
)
def test_every_batch_has_the_demo_share(prioritisation, demos, practice, fraction, expected):
    buffer, _ = bare_buffer(
        demos=demos, practice=practice, demo_fraction=fraction, prioritisation=prioritisation
    )
    for _ in range(10):
        demo = buffer.sample_transition_batch(32)["demo"]
        assert (len(demo), demo.sum()) == (32, expected)


def test_demos_outlast_any_practice_and_may_outnumber_the_capacity():
    buffer = make_buffer(capacity=10, timesteps=2)
    model = ListReplay(buffer.config)
    for start in range(0, 160, 20):
        add_to_both(buffer, model, range(start, start + 10))
        add_to_both(buffer, model, range(start + 10, start + 20), demo=True)
    assert len(buffer) == 80 * 3 + 6
    model.check_holds_exactly(buffer)


def test_a_late_priority_does_not_reach_the_transition_now_in_its_slot():
    buffer = make_buffer(capacity=4)
    buffer.add_episode(make_episode(0))
    old = buffer.sample_transition_batch()["indices"]
    buffer.add_episode(make_episode(1))
    buffer.set_priority(old, torch.full((16,), 50.0, requires_grad=True))
    buffer.add_episode(make_episode(2, demo=True))
    assert buffer.sample_transition_batch()["sampling_probabilities"].tolist() == [1.0] * 16
    assert not buffer.get_priority(old).any()
    with pytest.raises(ArmkitError, match="No stored transition"):
        buffer.sample_transition_batch(indices=old)


def test_a_batch_can_be_drawn_when_every_priority_is_zero():
    buffer, indices = bare_buffer(demos=0, practice=2)
    buffer.set_priority(indices, np.zeros(8))
    assert frequencies(buffer, indices, batches=1).tolist() == [16] * 8


@pytest.mark.parametrize(
    ("indices", "priorities"),
    [([0, 1], [2, np.nan]), ([0, 1], [2, np.inf]), ([0, 1], [2, -1]), ([0, 1], [2]), ([0.0, 1.0], [2, 2])],
)
def test_bad_priorities_change_nothing(indices, priorities):
    buffer, _ = bare_buffer(demos=0, practice=1)
    with pytest.raises(ArmkitError):
        buffer.set_priority(indices, priorities)
    assert buffer.get_priority([0, 1]).tolist() == [1, 1]


@pytest.mark.parametrize("prioritisation", [False, True])
def test_the_generator_is_private_and_seeded(prioritisation):
    def draws(seed, global_seed):
        buffer = make_buffer(seed=seed, prioritisation=prioritisation)
        for number in range(12):
            buffer.add_episode(make_episode(number))
        for reseed in (random.seed, np.random.seed, torch.manual_seed):
            reseed(global_seed)
        indices = buffer.sample_transition_batch()["indices"].tolist()
        return indices, (random.random(), np.random.random(), torch.rand(()).item())

    assert draws(1, 5)[0] == draws(1, 6)[0] != draws(2, 5)[0]
    assert draws(1, 5)[1] == (
        random.Random(5).random(),
        np.random.RandomState(5).random(),
        torch.rand((), generator=torch.Generator().manual_seed(5)).item(),
    )


def test_a_kept_part_of_a_batch_never_changes():
    buffer = make_buffer()
    for number in range(12):
        buffer.add_episode(make_episode(number))
    kept = [{key: value[3:] for key, value in buffer.sample_transition_batch().items()} for _ in range(3)]
    copies = [{key: value.clone() for key, value in batch.items()} for batch in kept]
    for _ in range(20):
        buffer.sample_transition_batch()
    for batch, copy in zip(kept, copies, strict=True):
        assert_same_batch(batch, copy)


def test_changing_a_batch_or_an_added_episode_leaves_the_buffer_alone():
    buffer, episode = make_buffer(), make_episode(0)
    buffer.add_episode(episode)
    for array in (episode.actions, *episode.observations[0].values()):
        array[...] = 0
    for tensor in buffer.sample_transition_batch().values():
        tensor.zero_()
    model = ListReplay(buffer.config)
    model.add(make_episode(0))
    model.check_holds_exactly(buffer)


def test_an_empty_buffer_says_so():
    with pytest.raises(ArmkitError, match="empty"):
        make_buffer().sample_transition_batch()


@pytest.mark.parametrize("prioritisation", [False, True])
def test_failures_can_be_kept_without_being_drawn(prioritisation):
    settings = {"sample_failures": False, "demo_fraction": 0.25, "prioritisation": prioritisation}
    buffer, indices = bare_buffer(demos=2, practice=3, **settings)
    demos = indices[indices < 0]
    buffer.set_priority(indices, np.ones(len(indices)))
    assert len(buffer) == 20 and frequencies(buffer, demos, batches=3).all()

    buffer.add_episode(Episode([{}] * 3, np.zeros((2, 8)), np.array([0, 100.0]), timeout=False))
    buffer.restore(buffer.pin())
    assert frequencies(buffer, np.array([*demos, 15, 16]), batches=3)[-2:].sum() == 3 * 96

    with pytest.raises(ArmkitError, match="only failures"):
        bare_buffer(demos=0, practice=1, **settings)[0].sample_transition_batch()
