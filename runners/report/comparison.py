"""The tables that compare experiments. Success is the final test's, since validation is biased upwards."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from armkit.envs.identity import same_env
from armkit.envs.perturbations import FACTORS
from armkit.runners.evaluate.failures import KINDS, in_words
from armkit.runners.evaluate.timing import UNITS
from armkit.runners.report.estimates import cells, errors, success, success_over_tasks, successes_by_scene
from armkit.runners.report.runs import Experiment
from armkit.runners.report.scores import VALIDATION
from armkit.runners.report.statistics import ENOUGH_SEEDS, Estimate, lead
from armkit.runners.report.table import Row, Table, number, text
from armkit.runners.train.config import OUTPUT_SETTINGS

_MOST_IN_ALL_PAIRS = 4
_EXPERIMENT, _SEEDS = text("Experiment", "experiment"), number("Seeds", "seeds")
_EPISODES, _SUCCESS = number("Episodes", "episodes"), number("Success", "success", ".1%")
_POSITION = number("Position error (mm)", "position_error_m", ".1f", 1000)
_BLIND_POSITION = number("Blind (mm)", "blind_position_error_m", ".1f", 1000)
_WITHHELD = " An experiment has no success rate while the final test of one of its runs is unfinished."
_OVER_SEEDS = "Means over training seeds. With two or more, a 95% interval covers both seeds and scenes."


def summary_rows(experiments: Sequence[Experiment]) -> list[Row]:
    """What `--csv` prints."""
    rows = []
    for experiment in experiments:
        runs, tests = experiment.runs, experiment.tests
        rates = [score.success_rate for _, score in tests]
        tested = success(tests)
        row = {
            "task": experiment.task,
            "method": experiment.method,
            "recipe": experiment.settings["recipe"],
            "backend": experiment.backend,
            "differences": experiment.differences,
            "runs": len(runs),
            "tested_runs": sum(run.evaluations.test is not None for run in runs),
            "success_mean": tested and tested.mean,
            "success_min": min(rates, default=None),
            "success_max": max(rates, default=None),
            "invalid_action_rate": _mean(score.invalid_action_rate for _, score in tests),
            "updates": _mean(run.total("update") for run in runs),
            "env_steps": _mean(run.total("env_steps") for run in runs),
            "seconds": _mean(run.total("seconds") for run in runs),
        }
        for name in conditions(experiments):
            row[f"success_{name}"] = (found := _perturbed(experiment, name)) and found.mean
        low, high = (tested and tested.interval) or (None, None)
        row |= {"success_low": low, "success_high": high} | errors(experiment, VALIDATION)
        row["unfinished_tests"] = experiment.unfinished_tests
        rows.append(row | {"seeds": tested.seeds if tested else row["seeds"], "experiment": experiment.label})
    return rows


def conditions(experiments: Sequence[Experiment]) -> list[str]:
    """The perturbations under which any run was scored: single factors first."""
    found = {name for each in experiments for run in each.runs for name in run.evaluations.perturbed}
    return sorted(found, key=lambda name: ("+" in name, [FACTORS.index(each) for each in name.split("+")]))


def others(experiments: Sequence[Experiment]) -> list[str]:
    names = (name for each in experiments for run in each.runs for name in run.evaluations.others)
    return list(dict.fromkeys(names))


def overview(experiments: Sequence[Experiment]) -> Table:
    rows: dict[str, Row] = {each.task: {"task": each.task} for each in experiments}
    by_label: dict[str, list[Experiment]] = {}
    for each in experiments:
        rows[each.task] |= cells(each.label, success(each.tests))
        by_label.setdefault(each.label, []).append(each)
    means: Row = {}
    for label, own in by_label.items():
        # Only a mean over the same tasks can be compared.
        if len(own) == len(rows) and (mean := success_over_tasks(own)):
            means |= cells(label, mean)
    note = f"Success in the final test. {_OVER_SEEDS} Only an experiment that has every task gets a mean."
    if any(each.unfinished_tests for each in experiments):
        note += _WITHHELD
    return Table(
        "overview",
        "All tasks",
        note,
        [*rows.values(), *([{"task": "Mean", **means}] if means else [])],
        [text("Task", "task"), *(number(label, label, ".1%") for label in by_label)],
    )


def comparison(experiments: Sequence[Experiment]) -> Table:
    rows = [{"experiment": row["experiment"], **row} for row in summary_rows(experiments)]
    note = f"Success is that of each run's best checkpoint, on unseen scenes. {_OVER_SEEDS}"
    if any(row["position_error_m"] is not None for row in rows):
        note += " Errors are on the held-out demos that chose that checkpoint, so they flatter it a little."
    if any(0 < (row["seeds"] or 0) < ENOUGH_SEEDS for row in rows):
        note += f" Under {ENOUGH_SEEDS} are too few seeds to rule out chance; see framework.seeds."
    unfinished = []
    if any(row["unfinished_tests"] for row in rows):
        note += _WITHHELD
        unfinished = [number("Unfinished tests", "unfinished_tests")]
    if not all(row["seeds"] or row["unfinished_tests"] for row in rows):
        note += (
            " A run with no simulator has a score once it is given rlbench.holdout or armkit eval --demos."
        )
    columns = [
        *(_EXPERIMENT, number("Runs", "runs"), number("Seeds scored", "seeds"), *unfinished),
        number("Success", "success", ".1%", mean="success_mean"),
        *(number("Lowest", "success_min", ".1%"), number("Highest", "success_max", ".1%")),
        *(number("Invalid actions", "invalid_action_rate", ".1%"), _POSITION, _BLIND_POSITION),
        *(number("Updates", "updates"), number("Environment steps", "env_steps")),
        number("Minutes", "seconds", ",.1f", 1 / 60),
    ]
    return Table("comparison", "Comparison", note, rows, columns)


def times(experiments: Sequence[Experiment]) -> Table:
    rows = [
        {
            "experiment": experiment.label,
            "unit": unit.replace("_", " "),
            "policy": _mean(score.time_to_success[unit] for score in scores),
            "demos": _mean(score.time_of_demos[unit] for score in scores if unit in score.time_of_demos),
        }
        for experiment in experiments
        for unit in UNITS
        if (scores := [score for _, score in experiment.tests if unit in score.time_to_success])
    ]
    columns = [
        _EXPERIMENT,
        text("Unit", "unit"),
        number("Policy", "policy", ".1f"),
        number("Demos", "demos", ".1f"),
    ]
    note = "The mean of the final test's successful episodes, and then over training seeds."
    return Table("times", "Time to success", note, rows, columns)


def unfinished_evaluations(experiments: Sequence[Experiment]) -> Table:
    rows = [
        {"experiment": experiment.label, "seed": run.seed, **each._asdict(), "folder": str(each.folder)}
        for experiment in experiments
        for run in experiment.runs
        for each in run.unfinished
    ]
    columns = [
        *(_EXPERIMENT, number("Seed", "seed", ".0f"), text("Evaluation", "evaluation")),
        *(_EPISODES, number("Succeeded", "succeeded"), number("Aborted", "aborted")),
        *(number("Failed otherwise", "failed_otherwise"), text("Folder", "folder")),
    ]
    note = (
        "A robot's episodes so far, which are in no other table. An episode that is under way shows as "
        "aborted. To finish one, resume the run, or give the same armkit eval again."
    )
    return Table("unfinished", "Unfinished evaluations", note, rows, columns)


def paired(experiments: Sequence[Experiment], baseline: Experiment | None) -> Table:
    successes = {e.label: scenes for e in experiments if any((scenes := successes_by_scene(e)).values())}
    where = {each.label: each.environment for each in experiments}
    pairs = list(itertools.combinations(successes, 2))
    if baseline or len(successes) > _MOST_IN_ALL_PAIRS:
        against = baseline.label if baseline else min(successes, key=len)
        pairs = [(label, against) for label in successes if label != against and against in successes]
    rows = []
    for first, second in pairs:
        row: Row = {"experiment": first, "against": second}
        found = lead(successes[first], successes[second]) if same_env(where[first], where[second]) else None
        if found:
            row |= {"seeds": found.seeds, "scenes": found.scenes}
            row |= cells("lead", Estimate(found.seeds, found.mean, found.interval))
            row |= {key: getattr(found, key) for key in ("p_seeds", "scenes_won", "scenes_lost", "p_scenes")}
        rows.append(row | {"verdict": found.verdict if found else "no scenes in common"})
    columns = [
        *(_EXPERIMENT, text("Against", "against"), _SEEDS, number("Scenes", "scenes")),
        *(number("Lead (points)", "lead", "+.1f", 100), number("p, seeds", "p_seeds", ".2g")),
        *(number("Scenes won", "scenes_won"), number("Lost", "scenes_lost")),
        *(number("p, scenes", "p_scenes", ".2g"), text("Verdict", "verdict")),
    ]
    note = (
        "On the test scenes that both have. The 95% interval covers both seeds and scenes. A verdict needs "
        f"{ENOUGH_SEEDS} seeds of each, an interval without 0, and a sign test over scenes below 0.05."
    )
    if len(rows) > 1:
        note += " The p-values are not corrected for there being several pairs."
    return Table("paired", "Paired comparison", note, rows, columns)


def differing_settings(experiments: Sequence[Experiment]) -> Table:
    rows = []
    facts = {each.label: each.settings | each.inputs for each in experiments}
    for key in sorted({key for own in facts.values() for key in own} - OUTPUT_SETTINGS):
        values = {label: _typed(own[key]) for label, own in facts.items() if own.get(key, "") != ""}
        if len(set(values.values())) > 1:
            rows.append({"setting": key} | {each.label: values.get(each.label) for each in experiments})
    columns = [text("Setting", "setting"), *(text(each.label, each.label) for each in experiments)]
    note = (
        "A setting that only one of the methods has is not listed. Code and demos are given by their digests."
    )
    return Table("settings", "Settings that differ", note, rows, columns)


def errors_on_demos(experiments: Sequence[Experiment]) -> Table:
    rows = [
        {"experiment": each.label, "demos": demos, **errors(each, demos)}
        for each in experiments
        for demos in dict.fromkeys(name for run in each.runs for name in run.evaluations.errors)
    ]
    columns = [
        *(_EXPERIMENT, text("Demos", "demos"), _SEEDS, _POSITION, _BLIND_POSITION),
        number("Rotation error (deg)", "rotation_error_deg", ".1f"),
        number("Blind (deg)", "blind_rotation_error_deg", ".1f"),
        *(number("Gripper wrong", "gripper_error", ".1%"), number("Blind", "blind_gripper_error", ".1%")),
    ]
    note = (
        "From each keypoint to the next, so small errors are not a success rate. The blind policy gives the "
        f"training demos' mean for that keypoint. {_OVER_SEEDS} The scenes here are the demos."
    )
    return Table("errors", "Errors on stored demos", note, rows, columns)


def tasks_and_goals(experiments: Sequence[Experiment]) -> Table:
    rows = []
    for experiment in experiments:
        tests = experiment.tests
        seen = {(each.task, each.variation) for _, test in tests for each in test.outcomes if each.task}
        for task in sorted({task for task, _ in seen}):
            variations = sorted(variation for own, variation in seen if own == task and variation is not None)
            # None stands for the whole task. A task's only variation needs no row of its own.
            for variation in [None, *variations] if len(variations) > 1 else [None]:
                scores = [(seed, part) for seed, test in tests if (part := test.within(task, variation))]
                _, first = scores[0]
                goal = first.outcomes[0].goal if variation is not None or len(variations) == 1 else None
                row = {"experiment": experiment.label, "task": task, "variation": variation, "goal": goal}
                rows.append(row | {"scenes": first.episodes} | cells("success", success(scores)))
    columns = [
        *(_EXPERIMENT, text("Task", "task"), number("Variation", "variation"), text("Example goal", "goal")),
        *(number("Scenes", "scenes"), _SUCCESS),
    ]
    return Table("goals", "Tasks and goals", f"The final test's episodes. {_OVER_SEEDS}", rows, columns)


def perturbations(experiments: Sequence[Experiment]) -> Table:
    names, rows = conditions(experiments), []
    for each in experiments:
        row = {"experiment": each.label, **cells("none", success(each.tests))}
        for name in names:
            found = _perturbed(each, name)
            row |= cells(name, found) | {f"{name}_seeds": found and found.seeds}
        rows.append(row)
    note = f"The tested checkpoint's success in the same scenes, from armkit eval --perturb. {_OVER_SEEDS}"
    rates = [number(name.replace("+", " + "), name, ".1%", no_interval="1 seed") for name in ["none", *names]]
    return Table("perturbations", "Under perturbations", note, rows if names else [], [_EXPERIMENT, *rates])


def other_evaluations(experiments: Sequence[Experiment]) -> Table:
    rows = []
    for each in experiments:
        for name in others([each]):
            scores = [(run.seed, score) for run in each.runs if (score := run.evaluations.others.get(name))]
            found = success(scores)
            row = {"experiment": each.label, "evaluation": name, "seeds": found and found.seeds}
            episodes = sum(score.episodes for _, score in scores)
            rows.append(row | cells("success", found) | {"episodes": episodes})
    columns = [_EXPERIMENT, text("Evaluation", "evaluation"), _SEEDS, _EPISODES, _SUCCESS]
    note = (
        "The best checkpoint in other scenes, backends or tasks, with other goals, or on a robot again; and "
        "a robot's earlier final tests. "
        f"Every repeat of an evaluation counts. {_OVER_SEEDS}"
    )
    return Table("evaluations", "Other evaluations", note, rows, columns)


def failures(experiments: Sequence[Experiment]) -> Table:
    rows, cases = [], [*conditions(experiments), *others(experiments)]
    for experiment, condition in itertools.product(experiments, ["", *cases]):
        outcomes = [each for _, score in experiment.with_steps(condition) for each in score.outcomes]
        kinds = Counter(each.failure for each in outcomes if not each.success)
        if outcomes and (kinds or not condition):
            reasons = Counter(each.invalid_reason for each in outcomes if each.invalid_reason)
            row = {"experiment": experiment.label, "under": (condition or "final test") if cases else None}
            counts = {"episodes": len(outcomes), "failed": kinds.total(), **{k: kinds[k] for k in KINDS}}
            listed = "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common(5))
            rows.append(row | counts | {"invalid_reasons": listed})
    columns = [
        *(_EXPERIMENT, text("Evaluation", "under"), _EPISODES, number("Failed", "failed")),
        *(number(in_words(kind).capitalize(), kind) for kind in KINDS if any(row[kind] for row in rows)),
        text("Why out of reach", "invalid_reasons"),
    ]
    note = "Episodes of all seeds together, by what the arm itself could tell."
    evaluations = [run.evaluations for each in experiments for run in each.runs]
    if any(each.test and not each.with_steps("") for each in evaluations):
        note += " A run that an earlier release tested is counted once armkit eval has scored it again."
    return Table("failures", "Why episodes fail", note, rows, columns)


def stages(experiments: Sequence[Experiment]) -> Table:
    rows, cases, names = [], [*conditions(experiments), *others(experiments)], list[str]()
    for experiment, condition in itertools.product(experiments, ["", *cases]):
        counts = [each for _, score in experiment.with_steps(condition) for each in score.stages]
        tasks = dict.fromkeys(each.task for each in counts)
        for task in tasks:
            passed, episodes = Counter[str](), Counter[str]()
            for each in counts:
                if each.task == task:
                    passed[each.stage] += each.passed
                    episodes[each.stage] += each.episodes
            if len(episodes) > 1:
                names += episodes
                row = {
                    "experiment": experiment.label,
                    "under": (condition or "final test") if cases else None,
                }
                about = {"task": task if len(tasks) > 1 else None, "episodes": max(episodes.values())}
                rows.append(row | about | {name: passed[name] / episodes[name] for name in episodes})
    in_order = sorted(dict.fromkeys(names), key=lambda name: name in ("withdraw", "finish"))
    columns = [
        *(_EXPERIMENT, text("Evaluation", "under"), text("Task", "task"), _EPISODES),
        *(number(name.capitalize(), name, ".0%") for name in in_order),
    ]
    note = "The share of episodes that passed each stage of the demos. Only success passes the last."
    return Table("stages", "How far episodes get", note, rows, columns)


def each_run(experiments: Sequence[Experiment]) -> Table:
    rows = []
    for experiment in experiments:
        for run in experiment.runs:
            row = {"experiment": experiment.label, "folder": str(run.path), "seed": run.seed}
            if test := run.evaluations.test:
                row |= cells("success", Estimate(1, test.success_rate, test.interval))
                row["episodes"] = test.episodes
            row["position_error_m"] = run.evaluations.errors.get(VALIDATION, {}).get("position_error_m")
            rows.append(row | {"updates": run.total("update"), "seconds": run.total("seconds")})
    columns = [
        *(text("Folder", "folder"), number("Seed", "seed", ".0f"), _SUCCESS),
        *(number("Test episodes", "episodes"), _POSITION, number("Updates", "updates")),
        number("Minutes", "seconds", ",.1f", 1 / 60),
    ]
    return Table("runs", "Runs", "An interval here is 95%, over that run's scenes.", rows, columns)


def _perturbed(experiment: Experiment, condition: str) -> Estimate | None:
    return success(experiment.scores(lambda each: each.perturbed.get(condition)))


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _typed(value: object) -> str:
    """A value as it is typed on a command line."""
    if isinstance(value, list):
        return f"[{','.join(map(_typed, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
