"""Time one update of ARM. That of `recipe=paper`, beside a plain one, needs only torch, NumPy and pydantic.

python benchmarks/update.py --json [--device cuda] [--compile] [--precision bf16]
python benchmarks/update.py --json --recipe fast    # against the machine's matrix rate
"""

import argparse
import json
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from armkit.agents.arm.config import ArmConfig
from armkit.agents.common.compute import Compute
from armkit.agents.methods import create_agent
from armkit.agents.protocol import AgentSpec
from armkit.helpers.observation import ObservationSpec
from benchmarks.plain_arm import PlainArm, Tensors

SPEED_UPS = {"cpu": {32: 2.0, 128: 3.0}, "cuda": {128: 5.0}}
MOST_GIGABYTES = 2.5
FAST_BATCH, FAST_SIZE = 16, 128


def paper_spec(size: int = 128) -> AgentSpec:
    return AgentSpec(
        observation=ObservationSpec(resolution=(size, size)),
        action_min=(-0.3, -0.5, 0.6, -1, -1, -1, 0, 0),
        action_max=(0.7, 0.5, 1.6, 1, 1, 1, 1, 1),
    )


def random_batch(count: int, size: int = 128) -> Tensors:
    """A third of it is terminal."""
    generator = torch.Generator().manual_seed(0)
    terminal = torch.arange(count) % 3 == 1
    batch = {
        "action": torch.rand(count, 8, generator=generator),
        "reward": 100.0 * terminal,
        "terminal": terminal,
        "timeout": torch.zeros_like(terminal),
        "demo": torch.zeros_like(terminal),
        "sampling_probabilities": 0.1 + torch.rand(count, generator=generator),
    }
    image = (count, 1, 3, size, size)
    for suffix in ("", "_tp1"):
        batch[f"front_rgb{suffix}"] = torch.randint(256, image, generator=generator, dtype=torch.uint8)
        batch[f"front_point_cloud{suffix}"] = torch.rand(image, generator=generator)
        batch[f"low_dim_state{suffix}"] = torch.rand(count, 1, 4, generator=generator)
        batch[f"front_pixel_coord{suffix}"] = torch.randint(size, (count, 1, 2), generator=generator)
    return batch


def fast_updater(count: int, size: int, device: str, compute: Compute) -> Callable[[], object]:
    """On a sample of real demos, since its cost depends on what the images show."""
    from armkit.conf.compose import compose_config
    from armkit.helpers.console import display
    from armkit.runners.train.context import Run
    from armkit.runners.train.start import start_afresh
    from armkit.runners.train.stopping import Stop

    sizes = [f"replay.batch_size={count}", f"rlbench.camera_resolution=[{size},{size}]"]
    config = compose_config(["rlbench.task=pick_and_lift", "rlbench.demos=2", *sizes])
    with tempfile.TemporaryDirectory() as folder, display(bar=False) as bar, ExitStack() as cleanup:
        trainer = start_afresh(Run(Path(folder), config, 0, device, Stop(), bar, cleanup), [])
        batch = trainer.replay.sample_transition_batch()
    agent = trainer.metadata.build_learner(device, compute)
    return lambda: agent.update(0, batch)


def updater(which: str, count: int, device: str, compute: Compute, size: int = 128) -> Callable[[], object]:
    """`which` is `fast`; or `ours` or `plain`, of the published update."""
    if which == "fast":
        return fast_updater(count, size, device, compute)
    spec, batch = (
        paper_spec(size),
        {key: value.to(device) for key, value in random_batch(count, size).items()},
    )
    agent = create_agent(ArmConfig(), spec, device=device, compute=compute)
    if which == "ours":
        return lambda: agent.update(0, batch)
    bounds = torch.tensor([spec.action_min, spec.action_max], device=device)
    plain = PlainArm({**agent.policy_state(), **agent.training_state()}, bounds)
    return lambda: plain.update(batch, *torch.randn(2, count, 8, device=device))


