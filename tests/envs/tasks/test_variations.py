from collections import Counter

import gymnasium
import numpy as np
import pytest

from armkit import ArmkitError, load_demos
from armkit.cli import main
from armkit.envs.config import EnvConfig
from armkit.envs.recording import cached_demos
from armkit.envs.simulator.env import MujocoEnv
from armkit.envs.tasks import find_task, task_names, variations_of
from benchmarks.phrasings import HELD_OUT, held_out

VARIED = ("reach_target", "push_button", "pick_up_cup", "pick_and_lift", "open_drawer")


def make(task, variation, **settings):
    return MujocoEnv(EnvConfig(task=task, variation=variation, camera_resolution=(32, 32), **settings))


@pytest.mark.parametrize("task", VARIED)
def test_the_variations_share_a_scene_in_which_each_expert_meets_its_own_goal_alone(task):
    envs = [make(task, variation) for variation in (1, 2, 3)]
    for seed in range(2):
        first, *others = (env.reset(seed=seed) for env in envs)
        assert all(np.array_equal(first[key], other[key]) for other in others for key in first)
        for expert in envs:
            expert.reset(seed=seed)
            waypoints = expert.expert_actions()
            for env in envs:
                env.reset(seed=seed)
                assert any(env.step(action).success for action in waypoints) == (env is expert)


def test_no_sentence_is_of_two_goals_or_among_the_held_out_ones():
    said = Counter(
        sentence
        for name in task_names()
        for task in variations_of(find_task(name))
        for sentence in task.descriptions
    )
    assert max(said.values()) == 1
    assert not said.keys() & {
        each for task in HELD_OUT for number in (1, 2, 3) for each in held_out(task, number)
    }


def test_gymnasium_gives_the_seeds_sentence():
    env = gymnasium.make("armkit/open_drawer-v0", variation=3, resolution=(8, 8))
    said = [env.reset(seed=seed)[1]["goal"] for seed in (0, 1, 2, 3, 0)]
    assert said[0] == said[-1] and len(set(said)) > 1
    assert set(said) <= set(find_task("open_drawer").variations[2].descriptions)
    assert "open the bottom drawer" in find_task("open_drawer").variations[2].descriptions


@pytest.mark.parametrize(
    ("task", "variation", "cause"),
    [
        ("open_drawer", 4, "variation 0 to 3, not 4"),
        ("stack_wine", 1, "only"),
        ("stack_wine", "all", "whole"),
    ],
)
def test_a_variation_that_is_not_there_is_refused(task, variation, cause):
    with pytest.raises(ArmkitError, match=cause):
        gymnasium.make(f"armkit/{task}-v0", variation=variation)


def test_all_is_variation_0_without_goals_and_spread_evenly_with_them(tmp_path, monkeypatch):
    monkeypatch.setenv("ARMKIT_CACHE", str(tmp_path))

    def recorded(**settings):
        config = EnvConfig(task="reach_target", demos=6, camera_resolution=(8, 8), **settings)
        return load_demos(cached_demos(config, seed=0))

    assert [demo.path for demo in recorded(variation="all")] == [demo.path for demo in recorded()]
    assert {demo.variation for demo in recorded(variation=2)} == {2}
    demos = recorded(variation="all", goals=True)
    assert [demo.variation for demo in demos] == [0, 0, 1, 1, 2, 3]
    assert len({demo.origin.seed for demo in demos}) == 6 and "yellow" in demos[4].descriptions[0]


def test_generated_variations_replay_in_their_own_scenes(tmp_path, capsys, caplog):
    words = (
        f"--task push_button --variation all --episodes 3 --out {tmp_path} --cameras front --resolution 8 8"
    )
    assert main(["demos", "generate", *words.split()]) == 0
    assert "4 variations, and 3 demos" in caplog.text
    assert main(["demos", "replay", str(tmp_path)]) == 0
    assert "succeed in 3 of 3" in capsys.readouterr().out
    with pytest.raises(ArmkitError, match=r"Set rlbench\.variation=2"):
        make("push_button", 1).reset_to_demo(load_demos(tmp_path, variation=2)[0])
