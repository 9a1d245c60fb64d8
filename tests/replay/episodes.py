"""Small episodes for the replay tests, and a replay that is nothing but lists."""

import numpy as np
import torch

from armkit.helpers.camera import Camera
from armkit.helpers.observation import ObservationSpec, camera_elements
from armkit.replay.buffers import create_replay
from armkit.replay.config import ReplayConfig
from armkit.replay.layout import Episode

CAMERAS = ("front", "wrist")
HEIGHT, WIDTH = 5, 7
DISCOUNT = 0.9


def make_buffer(directory=None, *, seed=0, device="cpu", **settings):
    config = ReplayConfig(**{"batch_size": 16, "capacity": 64} | settings)
    spec = ObservationSpec(cameras=CAMERAS, resolution=(WIDTH, HEIGHT), timesteps=config.timesteps)
    return create_replay(config, spec, seed=seed, device=device, directory=directory, discount=DISCOUNT)


def random_camera(rng, height=HEIGHT, width=WIDTH):
    extrinsics = np.eye(4)
    extrinsics[:3, :3] = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    extrinsics[:3, 3] = rng.uniform(-2, 2, 3)
    focal = -0.866 * width  # 60 degrees, negative as in RLBench
    return Camera(np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]]), extrinsics)


def make_episode(number, length=3, *, demo=False, timeout=False):
    """The same for the same number, which is also each action's first value; the second is the step."""
    rng = np.random.default_rng(number)
    observations = []
    for _ in range(length + 1):
        observation = {"low_dim_state": rng.random(4, np.float32)}
        for name in CAMERAS:
            rgb = rng.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
            depth = rng.uniform(0.1, 4, (HEIGHT, WIDTH)) * (rng.random((HEIGHT, WIDTH)) > 0.1)
            observation |= camera_elements(name, rgb, depth, random_camera(rng))
            observation[f"{name}_pixel_coord"] = rng.integers(0, HEIGHT, 2)
        observations.append(observation)
    actions = rng.random((length, 8), np.float32)
    actions[:, 0], actions[:, 1] = number, np.arange(length)
    return Episode(observations, actions, rng.choice([0.0, 0.0, -1.0, 100.0], length), timeout, demo)


def assert_same_batch(first, second):
    assert first.keys() == second.keys()
    for key in first:
        torch.testing.assert_close(first[key], second[key], rtol=0, atol=0, equal_nan=True, msg=key)


class ListReplay:
    def __init__(self, config):
        self.config = config
        self.episodes = []
        self.next_row = {False: 0, True: 0}

    def add(self, episode):
        self.episodes.append((self.next_row[episode.demo], episode))
        self.next_row[episode.demo] += len(episode.observations)
        while sum(len(e.observations) for _, e in self.episodes if not e.demo) > self.config.capacity:
            del self.episodes[next(i for i, (_, e) in enumerate(self.episodes) if not e.demo)]

    def transitions(self):
        """Index -> (episode, step)."""
        return {
            -1 - row - step if episode.demo else row + step: (episode, step)
            for row, episode in self.episodes
            for step in range(len(episode.actions))
        }

    def expected(self, episode, step):
        length = len(episode.actions)
        after = min(step + self.config.n_step, length)
        rewarded = [i for i in range(step, length) if episode.rewards[i] > 0]
        transition = {
            "action": episode.actions[step],
            "reward": sum(DISCOUNT**i * reward for i, reward in enumerate(episode.rewards[step:after])),
            "steps": after - step,
            "terminal": after == length,
            "timeout": after == length and episode.timeout,
            "demo": episode.demo,
            "steps_to_success": rewarded[0] - step + 1 if rewarded else 0,
        }
        keys = [
            "low_dim_state",
            *(f"{c}_{part}" for c in CAMERAS for part in ("rgb", "point_cloud", "pixel_coord")),
        ]
        for suffix, latest in (("", step), ("_tp1", after)):
            history = [episode.observations[max(latest - age, 0)] for age in range(self.config.timesteps)]
            transition |= {key + suffix: np.stack([seen[key] for seen in history[::-1]]) for key in keys}
        return transition

    def check_batch(self, batch):
        transitions = self.transitions()
        wanted = [self.expected(*transitions[index]) for index in batch["indices"].tolist()]
        assert set(batch) - {"indices", "sampling_probabilities"} == set(wanted[0])
        for key in wanted[0]:
            expected = np.array([transition[key] for transition in wanted], float)
            assert batch[key].shape == expected.shape, key
            np.testing.assert_allclose(batch[key].cpu().numpy(), expected, rtol=0, atol=2e-4, err_msg=key)

    def check_holds_exactly(self, buffer):
        indices = list(self.transitions())
        assert len(buffer) == len(indices)
        assert buffer.add_count == sum(self.next_row.values())
        if indices:
            self.check_batch(buffer.sample_transition_batch(indices=indices))


def add_to_both(buffer, model, numbers, **options):
    for number in numbers:
        episode = make_episode(number, **options)
        buffer.add_episode(episode)
        model.add(episode)
