"""Which runs and evaluations are pooled."""

import json
import shutil
from dataclasses import asdict

import pytest
import yaml

from armkit.envs.identity import EnvIdentity
from armkit.helpers.formats import POLICY_METADATA, PROGRESS, RUN_INFO
from armkit.helpers.settings import flatten, nest
from armkit.runners.report import comparison
from armkit.runners.report.runs import read_experiments
from armkit.runners.train.provenance import Provenance, find_source
from tests.runners.report.test_comparison import write_tested


def place(name="mujoco", digest=None, version="v1"):
    versions, is_users = {"reach_target": version}, bool(digest) or "-" in version
    return EnvIdentity(
        name=name, digest=digest, simulated=not digest, task_versions=versions, has_users_code=is_users
    )


@pytest.fixture
def add(tmp_path):
    """Without `environment`, the run is as a release stored it."""

    def added(name, seed, settings=None, *, environment=None, digest=None, wins=50):
        run, settings = write_tested(tmp_path / name, wins, seed=seed), settings or {}
        config = run / "config.yaml"
        config.write_text(yaml.safe_dump(nest(flatten(yaml.safe_load(config.read_text())) | settings)))
        (checkpoint := run / "checkpoints" / "300").mkdir(parents=True)
        PROGRESS.write(checkpoint, {"demo_digest": digest, "demo_transitions": 20})
        notes = {"format_version": 1, "started": name, "first_seed": 0}
        (run / "run.json").write_text(json.dumps(notes))
        if environment:
            source = find_source(settings.get("framework.init_from"))
            known = Provenance(environment=environment, demo_digest=digest, source=source)
            RUN_INFO.write(run, RUN_INFO.read(run) | {"provenance": asdict(known)})
        return run

    return added


@pytest.fixture
def groups(tmp_path):
    def read():
        experiments = read_experiments([tmp_path])
        assert len({each.label for each in experiments}) == len(experiments)
        return {" ".join(run.path.name for run in each.runs): each.differences for each in experiments}

    return read


def test_robots_are_apart_by_name_and_by_code(add, groups, tmp_path):
    robots = [("twin", "aaaaaaaa"), ("twin", "aaaaaaaa"), ("arm", "bbbbbbbb"), ("arm", "cccccccc")]
    for seed, robot in enumerate(robots):
        add("abcd"[seed], seed, environment=place(*robot))
    add("e", 4)
    assert groups() == {
        "a b": "environment=twin",
        "c": "environment=arm bbbbbb",
        "d": "environment=arm cccccc",
        "e": "environment=not recorded",
    }
    verdicts = {row["verdict"] for row in comparison.paired(read_experiments([tmp_path]), None).rows}
    assert verdicts == {"no scenes in common"}


def test_a_released_run_joins_a_built_in_task_unless_two_versions_would_fit(add, groups):
    add("a", 0), add("b", 1, environment=place(), digest="of an expert")
    assert groups() == {"a b": ""}
    add("c", 2, environment=place(version="v2"))
    assert groups() == {"a": "task_version=not recorded", "b": "task_version=v1", "c": "task_version=v2"}


@pytest.mark.parametrize("environment", [None, place()])
def test_stored_demos_are_known_by_their_digest(add, groups, environment):
    for name, seed, path, digest in ("a0px", "b0qx", "c1py", "d2qx"):
        add(name, int(seed), {"rlbench.demo_path": path}, environment=environment, digest=digest)
    add("e", 3, environment=environment, digest="x")
    assert groups() == {
        "a b d": "demos=x, rlbench.demo_path=p",
        "c": "demos=y, rlbench.demo_path=p",
        "e": "rlbench.demo_path=None",
    }


def test_skipping_glitches_parts_runs_only_where_it_changed_their_demos(add, groups):
    key = "rlbench.keypoints.skip_glitches"
    add("a", 0, {key: False}), add("b", 1, {key: True}, environment=place())
    for name, digest, skips, height in ("cx01", "dx11", "ey09", "fy11"):
        run = add(name, int(skips), {key: skips == "1", "rlbench.demo_path": "p"}, digest=digest)
        spec = {"action_min": [0, 0, 0], "action_max": [1, 1, int(height)]}
        POLICY_METADATA.write(run / "checkpoints/300", {"spec": spec, "demos": [{"mean_keypoints": []}]})
    found = groups()
    assert set(found) == {"a b", "c d", "e", "f"}
    assert [names for names, differences in found.items() if f"{key}=False" in differences] == ["e"]


