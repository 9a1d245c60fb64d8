"""Everything that armkit does on a GPU, as one JSON file: `make gpu-check`. It needs no network.

First, side by side: the GPU tests, and for each method a short run that is resumed, then scored on the CPU.
Then, one at a time: the updates' speed. Each step has a process of its own, so a failure costs no other step.
"""

import argparse
import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from armkit.agents.common.compute import Compute  # noqa: E402
from armkit.agents.methods import built_in  # noqa: E402
from armkit.helpers.devices import checked_device  # noqa: E402
from armkit.helpers.errors import ArmkitError  # noqa: E402
from armkit.helpers.files import write_atomically  # noqa: E402
from armkit.helpers.memory import usable_cores  # noqa: E402

VARIANTS = {
    "plain": Compute(precision="float32"),
    "ours": Compute(),
    "bf16": Compute(precision="bf16"),
    "compiled": Compute(compile=True),
    "compiled bf16": Compute(compile=True, precision="bf16"),
}
"""The published update's `plain` is `plain_arm.py`. The fast one's is ours, without TF32."""
SIDE_BY_SIDE = ["tests", *(f"run {method}" for method in built_in())]
ALONE = ["update paper", "update fast"]
_SMALL = ["rlbench.camera_resolution=[32,32]", "rlbench.episode_length=3", "replay.batch_size=4"]
_SHOWN_LINES = 40


def require(holds: object, failure: str) -> None:
    if not holds:
        sys.exit(failure)


