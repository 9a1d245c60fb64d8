"""What each verb of the `armkit` command does. Each imports only what it uses, so `--help` is instant."""

import json
import sys
from argparse import Namespace
from contextlib import redirect_stdout


def train(arguments: Namespace) -> None:
    import yaml

    from armkit.conf.plan import plan_jobs
    from armkit.helpers.records import to_plain

    jobs = plan_jobs(arguments.overrides, config_file=arguments.config, multirun=arguments.multirun)
    if arguments.dry_run:
        print(yaml.safe_dump_all([to_plain(job.config) for job in jobs], sort_keys=False), end="")
        return

    from armkit.runners import training

    for number, job in enumerate(jobs, start=1):
        if len(jobs) > 1:
            print(f"Sweep: {number} of {len(jobs)} {job.sweep_label}".rstrip(), flush=True)
        training.train(job.config, sweep_label=job.sweep_label)


def evaluate(arguments: Namespace) -> None:
    with redirect_stdout(sys.stderr if arguments.json else sys.stdout):
        from armkit.runners import eval_command

        document = eval_command.evaluate(
            arguments.path,
            checkpoint=arguments.checkpoint,
            episodes=arguments.episodes,
            seed=arguments.seed,
            video=arguments.video,
            sampled=arguments.sampled,
            workers=arguments.workers,
            watch=arguments.watch,
        )
    print(json.dumps(document, indent=2) if arguments.json else eval_command.format_evaluation(document))


def generate(arguments: Namespace) -> None:
    from armkit.envs.recording import generate_demos

    options = {"resolution": tuple(arguments.resolution), "seed": arguments.seed}
    if arguments.cameras:
        options["cameras"] = tuple(" ".join(arguments.cameras).replace(",", " ").split())
    folder = generate_demos(arguments.task, arguments.episodes, arguments.out, **options)
    print(f"Recorded {arguments.episodes} demo(s) of {arguments.task} in {folder}")


def inspect(arguments: Namespace) -> None:
    from armkit.helpers.demo_inspection import contact_sheet, format_table, inspect_demos

    with redirect_stdout(sys.stderr):
        document = inspect_demos(arguments.path)
        if arguments.sheet:
            contact_sheet(arguments.path, arguments.sheet)
            print(f"Contact sheet: {arguments.sheet}")
    print(json.dumps(document, indent=2) if arguments.json else format_table(document))


def doctor(arguments: Namespace) -> None:
    from armkit.doctor import diagnose, format_diagnosis

    with redirect_stdout(sys.stderr):
        document = diagnose()
    print(json.dumps(document, indent=2) if arguments.json else format_diagnosis(document))


def report(arguments: Namespace) -> None:
    from armkit.runners.report import write_report
    from armkit.runners.report_runs import read_experiments
    from armkit.runners.report_table import table_csv

    experiments = read_experiments(arguments.paths)
    write_report(experiments, arguments.out)
    print(f"Report: {arguments.out}", file=sys.stderr if arguments.csv else sys.stdout)
    if arguments.csv:
        print(table_csv(experiments), end="")
