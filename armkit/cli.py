"""The `armkit` command: its arguments, and how it ends."""

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from armkit import commands
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import NO_ROOM, discard_output

_TRAIN_EXAMPLES = """examples:
  armkit train method=ARM rlbench.task=reach_target
  armkit train rlbench.backend=none rlbench.demo_path=~/demos rlbench.task=open_drawer
  armkit train -m method.discount=0.9,0.99 framework.seeds=3
  armkit train --dry-run      (lists every setting)"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status: 2 for a user's mistake."""
    arguments = _parse(argv)
    try:
        arguments.run(arguments)
        print(end="", flush=True)
    except ArmkitError as error:
        return _fail(str(error))
    except ModuleNotFoundError as error:
        if not error.name or error.name.startswith("armkit"):
            raise
        return _fail(
            f"This command needs the package '{error.name}', which {sys.executable} cannot import. "
            "In a checkout, run `make setup` and then `source .venv/bin/activate`."
        )
    except BrokenPipeError:
        # The reader has left, as `| head` does.
        discard_output(sys.stdout)
        return 141
    except OSError as error:
        if error.errno in NO_ROOM:
            return _fail(
                f"Cannot write {error.filename or 'the output'}: {error.strerror}. Make room, and try again."
            )
        if error.filename is None:
            raise
        return _fail(f"Cannot use {error.filename}: {error.strerror}.")
    except KeyboardInterrupt:
        print("armkit: interrupted", file=sys.stderr)
        return 130
    return 0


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
    _add_import(verbs.add_parser("import-weights", help="make a checkpoint of the published ARM's weights"))
    demos = verbs.add_parser("demos", help="record, inspect or replay demos")
    demo_verbs = demos.add_subparsers(required=True, metavar="COMMAND")
    _add_generate(demo_verbs.add_parser("generate", help="record scripted demos in RLBench's layout"))
    _add_inspect(demo_verbs.add_parser("inspect", help="check demos and list their keypoints"))
    _add_replay(demo_verbs.add_parser("replay", help="see how often demos' keypoints alone solve the task"))
    _add_report(verbs.add_parser("report", help="compare runs in one HTML page"))
    _add_doctor(verbs.add_parser("doctor", help="say which devices and backends work, and what is missing"))
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    # argparse leaves over the overrides that come after a flag.
    arguments, rest = parser.parse_known_args(argv)
    if arguments.run is commands.train and not any(word.startswith("-") for word in rest):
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
    parser.set_defaults(run=commands.evaluate)
    add = parser.add_argument
    add("path", type=_path, metavar="PATH", help="a run or a checkpoint")
    add("--checkpoint", default="best", metavar="best|last|all|N", help="which to score (default: best)")
    add("--episodes", type=_at_least(1), default=100, metavar="N", help="scenes to try (default: 100)")
    add("--seed", type=_at_least(0), default=0, metavar="S", help="picks the scenes (default: 0)")
    add("--demos", type=_path, metavar="DIR", help="compare with these demos' keypoints, in no simulator")
    add("--scenes", type=_path, metavar="DIR", help="start from the scenes of these stored demos")
    add("--method", metavar="NAME", help="act as this method, such as QTE with the weights of C2FARM")
    add("--video", action="store_true", help="write MP4s with the attention map")
    add("--sampled", action="store_true", help="sample actions instead of taking the most likely")
    add("--workers", type=_at_least(1), default=1, metavar="N", help="processes to use (default: 1)")
    add("--worker-timeout", type=_seconds, metavar="S", help="for a worker's episode (default: the run's)")
    add("--watch", action="store_true", help="follow a live run and score each new checkpoint")
    add("--json", action="store_true", help="print one JSON document")


def _add_import(parser: argparse.ArgumentParser) -> None:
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
    add("--task", required=True, metavar="T", help="a task of the embedded simulator")
    add("--episodes", type=_at_least(1), default=10, metavar="N", help="demos to record (default: 10)")
    add("--out", type=_path, required=True, metavar="DIR", help="the data root to write into")
    add("--cameras", nargs="+", metavar="NAME", help="cameras to record (default: all five)")
    add(
        "--resolution",
        type=_at_least(1),
        nargs=2,
        default=(128, 128),
        metavar=("WIDTH", "HEIGHT"),
        help="image size (default: 128 128)",
    )
    add("--seed", type=_at_least(0), default=0, metavar="S", help="picks the scenes (default: 0)")


def _add_inspect(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=commands.inspect)
    add = parser.add_argument
    add("path", type=_path, metavar="PATH", help="a data root, task, variation or episode folder")
    add("--json", action="store_true", help="print one JSON document")
    add("--sheet", type=_path, metavar="FILE.png", help="draw the keypoints and pixel targets")


def _add_replay(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=commands.replay)
    add = parser.add_argument
    add("path", type=_path, metavar="PATH", help="a data root, task, variation or episode folder")
    add("--backend", default="mujoco", metavar="NAME", help="as rlbench.backend (default: mujoco)")
    add("--json", action="store_true", help="print one JSON document")


def _add_report(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=commands.report)
    add = parser.add_argument
    add("paths", type=_path, nargs="+", metavar="PATH", help="runs, or folders that hold runs")
    add("--out", type=_path, default="report.html", metavar="FILE", help="the page (default: report.html)")
    add("--csv", action="store_true", help="also print the comparison table as CSV")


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
