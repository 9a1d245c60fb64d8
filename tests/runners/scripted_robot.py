"""A robot whose episodes succeed at their second step, unless something is planned to happen first."""

import hashlib
import json
import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

import armkit
from armkit.helpers.errors import ObservationError
from tests.envs.bench import Bench


class Robot(Bench):
    """`plan` has, by (episode, step), what is then called. Episodes count from 1, and step 0 is the reset."""

    def __init__(self, plan=None, success=True):
        super().__init__()
        self.plan, self.success, self.events = plan or {}, success, []

    @property
    def used(self):
        """Episodes in which the policy has acted."""
        return self.events.count(1)

    def reset(self, *, seed):
        self.steps = 0
        observation = super().reset(seed=seed)
        self.happen()
        return observation

    def step(self, action):
        self.steps += 1
        observation = super().step(action).observation
        self.happen()
        ends = self.steps == 2
        return armkit.StepResult(
            observation=observation, reward=0, terminated=ends, success=ends and self.success
        )

    def happen(self):
        self.events.append(self.steps)
        try:
            self.plan.get((len(self.scenes), self.steps), lambda: None)()
        except KeyboardInterrupt:
            self.events.append("halt")
            self.after_halting()

    def after_halting(self):
        raise


def protective_stop():
    raise ConnectionError("protective stop")


def refusal():
    raise ObservationError("The camera shows nothing.")


def sending(name):
    return lambda: signal.raise_signal(getattr(signal, name))


def make_env(config):
    """For a process of its own: $SIGNAL goes to its whole group, as a terminal's does, in episode 2."""
    return Robot({(2, 2): lambda: os.killpg(0, getattr(signal, os.environ["SIGNAL"]))})


DRIVER = """
from tests.runners import scripted_robot
def make_env(config):
    return scripted_robot.Robot(dict.fromkeys(scripted_robot.STOPS, scripted_robot.protective_stop), {})
"""
STOPS = []
"""The (episode, step) at which a robot of `driver` stops."""


def driver(file, success=True):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(DRIVER.format(success))
    return str(file)


@contextmanager
def stopping_at(episode):
    STOPS.append((episode, 0))
    try:
        with pytest.raises(ConnectionError):
            yield
    finally:
        STOPS.clear()


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def digests(folder):
    """Of each result, table, episode log, film strip and video under a folder."""
    names = ("result.json*", "episodes.csv", "steps.csv", "unfinished.csv", "*.png", "*.mp4")
    paths = (path for name in names for path in Path(folder).rglob(name))
    return {hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
