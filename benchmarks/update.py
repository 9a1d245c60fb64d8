"""Time one `recipe=paper` update beside a plain implementation. Needs only torch, NumPy and pydantic.

python benchmarks/update.py --json [--device cuda] [--compile] [--precision bf16]
"""

import argparse
import json
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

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


def updater(which: str, count: int, device: str, compute: Compute) -> Callable[[], object]:
    spec, batch = paper_spec(), {key: value.to(device) for key, value in random_batch(count).items()}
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


def measure(which: str, count: int, device: str, compute: Compute, repeats: int) -> dict[str, float]:
    seconds = median_seconds(updater(which, count, device, compute), device, repeats)
    if device == "cuda":
        peak = torch.cuda.max_memory_allocated()
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    few = updater(which, 3, device, Compute())
    with FlopCounterMode(display=False) as counter:
        few()
    return {"seconds": seconds, "gigabytes": peak / 1e9, "gflop": counter.get_total_flops() / 3 * count / 1e9}


def matrix_rate(device: str, compute: Compute) -> float:
    """GFLOP/s of a large matrix product at the update's precision."""
    size = 8192 if device == "cuda" else 2048
    matrix = torch.randn(size, size, device=device)
    with compute.updating(matrix.device), compute.reduced_precision(matrix.device):
        return 2 * size**3 / median_seconds(lambda: matrix @ matrix, device, 5) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--device", choices=SPEED_UPS, default="cpu")
    parser.add_argument("--precision", choices=["float32", "tf32", "bf16"], default="tf32")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--micro-batch", type=int)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no CUDA device here; leave out --device")
    compute = Compute(micro_batch=options.micro_batch, precision=options.precision, compile=options.compile)
    rate = matrix_rate(options.device, compute)
    results, targets = [], []
    # A new process for each measurement, so that each has its own peak memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for count, wanted in SPEED_UPS[options.device].items():
            plain, ours = (
                pool.submit(measure, which, count, options.device, compute, options.repeats).result()
                for which in ("plain", "ours")
            )
            for result in (plain, ours):
                result["share_of_matrix_rate"] = result["gflop"] / result["seconds"] / rate
            results.append({"batch": count, "plain": plain, "ours": ours})
            gain = plain["seconds"] / ours["seconds"]
            name = f"speed-up over plain at batch {count}"
            targets.append({"name": name, "measured": gain, "target": wanted, "met": gain >= wanted})
    if options.device == "cpu":
        name, peak = f"gigabytes at batch {count}", ours["gigabytes"]
        targets.append(
            {"name": name, "measured": peak, "target": MOST_GIGABYTES, "met": peak <= MOST_GIGABYTES}
        )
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
