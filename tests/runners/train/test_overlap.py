"""`framework.workers=auto`: practice runs ahead of the updates, in a helper process if that saves time."""

import os
import signal

import pytest

import armkit
from armkit.conf.compose import compose_config
from armkit.runners.policy.checkpoints import Checkpoints
from armkit.runners.rollouts import worker_pool
from armkit.runners.train import practice
from armkit.runners.train.trainer import Trainer
from tests.runners.toy import outcome


@pytest.fixture(scope="module")
def run(tiny, recorded_demos, tmp_path_factory):
    changes = {
        "workers": "auto",
        "training_iterations": 16,
        "eval_freq": 8,
        "eval_episodes": 2,
        "random_steps": 7,
    }
    settings = dict(each.split("=") for each in tiny) | {f"framework.{k}": v for k, v in changes.items()}

    # So that the weights depend on each action of practice.
    settings |= {"method.critic": "sac", "method.noisy_share": 1}

    def train(logdir=None, **more):
        given = settings | {f"framework.{key}": value for key, value in more.items()}
        given |= {
            "rlbench.demo_path": recorded_demos,
            "framework.logdir": logdir or tmp_path_factory.mktemp("r"),
        }
        return armkit.train([f"{key}={value}" for key, value in given.items()])

    return train


@pytest.fixture(scope="module")
def in_one_process(run):
    return outcome(run())


@pytest.fixture
def helpers(monkeypatch):
    """Even a short run gets a helper. Lists those that are started."""
    started, spawn = [], worker_pool._Process
    monkeypatch.setattr(practice, "_MIN_UPDATES_FOR_HELPER", 0)
    monkeypatch.setattr(practice, "usable_cores", lambda: 2)
    monkeypatch.setattr(worker_pool, "_Process", lambda: started.append(spawn()) or started[-1])
    return started


def at_episode(monkeypatch, number, act):
    add = Trainer.add_rollout

    def add_and_act(self, rollout):
        add(self, rollout)
        if self.progress.episodes == number:
            act()

    monkeypatch.setattr(Trainer, "add_rollout", add_and_act)


def test_a_helper_changes_no_bit_even_if_it_is_killed(run, in_one_process, helpers, monkeypatch):
    at_episode(monkeypatch, 2, lambda: helpers[0].kill())
    assert outcome(run()) == in_one_process
    assert len(helpers) == 2 and all(each._process.returncode is not None for each in helpers)


def test_the_episodes_under_way_at_a_stop_keep_their_weights(run, in_one_process, tmp_path, monkeypatch):
    at_episode(monkeypatch, 3, lambda: os.kill(os.getpid(), signal.SIGINT))
    assert not (run(tmp_path) / "result.json").exists()
    assert outcome(run(tmp_path, resume=True)) == in_one_process


def test_a_stop_during_an_extension_changes_no_bit(run, tmp_path, monkeypatch):
    monkeypatch.setattr("armkit.runners.train.length._SOLVED", 2)
    extending = {"training_iterations": 4, "max_iterations": 16, "eval_freq": 4}
    whole = outcome(run(**extending))
    at_episode(monkeypatch, 6, lambda: os.kill(os.getpid(), signal.SIGINT))
    assert 4 < Checkpoints(run(tmp_path, **extending)).updates()[-1] < 16
    assert outcome(run(tmp_path, **extending, resume=True)) == whole


def test_practice_lags_only_under_auto(run, in_one_process):
    weights = "last/policy.safetensors"
    assert outcome(run(workers="inline"))[weights] != in_one_process[weights]


def test_one_core_gets_no_helper(run, helpers, monkeypatch):
    monkeypatch.setattr(practice, "usable_cores", lambda: 1)
    run(training_iterations=4)
    assert not helpers


def test_what_another_process_could_not_find_or_repeat_stays_in_turn(monkeypatch):
    assert practice._overlaps(compose_config([]))
    assert not practice._overlaps(compose_config([], env=lambda config: None))
    for setting in ("recipe=paper", "rlbench.backend=coppelia", "framework.replay_ratio=null"):
        assert not practice._overlaps(compose_config([setting]))
    monkeypatch.setattr(practice, "REGISTERED", {"mine"})
    assert not practice._overlaps(compose_config(["rlbench.task=mine"]))
