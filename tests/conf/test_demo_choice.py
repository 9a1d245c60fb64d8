import json
import os
import pickle
import shutil
from collections import Counter

import pytest
import yaml

import armkit
from armkit.conf.plan import plan_jobs
from armkit.envs.stored_demos import held_out_demos
from armkit.helpers.errors import ArmkitError
from armkit.runners.train.demos import find_demos


@pytest.fixture
def add(recorded_demos, tmp_path):
    """Appends episodes of a task's variation to a folder."""
    (source,) = recorded_demos.glob("**/episode0")

    def append(count, task="lift", variation=0):
        folder = tmp_path / "data" / task / f"variation{variation}" / "episodes"
        start = len(list(folder.glob("episode*")))
        for number in range(start, start + count):
            episode = shutil.copytree(source, folder / f"episode{number}")
            (episode / "armkit.json").unlink()
            (episode / "variation_number.pkl").unlink(missing_ok=True)
            (episode / "variation_descriptions.pkl").write_bytes(pickle.dumps([f"{task} {variation}"]))

    return append


@pytest.fixture
def command(tmp_path):
    return (
        f"method=BC rlbench.backend=none rlbench.task=lift rlbench.demo_path={tmp_path}/data "
        f"rlbench.camera_resolution=[32,32] rlbench.check_calibration=false framework.logdir={tmp_path}/runs "
        "framework.training_iterations=1 replay.batch_size=2 replay.capacity=20 "
        "framework.tensorboard_logging=false"
    ).split()


def planned(*words, **options):
    return plan_jobs(words, **options)[0].config


def taken(config):
    return Counter((demo.task, demo.variation) for demo in find_demos(config, 0))


@pytest.mark.parametrize(
    ("there", "more", "count"), [(12, [], 12), (3, [], 3), (12, ["rlbench.demos=10"], 10)]
)
def test_all_the_stored_demos_are_taken_unless_a_number_is_given(add, command, there, more, count):
    add(there)
    config = planned(*command, *more)
    assert config.rlbench.demos == count and taken(config) == {("lift", 0): count}


def test_only_the_named_variation_counts(add, command):
    add(2), add(3, variation=1)
    assert taken(planned(*command, "rlbench.variation=1")) == {("lift", 1): 3}


def test_tasks_and_variations_may_have_unequal_counts_and_later_demos_stay_out(add, command, tmp_path):
    add(4), add(2, variation=3), add(3, task="push")
    config = planned(*command, "rlbench.tasks=[lift,push]", "rlbench.holdout=0.3")

    def paths():
        held_out = held_out_demos(tmp_path / "data", config.rlbench)
        return [[demo.path for demo in demos] for demos in (find_demos(config, 0), held_out)]

    learned, held_out = before = paths()
    assert (len(learned), len(held_out)) == (6, 3)
    assert {*learned, *held_out} == set(tmp_path.glob("data/*/*/episodes/*"))
    add(2), add(2, variation=1), add(5, task="push")
    assert paths() == before
    shutil.rmtree(tmp_path / "data/lift/variation3/episodes/episode1")
    with pytest.raises(ArmkitError, match=r"took 2 demos of lift, variation 3, and .* has 1"):
        paths()


@pytest.mark.parametrize("first", [[], ["rlbench.demos=3"]])
def test_a_run_resumes_with_the_demos_that_it_had(add, command, first):
    add(3 + len(first))
    run = armkit.train([*command, *first])
    add(2), add(1, variation=1)
    shutil.rmtree(run / "replay")
    again = ["framework.resume=true", "framework.refill_replay=true", "framework.training_iterations=2"]
    assert armkit.train([*command, *again]) == run
    assert yaml.safe_load((run / "config.yaml").read_text())["rlbench"]["demos"] == 3
    assert (run / "train.log").read_text().count("Replay: 3 demos") == 2


@pytest.mark.parametrize(("has_counts", "step"), [(True, 1), (False, 1), (False, 9)])
def test_a_run_resumes_with_the_held_out_demos_that_it_had(add, command, tmp_path, has_counts, step):
    def add_distinct(count):
        add(count)
        for episode in tmp_path.glob("data/*/*/episodes/*"):
            image = episode / "front_rgb/0.png"
            if not image.read_bytes().endswith(name := episode.name.encode()):
                image.write_bytes(image.read_bytes() + name)

    add_distinct(5)
    command += ["rlbench.demos=3", "rlbench.holdout=0.2"]
    run = armkit.train(command)
    add_distinct(2)
    for episode in sorted(tmp_path.glob("data/*/*/episodes/*"))[::step]:
        os.utime(episode)  # As a copy does, or a file that is put there.
    if not has_counts:
        saved = yaml.safe_load((run / "config.yaml").read_text())
        saved["rlbench"]["demo_counts"] = []
        (run / "config.yaml").write_text(yaml.safe_dump(saved))
    again = [*command, "framework.resume=true", "framework.training_iterations=2"]
    assert armkit.train(again) == run
    for config in (planned(*again), planned(config_file=run)):
        assert [demo.path.name for demo in held_out_demos(tmp_path / "data", config.rlbench)] == ["episode4"]
        assert taken(config).total() == 3


def test_a_saved_config_repeats_its_run_unless_it_is_told_otherwise(add, command, tmp_path):
    add(3)
    settings, file = planned(*command).settings(), tmp_path / "saved.yaml"
    file.write_text(json.dumps(settings))
    add(2)

    def count(*words):
        return taken(planned(*words, config_file=file)).total()

    assert [count(), count("rlbench.demos=4"), count(f"rlbench.demo_path={tmp_path}/data")] == [3, 4, 5]
    settings["rlbench"]["demos"] = 2
    file.write_text(json.dumps(settings))
    assert count() == 2
