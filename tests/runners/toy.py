"""A task that costs nothing to simulate, faults to put in it, and tiny runs. Workers import this too."""

import csv
import itertools
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from armkit.envs.protocol import StepResult
from armkit.helpers.camera import Camera
from armkit.helpers.observation import SUCCESS_REWARD, camera_elements

CAMERA = Camera(
    intrinsics=np.array([[40.0, 0, 16], [0, 40.0, 16], [0, 0, 1]]),
    extrinsics=np.array([[1.0, 0, 0, 0.25], [0, -1, 0, 0], [0, 0, -1, 1.55], [0, 0, 0, 1]]),
)
TINY = {
    "rlbench.task": "reach_target",
    "rlbench.demos": 2,
    "rlbench.episode_length": 3,
    "rlbench.camera_resolution": "[32,32]",
    "method.lr_decay_updates": 12,
    "replay.batch_size": 4,
    "framework.training_iterations": 12,
    "framework.demo_iterations": 2,
    "framework.transitions_before_train": 0,
    "framework.replay_ratio": 2,
    "framework.log_freq": 2,
    "framework.save_freq": 3,
    "framework.keep_checkpoints": 2,
    "framework.eval_freq": 4,
    "framework.eval_episodes": 3,
    "framework.test_episodes": 4,
    "framework.videos": 0,
    "framework.tensorboard_logging": False,
    "framework.gpu": None,
    "framework.threads": 1,
}


class ToyEnv:
    """Outcomes hang on the action's last digits, so that any change in a policy or its noise shows."""

    def __init__(self, config=None):
        self.sink = None
        self.scenes, self.actions = [], []

    def reset(self, *, seed):
        self.scenes.append(seed)
        self.rng = np.random.default_rng(seed)
        return self.observe()

    def observe(self):
        rgb = self.rng.integers(0, 256, (8, 8, 3), dtype=np.uint8).repeat(4, 0).repeat(4, 1)
        depth = self.rng.uniform(0.795, 0.8, (32, 32))
        depth[14:18, 14:18] = 0.35  # The hand.
        if self.sink:
            self.sink(rgb)
        return {
            **camera_elements("front", rgb, depth, CAMERA),
            "gripper_open": np.array(1.0),
            "gripper_pose": np.array([0.25, 0, 1.2, 0, 1, 0, 0]),
            "gripper_joint_positions": np.array([0.04, 0.04]),
        }

    def step(self, action):
        self.actions.append(action)
        luck = (int(abs(action[:7]).sum() * 1e6) + self.rng.integers(8)) % 8
        success, invalid = luck < 2, luck == 2
        return StepResult(
            observation=self.observe(),
            reward=SUCCESS_REWARD * success,
            terminated=success or invalid,
            invalid=invalid,
        )

    def record(self, sink):
        self.sink = sink

    def close(self):
        pass


@dataclass
class Faulty:
    """Makes toy environments that misbehave at their `at`-th reset, in the first `lives` that are made."""

    fault: str
    folder: Path
    at: int = 2
    lives: int = 1

    def __call__(self, config):
        env, faulty = ToyEnv(), len(self.pids()) < self.lives
        (self.folder / f"{os.getpid()}.pid").touch()
        reset = env.reset

        def faulty_reset(*, seed):
            if faulty and len(env.scenes) + 1 == self.at:
                self.strike()
            return reset(seed=seed)

        env.reset = faulty_reset
        return env

    def strike(self):
        (self.folder / "struck").touch()
        if self.fault == "raise":
            raise RuntimeError("the gripper fell off")
        if self.fault == "hang":
            time.sleep(600)
        os.kill(os.getpid(), getattr(signal, self.fault))

    def pids(self):
        return [int(path.stem) for path in self.folder.glob("*.pid")]


def fails_at(*steps, error=RuntimeError):
    """Makes toy environments that raise at these steps, counted over all of them, and are then broken."""
    count = itertools.count(1)

    class Failing(ToyEnv):
        broken = False

        def step(self, action):
            self.broken |= next(count) in steps
            if self.broken:
                raise error("The call failed on the V-REP side.")
            return super().step(action)

        def close(self):
            if self.broken:
                raise RuntimeError("It is not running.")

    return Failing


def overrides(demos, logdir, changes=None):
    settings = {**TINY, "rlbench.demo_path": demos, "framework.logdir": logdir}
    settings |= {key if "." in key else f"framework.{key}": value for key, value in (changes or {}).items()}
    return [f"{key}={'null' if value is None else value}" for key, value in settings.items()]


def train(config, *, more_follows=False, **options):
    """Train with none of the planner's checks, which would start the real simulator."""
    from armkit.conf.plan import find_loop
    from armkit.runners.train import run

    return run.train(
        run.Job(config, loop=find_loop(config.framework.runner), **options), more_follows=more_follows
    )


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def outcome(run):
    """Everything that a run computed, byte for byte, without its timings."""
    files = {
        f"{link}/{path.name}": path.read_bytes()
        for link in ("best", "last")
        for path in (run / "checkpoints" / link).glob("*.safetensors")
    }
    assert len(files) == 6
    tables = {
        name: [{key: cell for key, cell in row.items() if key != "seconds"} for row in read_rows(run / name)]
        for name in ("train.csv", "eval.csv", "episodes.csv")
    }
    return files | tables


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    # An orphan that has died stays listed until something reaps it.
    status = Path(f"/proc/{pid}/status")
    return not (status.exists() and "zombie" in status.read_text())
