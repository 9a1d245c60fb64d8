import csv
import io
import json
import tomllib
from pathlib import Path

import pytest
import yaml

import armkit
from armkit.cli import main

LAUNCH = Path(__file__).resolve().parents[2] / "launch.py"
HEAVY = ("torch", "mujoco", "hydra", "numpy")


def weights(run):
    return (run / "checkpoints" / "last" / "policy.safetensors").read_bytes()


@pytest.fixture(scope="module")
def run(tmp_path_factory, recorded_demos, tiny):
    logdir = tmp_path_factory.mktemp("runs") / "Zoë's runs"
    return armkit.train([*tiny, f"rlbench.demo_path={recorded_demos}", f"framework.logdir={logdir}"])


@pytest.mark.parametrize(
    "verb", ["", "train", "eval", "demos generate", "demos inspect", "demos replay", "report"]
)
def test_help_needs_no_other_package(run_python, verb):
    done = run_python("-m", "armkit", *verb.split(), "--help", without=HEAVY)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith(f"usage: armkit {verb}")


def test_version_is_the_packages(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    project = tomllib.loads(LAUNCH.with_name("pyproject.toml").read_text())["project"]
    assert capsys.readouterr().out == f"armkit {project['version']}\n"


def test_a_python_without_the_dependencies_is_told_how_to_get_them(run_python):
    done = run_python(LAUNCH, without=("yaml", *HEAVY))
    assert done.returncode == 2
    assert "make setup" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train rlbench.task=reach_taget", "reach_target"),
        ("train --config missing.yaml", "missing.yaml"),
        ("train -m replay.batch_size=4,0", "Nothing was started. In the run with replay.batch_size=0"),
        ("train rlbench.task=reach_target,lift -m rlbench.demos=1", "Nothing was started"),
        ("eval missing", "missing"),
        ("demos inspect missing", "missing"),
        ("demos generate --task reach_taget --out demos", "reach_target"),
        ("report missing", "missing"),
    ],
)
def test_a_mistake_exits_with_2_and_one_line_and_leaves_nothing(
    tmp_path, monkeypatch, capsys, command, message
):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert not list(tmp_path.iterdir())


def test_dry_run_prints_each_config_and_trains_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["train", "method.augment_yaw=0.5,0.75", "--dry-run", "-m", "rlbench.demos=3"]) == 0
    configs = yaml.safe_load_all(capsys.readouterr().out)
    assert [(c["method"]["augment_yaw"], c["rlbench"]["demos"]) for c in configs] == [(0.5, 3), (0.75, 3)]
    assert not list(tmp_path.iterdir())