def run_tests(device: str, folder: Path) -> dict[str, Any]:
    files = [path for path in (ROOT / "tests").rglob("test_*.py") if "pytest.mark.gpu" in path.read_text()]
    # Most of their time goes to compiling.
    processes = min(usable_cores() // 2, 6) if device == "cuda" else 0
    command = ["pytest", "-q", "-m", "gpu", f"-n{processes}", f"--junitxml={folder / 'tests.xml'}", *files]
    status = subprocess.run([sys.executable, "-m", *command], cwd=ROOT).returncode
    require(status == 0, f"pytest ended with status {status}.")
    (suite,) = ElementTree.parse(folder / "tests.xml").getroot()
    skipped = {case.get("name"): why.get("message") for case in suite for why in case.iter("skipped")}
    passed = int(suite.attrib["tests"]) - int(suite.attrib["skipped"])
    require(passed or device == "cpu", "Every GPU test was skipped.")
    return {"passed": passed, "skipped": skipped}


def run_method(device: str, folder: Path, method: str) -> dict[str, Any]:
    import armkit

    half, episodes = (150, 10) if device == "cuda" else (3, 1)
    settings = [
        *(f"method={method}", "rlbench.task=reach_target", "rlbench.demos=2", *_SMALL * (device == "cpu")),
        *(f"framework.logdir={folder}", f"framework.gpu={0 if device == 'cuda' else 'null'}"),
        f"framework.demo_iterations={half // 2}",
        *[f"method.lr_decay_updates={2 * half}"] * (method not in ("SAC", "TD3")),
        *(f"framework.eval_episodes={episodes}", f"framework.test_episodes={episodes}"),
        *("framework.resume=true", f"framework.videos={int(device == 'cuda')}"),
    ]
    for updates in (half, 2 * half):
        run = armkit.train([*settings, f"framework.training_iterations={updates}"])
    require(f"Resuming from update {half}" in (run / "train.log").read_text(), "The run did not resume.")
    command = [sys.executable, "-m", "armkit", "eval", run, "--json", f"--episodes={episodes}"]
    scored = subprocess.check_output(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    test, on_cpu = json.loads((run / "result.json").read_text()), json.loads(scored)
    trained_on = json.loads((run / "run.json").read_text())["device"]
    require(trained_on.startswith(device), f"The run used {trained_on}.")
    require(
        on_cpu["device"] == "cpu" and len(on_cpu["episodes"]) == episodes, "It was not scored on the CPU."
    )
    return {
        "updates": updates,
        "success_rate": test["success_rate"],
        "success_rate_on_cpu": on_cpu["success_rate"],
    }


def run_update(device: str, folder: Path, recipe: str) -> dict[str, Any]:
    import torch

    from benchmarks import update

    count, size = (128, 128) if recipe == "paper" else (update.FAST_BATCH, update.FAST_SIZE)
    repeats, figures = 20, {}
    if device == "cpu":
        count, size, repeats = 2, 32, 1
        torch.compiler.set_stance(force_backend="eager")  # Generating a CPU's code would take minutes.
    for name, compute in VARIANTS.items():
        if device == "cuda":
            gc.collect()
            torch.cuda.reset_peak_memory_stats()
        which = "fast" if recipe == "fast" else "plain" if name == "plain" else "ours"
        figures[name] = update.measure(which, count, device, compute, repeats, size)
        figures[name]["speed_up"] = figures["plain"]["seconds"] / figures[name]["seconds"]
        write_figures(folder, figures)
    return {"batch": count, "image_size": size, "code_generated": device == "cuda", **figures}


def write_figures(folder: Path, figures: dict[str, Any]) -> None:
    write_atomically(folder / "figures.json", json.dumps(figures).encode())


def in_own_process(step: str, device: str, scratch: Path, deadline: float) -> dict[str, Any]:
    folder, start = scratch / step, time.monotonic()
    folder.mkdir()
    environment = os.environ | {"ARMKIT_CACHE": str(scratch / "cache"), "OMP_NUM_THREADS": "1"}
    if device == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    command = [sys.executable, __file__, f"--device={device}", f"--step={step}", f"--out={folder}"]
    with (folder / "output").open("wb") as output:
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output, process_group=0)
    try:
        outcome = "failed" if process.wait(max(deadline - start, 0)) else "ok"
    except subprocess.TimeoutExpired:
        outcome = "out of time"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    record: dict[str, Any] = {"step": step, "outcome": outcome, "seconds": round(time.monotonic() - start, 1)}
    with suppress(FileNotFoundError):
        record["figures"] = json.loads((folder / "figures.json").read_text())
    if outcome != "ok":
        record["output"] = (folder / "output").read_text(errors="replace").splitlines()[-_SHOWN_LINES:]
    print(f"{step}: {outcome} ({record['seconds']} s)", flush=True)
    return record


def check(device: str, out: Path, minutes: float) -> bool:
    import torch

    deadline = time.monotonic() + 60 * minutes
    checked_device(device)
    name = torch.cuda.get_device_name() if device == "cuda" else "cpu"
    document: dict[str, Any] = {"format_version": 1, "device": name, "torch": torch.__version__, "ok": False}
    write_atomically(out, json.dumps(document).encode())  # Now, in case it cannot be written.
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(usable_cores()) as pool:

        def run(step: str) -> dict[str, Any]:
            return in_own_process(step, device, Path(scratch), deadline)

        steps = list(pool.map(run, SIDE_BY_SIDE))
        steps += map(run, ALONE)
    document |= {"ok": all(step["outcome"] == "ok" for step in steps), "steps": steps}
    write_atomically(out, json.dumps(document, indent=2).encode())
    print(f"{'Every step passed' if document['ok'] else 'A step did not pass'}. See {out}.")
    return document["ok"]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu runs each step small")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--minutes", type=float, default=9.5, help="then the unfinished steps are ended")
    parser.add_argument("--step", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        kind, *arguments = options.step.split()
        step: Any = {"tests": run_tests, "run": run_method, "update": run_update}[kind]
        write_figures(options.out, step(options.device, options.out, *arguments))
        return 0
    try:
        return 0 if check(options.device, options.out, options.minutes) else 1
    except (ArmkitError, OSError) as error:
        parser.error(str(error).replace("device='cpu'", "DEVICE=cpu"))


if __name__ == "__main__":
    sys.exit(main())
