"""What each verb of the `armkit` command does. Each imports only what it uses, so `--help` is instant."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import fields
from typing import Any

from armkit.helpers.errors import ArmkitError, require_extra
from armkit.helpers.signals import closing_on_signals
from armkit.runners.evaluate.options import EvalOptions, PolicyOptions


def train(arguments: Namespace) -> None:
    import yaml

    from armkit.conf.plan import plan_jobs, split_cluster

    cluster, overrides = split_cluster(arguments.overrides)
    with redirect_stdout(sys.stderr):  # A user's file may print as it is imported.
        jobs = plan_jobs(
            overrides, config_file=arguments.config, multirun=arguments.multirun, cluster=cluster
        )
    if arguments.dry_run:
        print(yaml.safe_dump_all([job.config.settings() for job in jobs], sort_keys=False), end="")
        if jobs[0].command_cost:
            print(jobs[0].command_cost, file=sys.stderr)
        for job in jobs:
            for cost in dict.fromkeys(words for _, words in job.costs()):
                print(cost, file=sys.stderr)
        return
    from armkit.helpers.console import optional_output
    from armkit.runners.train import run, slurm

    with optional_output():
        if cluster:
            slurm.submit(cluster, jobs)
            return
        for number, job in enumerate(jobs, start=1):
            if len(jobs) > 1:
                print(f"Sweep: {number} of {len(jobs)} {job.sweep_label}".rstrip(), flush=True)
            run.train(job, more_follows=True)


def evaluate(arguments: Namespace) -> None:
    if arguments.overrides:  # Reading them loads Hydra.
        from armkit.conf.overrides import safety_settings
        from armkit.runners.policy.safety import SAFETY_SETTINGS

        arguments.safety = safety_settings(arguments.overrides, SAFETY_SETTINGS)
    if arguments.demos:
        _evaluate_on_demos(arguments)
        return
    with redirect_stdout(sys.stderr if arguments.json else sys.stdout), closing_on_signals():
        from armkit.runners.evaluate import command

        document = command.evaluate(arguments.path, **_flags(arguments, EvalOptions))
    _print(document, command.format_evaluation, arguments)


def _evaluate_on_demos(arguments: Namespace) -> None:
    flags = _flags(arguments, PolicyOptions)
    for option, default in vars(EvalOptions()).items():
        if option not in flags and getattr(arguments, option) != default:
            flag = option.replace("_", "-")
            raise ArmkitError(f"--{flag} is for episodes in a simulator, and --demos runs none. Drop one.")
    with redirect_stdout(sys.stderr):
        from armkit.runners.evaluate.predictions import evaluate_on_demos, format_demo_evaluation

        document = evaluate_on_demos(arguments.path, arguments.demos, **flags)
    _print(document, format_demo_evaluation, arguments)


def import_weights(arguments: Namespace) -> None:
    from armkit.runners.policy.import_weights import import_weights

    flags = {
        "rlbench.task": arguments.task,
        "rlbench.cameras": arguments.camera and [arguments.camera],
        "rlbench.camera_resolution": arguments.resolution,
        "rlbench.episode_length": arguments.episode_length,
        "method.activation": arguments.activation,
        "method.crop_shape": arguments.crop_shape,
    }
    report = import_weights(
        arguments.path,
        arguments.out,
        settings={key: value for key, value in flags.items() if value},
        config=arguments.config,
        bounds=arguments.action_bounds,
    )
    print(report)


def generate(arguments: Namespace) -> None:
    from armkit.envs.backends import env_config
    from armkit.envs.config import RLBENCH_CAMERAS
    from armkit.envs.recording import record_demos
    from armkit.envs.user_code import named
    from armkit.helpers.camera import camera_names

    backend = named(arguments.backend, arguments.task).backend(arguments.backend.lower())
    cameras = arguments.cameras or backend.settings.get("rlbench.cameras", RLBENCH_CAMERAS)
    settings = {
        "task": arguments.task,
        "demos": arguments.episodes,
        "cameras": " ".join(camera_names(cameras)).replace(",", " ").split(),
        "camera_resolution": arguments.resolution,
        "variation": None if arguments.variation == "0" else arguments.variation,
        "goals": arguments.variation.lower() == "all",
    }
    config = env_config(backend, settings)
    with closing_on_signals():
        folder = record_demos(config, arguments.out, seed=arguments.seed, backend=backend)
    print(f"Recorded {arguments.episodes} demo(s) of {config.task} in {folder}")


def import_demos(arguments: Namespace) -> None:
    from armkit.helpers.console import display
    from armkit.helpers.demos.importing import command
    from armkit.helpers.demos.importing.sources import open_source
    from armkit.helpers.demos.inspection import format_table

    destination = _flags(arguments, command.Destination)
    others = {*destination, "path", "json", "run"}
    with display() as bar:
        source = open_source(
            arguments.path, {key: value for key, value in vars(arguments).items() if key not in others}
        )
        document = command.import_demos(source, command.Destination(**destination), bar)
    if arguments.json or document["episodes"]:
        _print(document, format_table, arguments)


def export_demos(arguments: Namespace) -> None:
    require_extra("lerobot", "pyarrow", "Writing a LeRobot data set")
    from armkit.conf.overrides import demo_settings
    from armkit.helpers.console import display
    from armkit.helpers.demos.exporting.command import export_lerobot, format_export

    with display() as bar:
        document = export_lerobot(
            arguments.path, demo_settings(arguments.overrides), arguments.out, arguments.fps, bar
        )
    _print(document, format_export, arguments)


def calibrate(arguments: Namespace) -> None:
    from armkit.conf.overrides import demo_settings
    from armkit.helpers.console import display
    from armkit.helpers.demos.hand_eye.command import calibrate_demos, format_calibration

    with display() as bar:
        document = calibrate_demos(arguments.path, demo_settings(arguments.overrides), arguments.out, bar)
    _print(document, format_calibration, arguments)


def inspect(arguments: Namespace) -> None:
    from armkit.conf.overrides import demo_settings
    from armkit.helpers.console import display
    from armkit.helpers.demos.inspection import contact_sheet, format_table, inspect_demos

    settings = demo_settings(arguments.overrides)
    episodes = settings.episodes(arguments.path)
    with display() as bar:
        bar.begin("Inspecting", len(episodes))
        document = inspect_demos(episodes, settings, tick=bar.advance)
    if arguments.sheet:
        contact_sheet(document, settings, arguments.sheet)
        print(f"Contact sheet: {arguments.sheet}", file=sys.stderr)
    _print(document, format_table, arguments)


def replay(arguments: Namespace) -> None:
    from armkit.conf.overrides import demo_settings
    from armkit.envs.keypoint_replay import default_backend, format_replay, replay_demos
    from armkit.envs.user_code import named

    settings = demo_settings(arguments.overrides)
    with redirect_stdout(sys.stderr), closing_on_signals():
        backend = named(arguments.backend, arguments.task).backend(
            (arguments.backend or default_backend(arguments.path, settings)).lower()
        )
        document = replay_demos(arguments.path, backend=backend, settings=settings)
    _print(document, format_replay, arguments)


def check(arguments: Namespace) -> None:
    from armkit.conf.overrides import env_settings
    from armkit.envs.checks.command import check, format_check, raise_for_mistakes

    with redirect_stdout(sys.stderr), closing_on_signals():
        given = env_settings(arguments.overrides)
        document = check(arguments.target, given, scenes=arguments.scenes, confirmed=arguments.yes)
    _print(document, format_check, arguments)
    raise_for_mistakes(document)


def doctor(arguments: Namespace) -> None:
    from armkit.doctor import diagnose, format_diagnosis

    with redirect_stdout(sys.stderr):
        document = diagnose()
    _print(document, format_diagnosis, arguments)


def report(arguments: Namespace) -> None:
    from armkit.helpers.console import csv_text
    from armkit.runners.report.comparison import summary_rows
    from armkit.runners.report.page import export, write_page
    from armkit.runners.report.runs import read_experiments
    from armkit.runners.report.sections import build_report

    experiments = read_experiments(arguments.paths, arguments.name)
    built, notes = build_report(experiments, arguments.baseline), sys.stderr if arguments.csv else sys.stdout
    write_page(built, arguments.out)
    print(f"Report: {arguments.out}", file=notes)
    if arguments.export:
        export(built, arguments.export)
        print(f"Tables and figures: {arguments.export}", file=notes)
    if arguments.csv:
        print(csv_text(summary_rows(experiments)), end="")


def _flags(arguments: Namespace, options: Any) -> dict[str, Any]:
    """The arguments that are named as the fields of a dataclass."""
    return {field.name: getattr(arguments, field.name) for field in fields(options)}


def _print(document: dict[str, Any], as_text: Callable[[dict[str, Any]], str], arguments: Namespace) -> None:
    print(json.dumps(document, indent=2) if arguments.json else as_text(document), flush=True)
