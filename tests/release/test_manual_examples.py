"""The programs of today's manual and of the releases' manuals still run, with training cut short.

Pages are told apart by what they hold, never by their names.
"""

import importlib.util
import re
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import pytest

import armkit
from armkit import cli
from armkit.agents import methods
from armkit.conf.compose import compose_config
from armkit.conf.overrides import expand_sweep
from armkit.conf.plan import split_cluster
from tests.release.manual import MANUALS, PAGES, RELEASED, ROOT, blocks

RUN = "runs/reach_target/ARM-fast-mujoco/seed0"
SHORT_TRAINING = (
    "rlbench.demos=1 rlbench.camera_resolution=[16,16] rlbench.episode_length=5 replay.batch_size=2 "
    "replay.capacity=100 framework.training_iterations=2 framework.demo_iterations=1 "
    "framework.eval_episodes=1 framework.test_episodes=1 framework.videos=0 framework.gpu=null "
    "framework.tensorboard_logging=false"
)
SMALL_DEMOS = ["--episodes=1", "--cameras=front", "--resolution", "16", "16"]
# A block with one of these needs another program or a user's own files, and that feature has its own tests.
CANNOT_RUN_HERE = re.compile(
    r"coppelia|metaworld|robosuite|=ray|=slurm|=yarr|Blind|robot\.py|/mnt/|import-weights|demos import"
    r"|demos calibrate"
)
MANY_PROCESSES = {"--workers", "framework.workers=process"}
# The changelog's upgrade step for a setting that has no effect in a run, which is now refused.
UPGRADES = {
    "method.crop_shape=[12,12],[16,16]": "recipe=paper_small framework.transitions_before_train=0",
}
# A tutorial starts in an empty folder, and writes its own files there.
TUTORIALS = [page for page in [*PAGES, *RELEASED] if "```python\n# record.py" in page.read_text()]
OTHER_PAGES = [page for page in [*PAGES, *RELEASED] if page not in TUTORIALS]


def commands_in(block):
    for line in block.replace("\\\n", "").splitlines():
        line = re.sub(r"^python launch.py", "armkit train", line)
        if line.startswith("armkit "):
            yield shlex.split(line.partition(" > ")[0].replace("RUN", RUN), comments=True)[1:]


def blocks_with(text, pages, language):
    return [block for block in blocks(pages, language) if text in block]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_commands_that_cannot_run_here_have_valid_flags_and_settings():
    for block in filter(CANNOT_RUN_HERE.search, blocks([*PAGES, *RELEASED], "sh|bash")):
        for words in commands_in(block):
            arguments = cli._parse(words)
            if words[0] == "train" and not {"method=Blind", "rlbench.backend=robot.py"} & set(words):
                _, overrides = split_cluster(arguments.overrides)
                overrides = [word for word in overrides if not re.search("demo_path=|holdout=", word)]
                for run, _ in expand_sweep(overrides) if arguments.multirun else [(overrides, {})]:
                    compose_config(run)


def shortened(words, encoder):
    if words[0] == "train":
        upgrades = " ".join(UPGRADES.get(word, "") for word in words)
        words = words + SHORT_TRAINING.split() + upgrades.split()
        if any(word.startswith(("rlbench.goals=", "rlbench.tasks=")) for word in words):
            words.append(f"rlbench.goal_encoder={encoder}")
        if "rlbench.tasks=all" in words:
            words.append("rlbench.episode_length=18")  # A demo of the tower has so many keypoints.
        if "rlbench.variation=all" in words:
            words.append("rlbench.demos=4")  # Or a goal that the page names is not taught.
    elif words[0] == "eval" and "--demos" not in words:
        words = [*words, "--episodes=1"]
    elif words[:2] == ["demos", "generate"]:
        words = words + SMALL_DEMOS
    return words


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("manual")


@pytest.fixture
def run_command(home, monkeypatch, encoder):
    """Runs a command in a folder with the demos and runs that the pages take for granted."""
    monkeypatch.chdir(home)
    monkeypatch.setenv("HOME", str(home / "home"))
    monkeypatch.setenv("ARMKIT_CACHE", str(home / "cache"))

    def run(words):
        if words[:2] == ["demos", "generate"] and "--out" in words:
            # It refuses a folder that has demos. Only one under this test's own is ever removed.
            shutil.rmtree(home / Path(words[words.index("--out") + 1]).name, ignore_errors=True)
        assert cli.main(shortened(words, encoder)) == 0, shlex.join(words)

    if not Path(RUN).exists():
        for out in ("data", "demos", "~/data/test"):
            run(["demos", "generate", "--task=reach_target", f"--out={out}"])
        run(["demos", "generate", "--task=open_drawer", "--out=~/demos"])
        run(["train", "rlbench.task=reach_target"])
        run(["train", "rlbench.task=open_drawer", "rlbench.goals=true", "rlbench.variation=all"])
        Path("other").symlink_to(Path(RUN).parent)
    return run


