"""The whole command, from recording demos to the final test, must teach the arm something."""

import json

from armkit.cli import main

SETTINGS = [
    "rlbench.task=reach_target",
    "rlbench.demos=5",
    "rlbench.camera_resolution=[32,32]",
    "rlbench.episode_length=3",
    "replay.batch_size=8",
    "framework.replay_ratio=4",
    "framework.eval_episodes=10",
    "framework.test_episodes=40",
    "framework.videos=0",
    "framework.start_seed=0",
    "framework.threads=1",
]


def train_and_test(folder, updates, on_demos):
    budget = [f"framework.training_iterations={updates}", f"framework.demo_iterations={on_demos}"]
    assert main(["train", *SETTINGS, *budget, f"framework.logdir={folder}"]) == 0
    (result,) = folder.glob("*/*/seed*/result.json")
    return json.loads(result.read_text())


def test_a_run_learns_reach_target_well_above_chance(tmp_path, monkeypatch):
    monkeypatch.setenv("ARMKIT_CACHE", str(tmp_path / "cache"))
    chance = train_and_test(tmp_path / "untrained", updates=1, on_demos=1)
    trained = train_and_test(tmp_path / "trained", updates=400, on_demos=250)
    assert trained["success_rate"] >= 0.6
    assert trained["interval"][0] > chance["interval"][1]
