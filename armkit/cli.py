"""The `armkit` command: its arguments, and how it ends."""

import argparse
import math
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from armkit import commands
from armkit.helpers.errors import ArmkitError, users_traceback
from armkit.helpers.files import NO_ROOM, discard_output
from armkit.helpers.signals import Interrupted, exit_with
from armkit.runners.evaluate.options import EvalOptions

_TRAIN_EXAMPLES = """examples:
  armkit train method=ARM rlbench.task=reach_target
  armkit train rlbench.backend=none rlbench.demo_path=~/demos rlbench.task=open_drawer
  armkit train rlbench.backend=my_robot.py:make_env rlbench.demo_path=~/demos rlbench.task=wipe
  armkit train rlbench.task=open_drawer rlbench.goals=true rlbench.variation=all rlbench.demos=40
  armkit train -m method.augment_yaw=0,0.6 framework.seeds=3
  armkit train --dry-run      (lists every setting)"""
_IMPORT_LAYOUT = """sources, told by what they hold:
  ROS 1 or ROS 2 bags        one, or a folder of them; each is an episode
  a LeRobot data set         its folder, of version 2.1 or 3, with depth
  a robomimic file           .hdf5, with depth and camera_info
  images and a CSV           in a FOLDER like this:

  FOLDER/calibration.json    {"front": {"intrinsics": 3x3, "extrinsics": 4x4}}
  FOLDER/take1/poses.csv     x,y,z,qx,qy,qz,qw,gripper and, if you like, time
  FOLDER/take1/front_rgb/    PNG or JPEG, named by frame number or by time
  FOLDER/take1/front_depth/  16-bit PNG, aligned to the colour images
  FOLDER/take1/description.txt  optional: what it does, in place of --description"""
_BACKEND = "a backend's name, or my_robot.py:make_env"
_SAFETY_SETTINGS = "rlbench.scene_bounds (narrower), .max_step, .max_tilt, .max_turn, .check_calibration"
_DEMO_SETTINGS = (
    "as for train: rlbench.keypoints.*, .depth_scale, .gripper_threshold, .scene_bounds, .cameras, ..."
)


def command(argv: Sequence[str] | None = None) -> None:
    """`main`, as a process of its own."""
    exit_with(main(argv))


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status: 2 for a user's mistake, 1 if their own code raised."""
    arguments = _parse(argv)
    if "OMP_WAIT_POLICY" not in os.environ:
        # By default an idle torch thread spins for milliseconds, on a core that a busy thread may need.
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    try:
        arguments.run(arguments)
        print(end="", flush=True)
    except KeyboardInterrupt:
        print("armkit: interrupted", file=sys.stderr)
        return 130
    except Interrupted as stop:
        return stop.status
    except Exception as error:
        if (status := _explain(error)) is None:
            raise
        return status
    return 0


def _explain(error: Exception) -> int | None:
    """Say what went wrong and return the exit status; None for an error that is armkit's own fault."""
    if theirs := users_traceback(error):
        print(theirs, file=sys.stderr)
        return 1
    match error:
        case ArmkitError():
            return _fail(str(error))
        case ModuleNotFoundError(name=str(name)) if not name.startswith("armkit"):
            return _fail(
                f"This command needs the package '{name}', which {sys.executable} cannot import. "
                "In a checkout, run `make setup` and then `source .venv/bin/activate`."
            )
        case BrokenPipeError():
            # The reader has left, as `| head` does.
            discard_output(sys.stdout)
            return 141
        case OSError() if error.errno in NO_ROOM:
            return _fail(
                f"Cannot write {error.filename or 'the output'}: {error.strerror}. Make room, and try again."
            )
        case OSError() if error.filename is not None:
            return _fail(f"Cannot use {error.filename}: {error.strerror}.")
    return None


def _fail(message: str) -> int:
    with suppress(OSError):
        print(f"armkit: {message}", file=sys.stderr)
    return 2