def test_the_other_commands_run(run_command):
    for settings in blocks(OTHER_PAGES, "yaml"):
        if "rlbench" in settings:
            Path("mine.yaml").write_text(settings)
            run_command(["train", "--config", "mine.yaml", "--dry-run"])
    runnable = [block for block in blocks(OTHER_PAGES, "sh|bash") if not CANNOT_RUN_HERE.search(block)]
    commands = dict.fromkeys(tuple(words) for block in runnable for words in commands_in(block))
    # Training comes first, since one page may score the run of another.
    for words in sorted(map(list, commands), key=lambda words: words[0] != "train"):
        if MANY_PROCESSES & set(words):
            cli._parse(words)
        else:
            run_command(words)


def test_the_python_programs_run(run_command, monkeypatch):
    train = armkit.train
    monkeypatch.setattr(armkit, "train", lambda overrides: train([*overrides, *SHORT_TRAINING.split()]))
    for code in blocks(OTHER_PAGES, "python"):
        if not CANNOT_RUN_HERE.search(code):
            task = "open_drawer" if "open_drawer" in code else "reach_target"
            with gymnasium.make(f"armkit.envs:armkit/{task}-v0", resolution=(16, 16)) as env:
                exec(code, {"armkit": armkit, "observation": env.reset(seed=0)[0]})


def test_the_released_tutorial_runs(run_python):
    """Today's is followed in test_packaging.py."""
    today, released = TUTORIALS
    if blocks([today], "sh|python") == blocks([released], "sh|python"):
        pytest.skip("today's tutorial has the same programs")
    result = run_python(ROOT / "tests/armkit/follow_tutorial.py", released)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def released_example(monkeypatch):
    def load(name):
        spec = importlib.util.spec_from_file_location(f"released_{name}", MANUALS / f"examples/{name}.py")
        monkeypatch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module

    yield load
    methods._loaders.cache_clear()


def test_the_released_example_of_a_method_trains_and_is_scored(run_command, released_example):
    armkit.register_method(released_example("blind_method").METHOD)
    for block in blocks_with("method=Blind", RELEASED, "bash"):
        for words in commands_in(block):
            run_command([*words, "framework.workers=inline"] if words[0] == "train" else words)
    assert Path("runs/reach_target/Blind-fast-mujoco/seed0/evaluations").is_dir()


def test_the_released_example_of_a_robot_is_driven(run_command, released_example):
    example = released_example("robot")
    assert example.run_episode(armkit.load_policy(RUN), example.SimulatedRobot())


def test_the_released_example_of_practice_on_a_robot_records_and_trains(tmp_path, released_example):
    example = released_example("own_robot")
    example.DEMOS = 1
    example.record(tmp_path / "demos")
    places = [f"rlbench.demo_path={tmp_path}/demos", f"framework.logdir={tmp_path}"]
    run = armkit.train([*example.SETTINGS, *places, *SHORT_TRAINING.split()], env=example.make_env)
    assert (run / "result.json").exists()


@pytest.mark.parametrize("code", blocks_with("def record(readings)", OTHER_PAGES, "python"), ids=len)
def test_a_program_writes_demos_as_the_manual_shows(code, tmp_path, monkeypatch, recorded_demos):
    monkeypatch.chdir(tmp_path)
    exec(code, names := {})
    source, readings = armkit.load_demos(recorded_demos)[0], []
    for frame in source:
        calibration = frame["front_camera_intrinsics"], frame["front_camera_extrinsics"]
        camera = SimpleNamespace(rgb=frame["front_rgb"], depth_mm=1000 * frame["front_depth"])
        camera.intrinsics, camera.camera_to_world = calibration
        readings.append((camera, SimpleNamespace(pose=frame["gripper_pose"], width_mm=80)))
    (demo,) = armkit.load_demos(names["record"](readings))
    assert demo.cameras == ("kinect",) and demo.action(5) == pytest.approx(source.action(5))