def test_the_saved_config_alone_repeats_the_run_in_a_new_folder(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    assert main(["train", "--config", str(run / "config.yaml")]) == 0
    [repeat] = set(run.parent.iterdir()) - {run}
    assert weights(repeat) == weights(run)
    assert {path: path.stat().st_mtime_ns for path in run.rglob("*")} == before


def test_eval_prints_one_json_document(run, capsys):
    assert main(["eval", str(run), "--episodes", "3", "--checkpoint", "last", "--sampled", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert (document["task"], document["recipe"], len(document["episodes"])) == ("reach_target", "fast", 3)


def test_a_sweep_gives_each_run_a_folder_and_the_report_compares_them(
    tmp_path, monkeypatch, capsys, recorded_demos, tiny
):
    monkeypatch.chdir(tmp_path)
    sweep = ["-m", "replay.batch_size=4,6", "framework.seeds=2", f"rlbench.demo_path={recorded_demos}"]
    assert main(["train", *tiny, *sweep]) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    runs = sorted(Path("runs/reach_target").glob("*/*"))
    assert [run.relative_to("runs/reach_target").as_posix() for run in runs] == [
        f"ARM-fast-mujoco-replay.batch_size={size}/seed{seed}" for size in (4, 6) for seed in (0, 1)
    ]
    assert len({weights(run) for run in runs}) == 4

    capsys.readouterr()
    assert main(["report", "runs", "--csv"]) == 0
    rows = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [(row["differences"], row["tested_runs"], float(row["updates"])) for row in rows] == [
        ("replay.batch_size=4", "2", 4),
        ("replay.batch_size=6", "2", 4),
    ]
    assert "Success against updates" in Path("report.html").read_text()


def test_launch_works_with_spawned_workers(run_python, tmp_path, recorded_demos, tiny):
    done = run_python(LAUNCH, *tiny, f"rlbench.demo_path={recorded_demos}", "framework.workers=process")
    assert done.returncode == 0, done.stderr
    result = json.loads((tmp_path / "runs/reach_target/ARM-fast-mujoco/seed0/result.json").read_text())
    assert len(result["episodes"]) == 2


def test_inspection_needs_neither_a_simulator_nor_torch(run_python, tmp_path, recorded_demos):
    command = ["demos", "inspect", recorded_demos, "--json", "--sheet", "sheet.png"]
    done = run_python("-m", "armkit", *command, without=("mujoco", "torch"))
    assert done.returncode == 0, done.stderr
    assert [episode["cameras"] for episode in json.loads(done.stdout)["episodes"]] == [["front"], ["front"]]
    assert (tmp_path / "sheet.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("source", ["recorded", "rlbench"])
def test_stored_demos_train_with_no_simulator(run_python, tmp_path, request, source):
    if source == "recorded":
        demos = request.getfixturevalue("recorded_demos")
    else:
        demos = request.getfixturevalue("check_data") / "rlbench" / "upstream"
    offline = ["rlbench.backend=none", f"rlbench.demo_path={demos}", "rlbench.task=reach_target"]
    short = ["framework.training_iterations=4", "framework.log_freq=2", "framework.threads=1"]
    done = run_python(LAUNCH, *offline, "rlbench.demos=2", *short, without=("mujoco",))
    assert done.returncode == 0, done.stderr
    run = tmp_path / "runs/reach_target/ARM-fast-none/seed0"
    rows = csv.DictReader(io.StringIO((run / "train.csv").read_text()))
    assert [(row["update"], row["env_steps"]) for row in rows] == [("2", "0"), ("4", "0")]
    policy = armkit.load_policy(run)
    [demo] = armkit.load_demos(
        demos, task="reach_target", resolution=policy.spec.observation.resolution, limit=1
    )
    assert policy.act(demo[0]).shape == (8,)


def test_a_policy_loads_without_hydra_or_a_simulator(run_python, run):
    done = run_python(
        "-c", "import armkit, sys; armkit.load_policy(sys.argv[1])", run, without=("hydra", "mujoco")
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("recipe", ["paper", "fast"])
@pytest.mark.parametrize("method", ["ARM", "BC", "C2FARM", "QTE"])
def test_every_method_trains_and_is_scored_under_every_recipe(
    tmp_path, recorded_demos, tiny, capsys, method, recipe
):
    settings = [
        f"method={method}",
        f"recipe={recipe}",
        "framework.transitions_before_train=0",
    ]
    if method not in ("ARM", "BC"):
        settings.append("method.voxel_sizes=[4,4]")
    elif recipe == "paper":
        settings.append("method.crop_shape=[4,4]")
    run = armkit.train(
        [*tiny, *settings, f"rlbench.demo_path={recorded_demos}", f"framework.logdir={tmp_path}"]
    )
    *_, last = csv.DictReader(io.StringIO((run / "train.csv").read_text()))
    assert (int(last["env_steps"]) > 0) == (method != "BC")
    assert any("td_error" in name for name in last) == (
        method != "BC" and (method, recipe) != ("ARM", "fast")
    )
    capsys.readouterr()
    assert main(["eval", str(run), "--episodes", "2", "--json"]) == 0
    scored = json.loads(capsys.readouterr().out)
    assert (scored["method"], scored["recipe"]) == (method, recipe)
    assert scored["episodes"] == json.loads((run / "result.json").read_text())["episodes"]


def test_more_keypoints_than_an_episode_has_actions_are_refused(tmp_path, monkeypatch, tiny):
    monkeypatch.setenv("ARMKIT_CACHE", str(tmp_path / "cache"))
    changes = [
        "rlbench.task=take_lid_off_saucepan",
        "rlbench.episode_length=2",
        f"framework.logdir={tmp_path}",
    ]
    with pytest.raises(armkit.ArmkitError, match=r"3 keypoints.*rlbench\.episode_length"):
        armkit.train([*tiny, *changes])


@pytest.mark.parametrize("method", ["ARM", "C2FARM"])
def test_settings_are_checked_without_loading_torch(run_python, method):
    train = ["-m", "armkit", "train", f"method={method}", "framework.gpu=null"]
    process = run_python(*train, "--dry-run", without=["torch"])
    assert process.returncode == 0 and f"name: {method}" in process.stdout, process.stderr
    mistyped = run_python(*train, "framework.seedz=2", without=["torch", "mujoco", "cv2", "PIL"])
    assert "No setting" in mistyped.stderr
