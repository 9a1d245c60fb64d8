"""YARR's calls, elements of any kind, several writers, and bad input."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ObservationSpec
from armkit.replay.buffers import PrioritizedReplayBuffer, UniformReplayBuffer
from armkit.replay.config import ReplayConfig
from armkit.replay.layout import Episode, ReplayElement, ReplayLayout
from tests.replay.episodes import ListReplay, make_buffer, make_episode


def add_stepwise(buffer, episode, **options):
    """Yields between calls."""
    last = len(episode.actions) - 1
    for step, (action, reward) in enumerate(zip(episode.actions, episode.rewards, strict=True)):
        ends = step == last
        observation = episode.observations[step]
        buffer.add(
            action, reward, ends, ends and episode.timeout, demo=episode.demo, **options, **observation
        )
        yield
    buffer.add_final(**options, **episode.observations[-1])


def test_yarr_calls():
    buffer = make_buffer(capacity=8, timesteps=2, batch_size=5)
    model = ListReplay(buffer.config)
    assert (buffer.batch_size, buffer.timesteps, buffer.replay_capacity) == (5, 2, 8)
    assert buffer.is_empty()
    for number, full in enumerate([False, True, True]):
        model.add(episode := make_episode(number, timeout=number == 1))
        list(add_stepwise(buffer, episode))
        assert (buffer.add_count, buffer.is_full()) == (4 * (number + 1), full)
    model.check_holds_exactly(buffer)
    indices = buffer.sample_transition_batch(pack_in_dict=True)["indices"].numpy().astype(np.int32)
    buffer.set_priority(indices, indices / 2)
    assert buffer.get_priority(indices).tolist() == (indices / 2).tolist()
    buffer.shutdown()
    buffer.shutdown()
    with pytest.raises(ArmkitError, match="shut down"):
        buffer.sample_transition_batch()


def test_add_takes_a_priority_and_insists_on_the_order_of_calls():
    buffer = PrioritizedReplayBuffer(ReplayConfig(), ReplayLayout(action_shape=()))
    buffer.add(0, 0, False, False, priority=0.5)
    with pytest.raises(ArmkitError, match="must follow"):
        buffer.add_final()
    buffer.add(1, 0, True, False)
    with pytest.raises(ArmkitError, match="Call add_final"):
        buffer.add(2, 0, False, False)
    buffer.add_final()
    assert buffer.get_priority([0, 1, 2]).tolist() == [0.5, 1, 0]


def test_interleaved_writers_keep_their_episodes_apart():
    buffer = make_buffer(timesteps=3, n_step=2)
    model = ListReplay(buffer.config)
    episodes = [make_episode(length, length, demo=length == 3) for length in (2, 3, 4)]
    writers = [add_stepwise(buffer, episode, writer=i) for i, episode in enumerate(episodes)]
    for _ in range(5):
        for writer in writers:
            next(writer, None)
    for episode in episodes:
        model.add(episode)
    model.check_holds_exactly(buffer)


def test_threads_add_while_another_samples(tmp_path, small_segments):
    episodes = [make_episode(number) for number in range(61)]
    with make_buffer(tmp_path, use_disk=True, timesteps=2) as buffer, ThreadPoolExecutor(3) as pool:
        buffer.add_episode(episodes[0])
        jobs = [pool.submit(list, add_stepwise(buffer, e, writer=i)) for i, e in enumerate(episodes[1:])]
        batches = [buffer.sample_transition_batch(4) for _ in range(60)]
        for job in jobs:
            job.result()
        assert buffer.add_count == 61 * 4
    model = ListReplay(buffer.config)
    for batch in batches:
        for (number, step, *_), rgb in zip(
            batch["action"].int().tolist(), batch["wrist_rgb_tp1"], strict=True
        ):
            np.testing.assert_array_equal(rgb, model.expected(episodes[number], step)["wrist_rgb_tp1"])


@pytest.mark.parametrize("use_disk", [False, True])
def test_elements_of_any_shape_and_type_come_back_exactly(tmp_path, use_disk):
    observed = (
        ReplayElement("mask", (23, 23), bool),  # An odd size puts the next element off its alignment.
        ReplayElement("front_point_cloud", (3, 9, 9), np.float32),
        ReplayElement("half", (300,), np.float16),
        ReplayElement("count", (), np.int64),
        ReplayElement("goal", (), "U20"),
    )
    extras = (ReplayElement("grid", (2, 200), np.int32), ReplayElement("task", (1,), "U5"))
    layout = ReplayLayout(observations=observed, extras=extras, action_shape=(), action_type=np.int16)
    rng = np.random.default_rng(0)
    seen = {e.name: rng.integers(0, 9, (4, *e.shape)).astype(e.type) for e in observed}
    done = {e.name: rng.integers(0, 9, (3, *e.shape)).astype(e.type) for e in extras}
    observations = [{name: values[i] for name, values in seen.items()} for i in range(4)]
    config = ReplayConfig(use_disk=use_disk, path=str(tmp_path), capacity=20)
    with UniformReplayBuffer(config, layout) as buffer:
        buffer.add_episode(Episode(observations, [5, 6, 7], [0, 0, 1], timeout=False, extras=done))
    with UniformReplayBuffer(config, layout) as buffer:
        batch = buffer.sample_transition_batch(indices=[0, 1, 2])
    expected = done | {"action": np.array([5, 6, 7], np.int16)}
    for name, values in seen.items():
        expected |= {name: values[:3, None], f"{name}_tp1": values[1:, None]}
    for name, values in expected.items():
        np.testing.assert_array_equal(np.asarray(batch[name]), values, strict=True)


def add_one(dtype, value):
    layout = ReplayLayout(extras=(ReplayElement("goal", (), dtype),), action_shape=())
    UniformReplayBuffer(ReplayConfig(capacity=2), layout).add(0, 0, True, False, goal=value)


def spoil(**changes):
    episode = make_episode(1)
    last = {key: value for key, value in (episode.observations[-1] | changes).items() if value is not None}
    return replace(episode, observations=[*episode.observations[:-1], last])


@pytest.mark.parametrize(
    ("episode", "message"),
    [
        (spoil(wrist_depth=None), "needs 'wrist_depth'"),
        (spoil(front_rgb=np.zeros((5, 7, 3), np.uint8)), r"'front_rgb' has shape \(5, 7, 3\)"),
        (spoil(front_rgb=np.full((3, 5, 7), 0.5)), "uint8 cannot keep"),
        (spoil(low_dim_state=list("abcd")), "cannot be stored"),
        (spoil(front_camera_intrinsics=np.zeros((3, 3))), "Camera 'front'"),
        (spoil(wrist_camera_extrinsics=np.full((4, 4), np.nan)), "Camera 'wrist'"),
        (replace(make_episode(1), rewards=[0, 1]), "need 3 of 'reward'"),
        (replace(make_episode(1), rewards=[0, 1, np.nan]), "finite"),
        (replace(make_episode(1), actions=np.zeros((3, 7))), "'action' has shape"),
        (replace(make_episode(1), actions=[[0] * 8, [0] * 7, [0] * 8]), "'action' has shape"),
        (make_episode(1, 0), "at least one action"),
        (make_episode(1, 8), "replay.capacity=8"),
    ],
)
def test_a_bad_episode_is_named_and_changes_nothing(tmp_path, episode, message):
    with make_buffer(tmp_path, capacity=8) as buffer:
        model = ListReplay(buffer.config)
        model.add(make_episode(0))
        buffer.add_episode(make_episode(0))
        with pytest.raises(ArmkitError, match=message):
            buffer.add_episode(episode)
        model.check_holds_exactly(buffer)
    with make_buffer(tmp_path, capacity=8) as buffer:
        model.check_holds_exactly(buffer)


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ReplayElement("goal", (), object), "U80"),
        (lambda: ReplayElement("goal", (), str), "U80"),
        (lambda: add_one("U2", "too long"), "cannot keep"),
        (lambda: add_one(np.float16, 1e5), "cannot be stored as float16"),
        (lambda: add_one(np.float32, None), "float32 cannot keep"),
        (lambda: add_one(np.float32, 1j), "float32 cannot keep"),
        (lambda: ReplayElement("goal", (), np.longdouble), "torch has no"),
        (lambda: ReplayElement("goal", (), np.dtype(np.uint16).newbyteorder()), "torch has no"),
        (lambda: ReplayElement("goal", 3, float), r"shape.*\(3,\)"),
        (lambda: ReplayConfig(capacity=1e5), "replay.capacity must be a whole number"),
        (lambda: make_buffer(seed=-1), "seed"),
        (lambda: make_buffer(device="gpu"), "'gpu'"),
        (lambda: make_buffer(device="cuda:99"), "'cuda:99'"),
        (lambda: UniformReplayBuffer(ReplayConfig(), ReplayLayout(), discount=99), "discount"),
        (lambda: ReplayLayout(extras=(ReplayElement("reward", (), float),)), "'reward' is already in use"),
        (lambda: ReplayLayout(cameras=("front", "front")), "'front_rgb' is already in use"),
        (lambda: ReplayConfig(batch_size=0), "replay.batch_size"),
        (lambda: ReplayConfig(demo_fraction=float("nan")), "replay.demo_fraction"),
        (lambda: ReplayConfig(use_disk=True, use_gpu=True), "Choose one"),
        (lambda: UniformReplayBuffer(ReplayConfig(timesteps=2), ObservationSpec()), "replay.timesteps"),
    ],
)
def test_bad_declarations_are_refused(build, message):
    with pytest.raises(ArmkitError, match=message):
        build()