def _version() -> str:
    try:
        return metadata.version("armkit")
    except metadata.PackageNotFoundError:
        return "(a checkout that is not installed)"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="armkit", description="Teach a robot arm a task from a few demonstrations."
    )
    parser.add_argument("--version", action="version", version=f"armkit {_version()}")
    verbs = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_train(verbs.add_parser("train", help="train an agent"))
    _add_eval(verbs.add_parser("eval", help="score saved weights on unseen scenes"))
    _add_import_weights(
        verbs.add_parser("import-weights", help="make a checkpoint of the published ARM's weights")
    )
    demos = verbs.add_parser("demos", help="record, import, export, inspect, calibrate or replay demos")
    demo_verbs = demos.add_subparsers(required=True, metavar="COMMAND")
    _add_generate(demo_verbs.add_parser("generate", help="record scripted demos in RLBench's layout"))
    _add_import_demos(
        demo_verbs.add_parser(
            "import", help="make demos of ROS bags, LeRobot, robomimic, or images and a CSV"
        )
    )
    _add_export_demos(demo_verbs.add_parser("export", help="write demos as a LeRobot data set"))
    _add_calibrate(
        demo_verbs.add_parser("calibrate", help="fit fixed cameras' extrinsics to the gripper's motion")
    )
    _add_inspect(
        demo_verbs.add_parser("inspect", help="check demos and their calibration, and list keypoints")
    )
    _add_replay(demo_verbs.add_parser("replay", help="see how often demos' keypoints alone solve the task"))
    _add_check(verbs.add_parser("check", help="test your own task or environment before any training"))
    _add_report(verbs.add_parser("report", help="compare runs in one HTML page"))
    _add_doctor(verbs.add_parser("doctor", help="say which devices and backends work, and what is missing"))
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    # argparse leaves over the overrides that come after a flag.
    arguments, rest = parser.parse_known_args(argv)
    if hasattr(arguments, "overrides") and not any(word.startswith("-") for word in rest):
        arguments.overrides += rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments


def _add_train(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = _TRAIN_EXAMPLES
    parser.set_defaults(run=commands.train)
    add = parser.add_argument
    add("overrides", nargs="*", default=[], metavar="KEY=VALUE", help="settings, as in Hydra")
    add("--config", type=_path, metavar="FILE", help="your own YAML file, or a run's config.yaml")
    add("-m", "--multirun", action="store_true", help="run every combination of comma-separated values")
    add("--dry-run", action="store_true", help="check and print each run's config, and train nothing")


def _add_eval(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=commands.evaluate, **vars(EvalOptions()))
    add = parser.add_argument
    add("path", type=_path, metavar="PATH", help="a run or a checkpoint")
    add("overrides", nargs="*", default=[], metavar="KEY=VALUE", help=_SAFETY_SETTINGS)
    add("--checkpoint", metavar="best|last|all|N", help="which to score (default: %(default)s)")
    add("--episodes", type=_at_least(1), metavar="N", help="scenes to try (default: %(default)s)")
    add("--seed", type=_at_least(0), metavar="S", help="picks the scenes (default: %(default)s)")
    add("--demos", type=_path, metavar="DIR", help="draw and score its predictions on these demos")
    add("--scenes", type=_path, metavar="DIR", help="start from the scenes of these stored demos")
    add("--method", metavar="NAME", help="act as this method, such as QTE with the weights of C2FARM")
    add("--backend", metavar="NAME", help=f"where to score it: {_BACKEND} (default: the run's)")
    add("--task", metavar="T", help="another task, or the file of your own (default: the run's)")
    add("--variation", type=_at_least(0), metavar="N", help="this one alone (default: those of its demos)")
    add("--goal", metavar="SENTENCE", help="give the policy this goal in every scene or demo")
    add("--encoder", metavar="NAME", help="where its sentence encoder is now: a folder, or a name on the hub")
    add(
        "--perturb",
        action="append",
        metavar="FACTORS",
        help="also score under each of light,table,depth,camera,clutter,miss,slip that is named; "
        "light+miss is both at once; or say each, or all for all at once",
    )
    add("--video", action="store_true", help="write MP4s with the attention map")
    add("--sampled", action="store_true", help="sample actions instead of taking the most likely")
    add("--workers", type=_at_least(1), metavar="N", help="processes to use (default: %(default)s)")
    add("--worker-timeout", type=_seconds, metavar="S", help="for a worker's episode (default: the run's)")
    add("--watch", action="store_true", help="follow a live run and score each new checkpoint")
    add("--json", action="store_true", help="print one JSON document")


def _add_import_weights(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A setting that is not given comes from the run's Hydra config, or is the published default."
    )
    parser.set_defaults(run=commands.import_weights)
    add = parser.add_argument
    add("path", type=_path, metavar="DIR", help="a weights/<N> folder, or a run to take the latest of")
    add("--out", type=_path, required=True, metavar="DIR", help="the checkpoint to write")
    add("--config", type=_path, metavar="FILE", help="the run's .hydra/config.yaml, if not above DIR")
    add("--action-bounds", type=_path, metavar="FILE", help="its action_min_max.pkl, if not above DIR")
    add("--task", metavar="T", help="the RLBench task")
    add("--camera", metavar="NAME", help="the camera that the policy saw")
    add("--resolution", type=_at_least(1), nargs=2, metavar=("WIDTH", "HEIGHT"), help="its image size")
    add("--episode-length", type=_at_least(1), metavar="N", help="rlbench.episode_length in training")
    add("--activation", metavar="NAME", help="method.activation in training")
    add("--crop-shape", type=_at_least(1), nargs=2, metavar=("HEIGHT", "WIDTH"), help="method.crop_shape")


def _add_generate(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=commands.generate)
    add = parser.add_argument
    add("--task", required=True, metavar="T", help="a task of the backend, or the file of your own")
    add("--backend", default="mujoco", metavar="NAME", help="one that has an expert (default: mujoco)")
    add("--variation", default="0", metavar="N|all", help="all spreads the demos evenly (default: 0)")
    add("--episodes", type=_at_least(1), default=10, metavar="N", help="demos to record (default: 10)")
    add("--out", type=_path, required=True, metavar="DIR", help="the data root to write into")
    add("--cameras", nargs="+", metavar="NAME", help="cameras to record (default: all of the backend's)")
    add(
        "--resolution",
        type=_at_least(1),
        nargs=2,
        default=(128, 128),
        metavar=("WIDTH", "HEIGHT"),
        help="image size (default: 128 128)",
    )
    add("--seed", type=_at_least(0), default=0, metavar="S", help="picks the scenes (default: 0)")


def _add_import_demos(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = _IMPORT_LAYOUT
    parser.set_defaults(run=commands.import_demos)
    lengths, times = ("m", "cm", "mm"), ("s", "ms", "us", "ns")
    add = parser.add_argument
    add("path", type=_path, metavar="SOURCE", help="a folder or a file, as listed below; never changed")
    add("--task", required=True, metavar="T", help="the name to train it by")
    add("--out", type=_path, required=True, metavar="DIR", help="the data root to write into")
    add("--variation", type=_at_least(0), metavar="N", help="of the task (default: as exported, or 0)")
    add("--description", action="append", default=[], metavar="TEXT", help="what the demos do; repeatable")
    add("--append", action="store_true", help="add the episodes that are not there yet")
    add("--sheet", type=_path, metavar="FILE.png", help="the contact sheet (default: beside the episodes)")
    add("--json", action="store_true", help="print the inspection as one JSON document")
    add = parser.add_argument_group("the arm").add_argument
    add("--position-columns", nargs=3, metavar="NAME", help="(default: x y z)")
    add("--position-unit", choices=lengths, help="(default: m)")
    add("--rotation", metavar="KIND", help="xyzw (default), wxyz, rotvec, or euler-xyz with any axes")
    add("--rotation-columns", nargs="+", metavar="NAME", help="in the order of --rotation")
    add(
        "--angle-unit",
        choices=("rad", "deg"),
        help="needed with rotvec and euler; for joints, rad by default",
    )
    add("--gripper-column", "--gripper-joint", metavar="NAME", help="a flag or a width; or none")
    add("--gripper-range", type=float, nargs=2, metavar=("CLOSED", "OPEN"), help="scale these to 0 and 1")
    add("--finger-columns", nargs="+", metavar="NAME", help="the gripper's joints, if any")
    add("--velocity-columns", nargs="+", metavar="NAME", help="the arm's joint speeds in rad/s")
    add("--urdf", type=_path, metavar="FILE", help="compute the poses from joint angles")
    add("--joint-columns", nargs="+", metavar="NAME", help="from base to tool (default: the URDF's names)")
    add("--tool-link", metavar="NAME", help="the link or /tf frame between the fingertips")
    add("--base-link", metavar="NAME", help="the link or /tf frame that is the world (default: the root)")
    add = parser.add_argument_group("cameras").add_argument
    add(
        "--camera",
        nargs=3,
        action="append",
        metavar=("NAME", "COLOUR", "DEPTH"),
        help="a camera's topics or features; repeatable",
    )
    add(
        "--calibration",
        type=_path,
        metavar="FILE",
        help="(default: FOLDER/calibration.json, or the source's own)",
    )
    add("--extrinsics", choices=("camera-to-world", "world-to-camera"), help="(default: camera-to-world)")
    add("--extrinsics-unit", choices=lengths, help="of their shift (default: m)")
    add("--camera-axes", choices=("opencv", "opengl", "ros"), help="ros: x forward, z up (default: opencv)")
    add(
        "--depth-scale",
        metavar="N",
        help="counts in a metre, or {front:N,wrist:N} (default: as the source says, or 1000)",
    )
    add("--no-calibration-check", action="store_true", help="import even if the calibration looks wrong")
    add = parser.add_argument_group("matching poses to images").add_argument
    add("--match", choices=("auto", "order", "time"), help="auto (default): by time if both have times")
    add("--time-column", metavar="NAME", help="(default: time or timestamp, if there is one)")
    add("--time-unit", choices=times, help="of that column (default: as its name says, or s)")
    add("--image-time-unit", choices=times, help="of the images' names (default: the same)")
    add("--tolerance", type=_seconds, metavar="S", help="in seconds (default: 0.05)")
    add = parser.add_argument_group("ROS bags").add_argument
    add("--max-gap", type=_seconds, metavar="S", help="the most seconds to interpolate over (default: 0.25)")
    add("--clock", choices=("stamps", "recorder"), help="whose times to use (default: the messages' stamps)")
    add("--joint-topics", nargs="+", metavar="TOPIC", help="the JointState topics to read (default: all)")
    parser.add_argument_group("robomimic").add_argument("--split", metavar="NAME", help="one under mask/")


def _add_stored_demos(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", type=_path, metavar="PATH", help="a data root, task, variation or episode folder")
    add("overrides", nargs="*", default=[], metavar="KEY=VALUE", help=_DEMO_SETTINGS)
    add("--json", action="store_true", help="print one JSON document")


def _add_export_demos(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=commands.export_demos)
    _add_stored_demos(parser)
    add = parser.add_argument
    add("--format", type=str.lower, choices=("lerobot",), default="lerobot", help="(default: lerobot)")
    add("--out", type=_path, required=True, metavar="DIR", help="the new data set's folder")
    add(
        "--fps",
        type=_at_least(1),
        default=20,
        metavar="N",
        help="as recorded, since demos store no times (default: 20)",
    )


def _add_calibrate(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=commands.calibrate)
    _add_stored_demos(parser)
    parser.add_argument(
        "--out", type=_path, required=True, metavar="DIR", help="a new data root, for the corrected copy"
    )


def _add_inspect(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=commands.inspect)
    _add_stored_demos(parser)
    parser.add_argument(
        "--sheet", type=_path, metavar="FILE.png", help="draw the keypoints and the gripper's path"
    )


def _add_replay(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=commands.replay)
    _add_stored_demos(parser)
    add = parser.add_argument
    add("--backend", metavar="NAME", help="as rlbench.backend (default: mujoco, or the demos' own)")
    add("--task", metavar="FILE.py", help="the file of your own task, if the demos show one")


def _add_check(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=commands.check)
    add = parser.add_argument
    add("target", metavar="TASK_OR_BACKEND", help=f"a task's name or file; {_BACKEND}")
    add("overrides", nargs="*", default=[], metavar="KEY=VALUE", help="rlbench.* settings, as for train")
    add("-y", "--yes", action="store_true", help="move the arm without asking first")
    add(
        "--scenes",
        type=_at_least(2),
        default=100,
        metavar="N",
        help="for a task's honesty table (default: 100)",
    )
    add("--json", action="store_true", help="print one JSON document")


def _add_report(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=commands.report)
    add = parser.add_argument
    add("paths", type=_path, nargs="+", metavar="PATH", help="runs, or folders that hold runs")
    add("--out", type=_path, default="report.html", metavar="FILE", help="the page (default: report.html)")
    add("--csv", action="store_true", help="also print the comparison table as CSV")
    add(
        "--export",
        type=_path,
        metavar="DIR",
        help="also save each table as CSV and LaTeX, each figure as PDF",
    )
    add("--baseline", type=_path, metavar="RUN", help="compare the others with this one's experiment alone")
    add(
        "--name",
        nargs=2,
        action="append",
        default=[],
        metavar=("RUN", "NAME"),
        help="call the experiment of this run or folder by that name; may be repeated",
    )


def _add_doctor(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=commands.doctor)
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def _path(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise argparse.ArgumentTypeError(f"'{text}' names an unknown home folder") from None


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a number of seconds above 0, not '{text}'")


def _at_least(least: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"must be a whole number from {least} up, not '{text}'")
        return int(text)

    return read
