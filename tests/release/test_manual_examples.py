"""The manual's commands and Python examples, run in order in one folder, with training cut short."""

import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

import armkit
from armkit import cli
from armkit.conf.compose import compose_config
from armkit.conf.overrides import expand_sweep
from armkit.conf.plan import split_cluster

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN = "runs/reach_target/ARM-fast-mujoco/seed0"
SHORT_TRAINING = (
    "rlbench.demos=1 rlbench.camera_resolution=[16,16] rlbench.episode_length=5 replay.batch_size=2 "
    "replay.capacity=100 framework.training_iterations=2 framework.demo_iterations=1 "
    "framework.eval_episodes=1 framework.test_episodes=1 framework.videos=0 framework.gpu=null "
    "framework.tensorboard_logging=false"
)
# These need another program, a user's own files or many processes, and have tests of their own.
ONLY_CHECKED_PAGES = (
    *("clusters.md", "coppelia.md", "from-arm.md", "importing.md"),
    *("metaworld.md", "methods.md", "own-robot.md", "tutorial.md", "yarr.md"),
)
ONLY_CHECKED_WORDS = ("--workers", "framework.workers=process")


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    return commands_in("".join(blocks(page, "sh|bash")))


def commands_in(block):
    for line in block.replace("\\\n", "").splitlines():
        line = re.sub(r"^python launch.py", "armkit train", line)
        if line.startswith("armkit "):
            yield shlex.split(line.partition(" > ")[0].replace("RUN", RUN), comments=True)[1:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("name", ONLY_CHECKED_PAGES)
def test_commands_that_cannot_run_here_have_valid_flags_and_settings(name):
    for words in commands(ROOT / "docs" / name):
        arguments = cli._parse(words)
        if words[0] == "train" and not {"method=Blind", "rlbench.backend=robot.py"} & set(words):
            _, overrides = split_cluster(arguments.overrides)
            overrides = [word for word in overrides if not re.search("demo_path=|holdout=", word)]
            for run, _ in expand_sweep(overrides) if arguments.multirun else [(overrides, {})]:
                compose_config(run)


def test_the_other_commands_and_the_python_examples_run(tmp_path, monkeypatch, encoder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("ARMKIT_CACHE", str(tmp_path / "cache"))
    small = ["--episodes=1", "--cameras=front", "--resolution", "16", "16"]
    for task, out in [("open_drawer", "~/demos"), ("reach_target", "~/data/test")]:
        assert cli.main(["demos", "generate", f"--task={task}", f"--out={out}", *small]) == 0
    Path("mine.yaml").write_text(*blocks(ROOT / "docs" / "configuration.md", "yaml"))
    Path("other").symlink_to(Path(RUN).parent)

    for page in (page for page in PAGES if page.name not in ONLY_CHECKED_PAGES):
        for words in commands(page):
            if any(word in words for word in ONLY_CHECKED_WORDS):
                cli._parse(words)
                continue
            if words[0] == "train":
                words += SHORT_TRAINING.split()
                if any(word.startswith(("rlbench.goals=", "rlbench.tasks=")) for word in words):
                    words.append(f"rlbench.goal_encoder={encoder}")
                if "rlbench.variation=all" in words:
                    words.append("rlbench.demos=4")  # Or a goal that the page names is not taught.
            elif words[0] == "eval" and "--demos" not in words:
                words.append("--episodes=1")
            elif words[1] == "generate":
                words += small
            assert cli.main(words) == 0, f"{page.name}: {shlex.join(words)}"

    for name in ("demos.md", "replay.md"):
        for code in blocks(ROOT / "docs" / name, "python"):
            exec(code, {})


def test_a_program_writes_demos_as_the_manual_shows(tmp_path, monkeypatch, recorded_demos):
    monkeypatch.chdir(tmp_path)
    exec(*blocks(ROOT / "docs" / "recordings.md", "python"), names := {})
    source, readings = armkit.load_demos(recorded_demos)[0], []
    for frame in source:
        calibration = frame["front_camera_intrinsics"], frame["front_camera_extrinsics"]
        camera = SimpleNamespace(rgb=frame["front_rgb"], depth_mm=1000 * frame["front_depth"])
        camera.intrinsics, camera.camera_to_world = calibration
        readings.append((camera, SimpleNamespace(pose=frame["gripper_pose"], width_mm=80)))
    (demo,) = armkit.load_demos(names["record"](readings))
    assert demo.cameras == ("kinect",) and demo.action(5) == pytest.approx(source.action(5))