def test_a_number_of_demos_parts_runs_only_where_it_gave_other_demos(add, groups):
    for name, count in (("a", 10), ("b", 13)):
        add(name, count, {"rlbench.demos": count, "rlbench.demo_path": "p"}, digest="x")
        add(name.upper(), count, {"rlbench.demos": count}, digest="x")
    assert set(groups()) == {"a b", "A", "B"}


def test_a_run_without_a_digest_does_not_part_those_whose_demos_moved(add, groups):
    for seed, (path, digest) in enumerate([("p", None), ("p", "x"), ("q", "x")]):
        add("abc"[seed], seed, {"rlbench.demo_path": path}, digest=digest)
    assert list(groups()) == ["a b c"]


@pytest.mark.parametrize("environment", [None, place()])
@pytest.mark.parametrize("sources_are_gone", [False, True])
def test_seeds_fine_tuned_from_their_own_seeds_are_one_experiment(
    add, groups, tmp_path, environment, sources_are_gone
):
    for seed, discount in enumerate([0.9, 0.9, 0.5]):
        settings = {"method.name": "BC", "method.discount": discount}
        source = add(f"bc/{discount}/seed{seed}", seed, settings, environment=environment)
        add("abc"[seed], seed, {"framework.init_from": str(source)}, environment=environment)
    if sources_are_gone:
        shutil.rmtree(tmp_path / "bc")
    found = groups()
    assert found["a b"] == f"framework.init_from={tmp_path}/bc/0.9/seed*" and "c" in found


def test_first_weights_are_known_by_their_run_and_checkpoint(add, groups, tmp_path):
    def fine_tune(name, seed, path):
        add(name, seed, {"framework.init_from": str(path)}, environment=place())

    first, second = (add(f"bc{seed}", seed, {"method.name": "BC"}) for seed in (0, 1))
    fine_tune("a", 0, first), fine_tune("b", 1, second / "checkpoints/300")
    fine_tune("c", 2, second / "checkpoints/100")
    shutil.rmtree(first)
    fine_tune("d", 3, add("bc0", 0, {"method.name": "BC", "method.discount": 0.1}))
    assert list(groups())[:3] == ["a b", "c", "d"]


def test_a_run_that_never_practised_is_not_called_arm(add, tmp_path):
    add("a", 0)
    for run in (add("b", 1), add("c", 2, {"method.name": "BC"})):
        (run / "train.csv").write_text("update,env_steps,episodes,seconds\n100,0,0,30\n")
        (run / "eval.csv").unlink()
    labels = [each.label for each in read_experiments([tmp_path])]
    assert labels == ["ARM (fast), mujoco", "ARM (demos only), fast, mujoco", "BC (fast), mujoco"]


def evaluate(run, name, wins, environment, backend="mujoco"):
    episodes = [{"seed": scene, "success": scene < wins} for scene in range(10)]
    result = {"success_rate": wins / 10, "episodes": episodes, "environment": asdict(environment)}
    (folder := run / "evaluations" / f"300-seed0-10episodes{name}").mkdir(parents=True)
    test = json.loads((run / "result.json").read_text())
    (folder / "result.json").write_text(json.dumps(test | result | {"backend": backend}))


def other_evaluations(folder):
    rows = comparison.other_evaluations(read_experiments([folder])).rows
    return {row["evaluation"]: (row["episodes"], round(row["success"], 6)) for row in rows}


def test_evaluations_in_other_code_are_not_pooled(add, tmp_path):
    home = place(version="v1-aaa")
    first, second = (add(f"seed{seed}", seed, environment=home) for seed in (0, 1))
    evaluate(first, "-robot", 10, place("robot", "bbbbbbbb"), "custom")
    evaluate(second, "-robot", 0, place("robot", "cccccccc"), "custom")
    evaluate(first, "-light", 3, home), evaluate(second, "-light", 9, place(version="v1-ddd"))
    assert other_evaluations(tmp_path) == {
        "10 scenes, robot, in robot bbbbbb": (10, 1),
        "10 scenes, robot, in robot cccccc": (10, 0),
        "10 scenes, light, task v1-ddd": (10, 0.9),
    }
    assert comparison.summary_rows(read_experiments([tmp_path]))[0]["success_light"] == 0.3


def test_every_evaluation_of_a_robot_counts(add, tmp_path):
    robot = place("arm", "aaaaaaaa")
    run = add("run", 0, environment=robot)
    for name, wins in (("", 2), ("-2", 9), ("-3", 1)):
        evaluate(run, name, wins, robot, "arm")
    (run / "earlier/1").mkdir(parents=True)
    shutil.copy(run / "evaluations/300-seed0-10episodes-3/result.json", run / "earlier/1")
    assert other_evaluations(tmp_path) == {
        "10 scenes": (30, 0.4),
        "an earlier final test, of update 300": (10, 0.1),
    }