def median_seconds(work: Callable[[], object], device: str, repeats: int) -> float:
    warm_up = 5 if device == "cuda" else 1
    times = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        work()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def measure(
    which: str, count: int, device: str, compute: Compute, repeats: int, size: int = 128
) -> dict[str, float]:
    seconds = median_seconds(updater(which, count, device, compute, size), device, repeats)
    if device == "cuda":
        peak = torch.cuda.max_memory_allocated()
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": seconds, "gigabytes": peak / 1e9}


def with_work(result: dict[str, float], which: str, count: int, size: int, rate: float) -> dict[str, float]:
    """Counted on the CPU, since a GPU is given products with zeros to keep its shapes simple."""
    few = updater(which, 3, "cpu", Compute(), size)
    with FlopCounterMode(display=False) as counter:
        few()
    gflop = counter.get_total_flops() / 3 * count / 1e9
    return result | {"gflop": gflop, "share_of_matrix_rate": gflop / result["seconds"] / rate}


def matrix_rate(device: str, compute: Compute) -> float:
    """GFLOP/s of a large matrix product at the update's precision."""
    size = 8192 if device == "cuda" else 2048
    matrix = torch.randn(size, size, device=device)
    with compute.updating(matrix.device), compute.reduced_precision(matrix.device):
        return 2 * size**3 / median_seconds(lambda: matrix @ matrix, device, 5) / 1e9


def time_paper(device: str, compute: Compute, repeats: int, rate: float) -> tuple[list[Any], list[Any]]:
    results, targets = [], []
    # A new process for each measurement, so that each has its own peak memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for count, wanted in SPEED_UPS[device].items():
            plain, ours = (
                with_work(
                    pool.submit(measure, which, count, device, compute, repeats).result(),
                    which,
                    count,
                    128,
                    rate,
                )
                for which in ("plain", "ours")
            )
            results.append({"batch": count, "plain": plain, "ours": ours})
            gain = plain["seconds"] / ours["seconds"]
            name = f"speed-up over plain at batch {count}"
            targets.append({"name": name, "measured": gain, "target": wanted, "met": gain >= wanted})
    if device == "cpu":
        name, peak = f"gigabytes at batch {count}", ours["gigabytes"]
        targets.append(
            {"name": name, "measured": peak, "target": MOST_GIGABYTES, "met": peak <= MOST_GIGABYTES}
        )
    return results, targets


def time_fast(device: str, compute: Compute, repeats: int, rate: float) -> tuple[list[Any], list[Any]]:
    ours = measure("fast", FAST_BATCH, device, compute, 30 * repeats, FAST_SIZE)
    ours = with_work(ours, "fast", FAST_BATCH, FAST_SIZE, rate)
    share = ours["share_of_matrix_rate"]
    target = {"name": "share of the matrix rate", "measured": share, "target": 0.3, "met": share >= 0.3}
    return [{"batch": FAST_BATCH, "ours": ours}], [target]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--recipe", choices=["paper", "fast"], default="paper")
    parser.add_argument("--device", choices=SPEED_UPS, default="cpu")
    parser.add_argument("--precision", choices=["float32", "tf32", "bf16"], default="tf32")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--micro-batch", type=int)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no CUDA device here; leave out --device")
    if options.recipe == "fast":
        torch.set_num_threads(1)  # As that recipe does.
    compute = Compute(micro_batch=options.micro_batch, precision=options.precision, compile=options.compile)
    rate = matrix_rate(options.device, compute)
    timer = time_fast if options.recipe == "fast" else time_paper
    results, targets = timer(options.device, compute, options.repeats, rate)
    if options.json:
        document = {"format_version": 1, "settings": vars(options), "threads": torch.get_num_threads()}
        print(
            json.dumps({**document, "matrix_gflops": rate, "results": results, "targets": targets}, indent=2)
        )
    else:
        for target in targets:
            print("{name}: {measured:.2f} (target {target}, met: {met})".format(**target))


if __name__ == "__main__":
    main()
