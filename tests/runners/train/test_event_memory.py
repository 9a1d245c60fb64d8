import shutil

import numpy as np
import pytest

import armkit
from armkit.cli import main
from armkit.helpers.demos.keypoints import keypoint_discovery
from armkit.helpers.event_memory import COUNT_ONLY, WITH_ORIGIN
from armkit.replay.demos import fill_replay
from tests.helpers.demos.taps import write_taps

TWICE = "up tap up tap up home"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def presses(tmp_path_factory):
    out = tmp_path_factory.mktemp("presses")
    options = ["--episodes", "2", "--cameras", "front", "--resolution", "64", "64"]
    assert main(["demos", "generate", "--task", "press_twice", "--out", str(out), *options]) == 0
    return out


def train(demos, *more):
    settings = "framework.training_iterations=2 replay.capacity=200 framework.tensorboard_logging=false"
    return armkit.train([f"rlbench.demo_path={demos}", "rlbench.task=taps", *settings.split(), *more])


def memory_size(run):
    return armkit.load_policy(run).spec.observation.memory_size


@pytest.mark.parametrize(
    ("route", "marked", "settings", "size"),
    [
        (TWICE, (), [], COUNT_ONLY),
        ("up tap up home", (), [], WITH_ORIGIN),
        ("up tap up left up home", (), [], WITH_ORIGIN),
        ("up tap up home", (3, 4), [], 0),
        ("up up tap home", (), [], 0),
        (TWICE, (), ["method.memory=false"], 0),
        (TWICE, (), ["method.include_time=true"], 0),
    ],
)
def test_a_policy_gets_the_least_memory_that_its_demos_need(route, marked, settings, size):
    run = train(write_taps("data", route, marked=marked), *settings)
    assert memory_size(run) == size
    assert (run / "train.log").read_text().count("Memory: ") == bool(size)


def test_a_run_that_needs_none_learns_as_if_it_were_off():
    demos = write_taps("data", "up tap home")
    runs = train(demos), train(demos, "method.memory=false", "framework.logdir=off")
    assert len({(run / "checkpoints/2/policy.safetensors").read_bytes() for run in runs}) == 1


def test_init_from_keeps_the_sources_memory():
    twice, plain = write_taps("twice", TWICE), write_taps("plain", "up tap home")
    assert memory_size(train(plain, f"framework.init_from={train(twice)}")) == COUNT_ONLY
    run = train(twice, f"framework.init_from={train(plain)}")
    assert memory_size(run) == 0 and "lack the memory" in (run / "train.log").read_text()


def test_it_practises_resumes_and_is_scored_on_demos(presses, tiny):
    kept = [each for each in tiny if "episode_length" not in each and "resolution" not in each]
    words = [*kept, "rlbench.task=press_twice", f"rlbench.demo_path={presses}", "replay.capacity=400"]
    run = armkit.train([*words, "replay.timesteps=2", "framework.workers=process"])
    armkit.train(["framework.resume=true", "framework.training_iterations=6"], config_file=run)
    shutil.rmtree(run / "replay")
    more = ["framework.resume=true", "framework.training_iterations=8", "framework.refill_replay=true"]
    armkit.train(more, config_file=run)
    assert memory_size(run) == COUNT_ONLY
    assert main(["eval", str(run), "--demos", str(presses)]) == 0


def test_acting_remembers_what_the_replay_stored_with_each_label(presses):
    policy = armkit.load_policy(
        train(
            presses,
            "rlbench.task=press_twice",
            "method=BC",
            "framework.test_episodes=0",
            "framework.eval_envs=0",
            "framework.workers=inline",
        )
    )
    demo = armkit.load_demos(presses, resolution=policy.spec.observation.resolution)[0]
    stops = [0, *keypoint_discovery(demo)]
    for _ in range(2):
        policy.reset()
        assert [policy.decide(demo[frame]).elements["memory"][0] for frame in stops] == [1, 1, 1, 1, 2, 2, 1]

    spec = policy.spec.observation
    replay = armkit.create_replay(armkit.ReplayConfig(capacity=400), spec)
    fill_replay(replay, [demo], spec, every_n=3, look_ahead=True)
    batch = replay.sample_transition_batch(1000)
    # The last two actions, the return from the second press and the move to rest, follow a second arrival.
    assert np.array_equal(batch["memory"][:, 0, 0] == 2, batch["steps_to_success"] <= 2)
