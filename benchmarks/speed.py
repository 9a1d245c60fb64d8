"""Whole commands, timed beside those of another commit. It needs Linux, git and a quiet machine.

python benchmarks/speed.py --json                        # everything, against the first release: 25 minutes
python benchmarks/speed.py start-up update --baseline main
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TASKS = ("take_lid_off_saucepan", "pick_and_lift")
Figures = dict[str, Any]


def family(process: int) -> Iterator[int]:
    yield process
    with suppress(OSError):
        for file in Path(f"/proc/{process}/task").glob("*/children"):
            for child in file.read_text().split():
                yield from family(int(child))


def resident_bytes(process: int) -> int:
    """Libraries that two processes share are counted twice."""
    with suppress(OSError):
        return int(Path(f"/proc/{process}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0


def launch(checkout: Path, *arguments: str, status: int = 0) -> Figures:
    """`python launch.py` as a newcomer runs it: with no demos recorded yet, and no threads chosen."""
    environment = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, "launch.py", *arguments, f"framework.logdir={folder}"]
        environment["ARMKIT_CACHE"] = f"{folder}/cache"
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, cwd=checkout, env=environment, stdout=output, stderr=output)
        while process.returncode is None:
            peak = max(peak, sum(map(resident_bytes, family(process.pid))))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5 if time.perf_counter() > start + 10 else 0.02)
        figures: Figures = {"seconds": time.perf_counter() - start, "gigabytes": peak / 1e9}
        if process.returncode != status:
            output.seek(0)
            sys.exit(f"{' '.join(command)} failed in {checkout}:\n{output.read()}")
        for run in Path(folder).glob("*/*/seed0"):
            with (run / "train.csv").open() as file:
                first, *_, last = (float(row["seconds"]) for row in csv.DictReader(file))
            figures["training_seconds"] = last - first
            figures["took"] = (run / "train.log").read_text().partition("Took ")[2].partition("\n")[0]
            with suppress(FileNotFoundError):
                figures["success_rate"] = json.loads((run / "result.json").read_text())["success_rate"]
        return figures


def at_most(name: str, measured: float, target: float, **figures: Figures) -> Figures:
    return {"name": name, "measured": measured, "target": target, "met": measured <= target, **figures}


def beside(name: str, baseline: Figures, ours: Figures, target: float, key: str = "seconds") -> Figures:
    return at_most(
        f"{name}: time, of the baseline's", ours[key] / baseline[key], target, baseline=baseline, ours=ours
    )


def default(baseline: Path) -> Iterator[Figures]:
    for task in TASKS:
        theirs, ours = (launch(each, "method=ARM", f"rlbench.task={task}") for each in (baseline, ROOT))
        yield beside(task, theirs, ours, 1 / 2)
        yield at_most(f"{task}: gigabytes", ours["gigabytes"], 1.0)


def update(baseline: Path) -> Iterator[Figures]:
    """Updates 100 to 400, which come before any practice."""
    settings = ["framework.training_iterations=400", "framework.eval_envs=0", "framework.test_episodes=0"]
    theirs, ours = (launch(each, *settings) for each in (baseline, ROOT))
    yield beside("300 updates", theirs, ours, 1 / 3, "training_seconds")


def c2farm(baseline: Path) -> Iterator[Figures]:
    yield beside("C2FARM", *(launch(each, "method=C2FARM") for each in (baseline, ROOT)), 1 / 1.5)


def busy(baseline: Path) -> Iterator[Figures]:
    """Of this checkout alone."""
    alone = launch(ROOT)
    with ThreadPoolExecutor(2) as pool:
        slower = max(pool.map(launch, [ROOT, ROOT]), key=lambda each: each["seconds"])
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        try:
            hogged = launch(ROOT)
        finally:
            hog.kill()
    for name, run in (("two runs at once", slower), ("beside a busy process", hogged)):
        yield at_most(
            f"{name}: time, of that alone", run["seconds"] / alone["seconds"], 2.3, alone=alone, ours=run
        )


def start_up(baseline: Path) -> Iterator[Figures]:
    for argument, status in (("--dry-run", 0), ("framework.seedz=2", 2)):
        rounds = [[launch(each, argument, status=status) for each in (baseline, ROOT)] for _ in range(5)]
        medians = (statistics.median(run["seconds"] for run in runs) for runs in zip(*rounds, strict=True))
        yield beside(argument, *({"seconds": median} for median in medians), 1 / 3)


PARTS = {"start-up": start_up, "update": update, "default": default, "c2farm": c2farm, "busy": busy}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--baseline", default="f3db697", metavar="COMMIT")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {min(unknown)}; there are {', '.join(PARTS)}")
    archive = subprocess.run(["git", "archive", options.baseline], cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        parser.error(f"git has no commit {options.baseline} here. In a shallow clone: git fetch --unshallow")
    targets = []
    with tempfile.TemporaryDirectory() as baseline:
        subprocess.run(["tar", "-x", "-C", baseline], input=archive.stdout, check=True)
        for part in options.parts or PARTS:
            for target in PARTS[part](Path(baseline)):
                targets.append(target)
                line = "{name}: {measured:.2f} (target {target:.2f}, met: {met})".format(**target)
                print(line, file=sys.stderr if options.json else sys.stdout, flush=True)
    if options.json:
        print(json.dumps({"format_version": 1, "baseline": options.baseline, "targets": targets}, indent=2))


if __name__ == "__main__":
    main()
