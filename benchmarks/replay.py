"""Replay speed and size at 128x128, one camera and batch 128, beside YARR, cpprb and TorchRL where installed.

Every sample is prioritized and holds RGB and clouds for both states. Times are medians, with the
contenders taking turns: CPU time under OMP_NUM_THREADS=1, which a busy machine disturbs less, else wall time.
A target that cannot be measured here has `met` null.
"""

import argparse
import contextlib
import importlib.metadata
import json
import os
import platform
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from armkit.helpers.camera import Camera
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ObservationSpec, camera_elements
from armkit.replay.buffers import UniformReplayBuffer, create_replay
from armkit.replay.config import ReplayConfig
from armkit.replay.demos import fill_replay
from armkit.replay.layout import Episode

SPEC = ObservationSpec()
BATCH, EPISODE, ROUNDS = 128, 10, 25
PEER_TRANSITIONS = 2_000
PEER_ROWS = PEER_TRANSITIONS // EPISODE * (EPISODE + 1)
ELEMENTS = {
    "front_rgb": ((3, *SPEC.image_shape), np.uint8),
    "front_point_cloud": ((3, *SPEC.image_shape), np.float32),
    "low_dim_state": ((SPEC.low_dim_size,), np.float32),
    "front_pixel_coord": ((2,), np.int32),
}
CHECK_DATA = Path(
    os.environ.get("ARMKIT_CHECK_DATA", Path(__file__).resolve().parents[2] / "shared" / "data")
)

CLOCK = time.process_time if torch.get_num_threads() == 1 else time.perf_counter

Sampler = Callable[[], object]


def noise_episode(*, moving: bool = False) -> Episode:
    """No contender compresses or shares practice frames, so one episode can be added again and again."""
    rng = np.random.default_rng(0)
    intrinsics = np.array([[-175.8, 0, 64], [0, -175.8, 64], [0, 0, 1]])
    observations = [
        camera_elements(
            "front",
            rng.integers(0, 256, (*SPEC.image_shape, 3), np.uint8),
            rng.uniform(0.5, 4, SPEC.image_shape),
            Camera(intrinsics, np.eye(4) + moving * step * np.eye(4, k=3)),
        )
        | {"low_dim_state": rng.random(4, np.float32), "front_pixel_coord": rng.integers(0, 128, 2, np.int32)}
        for step in range(EPISODE + 1)
    ]
    return Episode(observations, rng.random((EPISODE, 8), np.float32), np.zeros(EPISODE, np.float32), False)


def steps(episode: Episode) -> Iterator[tuple[dict[str, Any], Any, bool, dict[str, Any]]]:
    """Observation, action, terminal and next observation, for as many transitions as the peers hold."""
    seen = [{key: observation[key] for key in ELEMENTS} for observation in episode.observations]
    for step in np.arange(PEER_TRANSITIONS) % EPISODE:
        yield seen[step], np.asarray(episode.actions)[step], step == EPISODE - 1, seen[step + 1]


def fill_armkit(episode: Episode, transitions: int, folder: Path | None = None) -> UniformReplayBuffer:
    episodes = transitions // EPISODE
    config = ReplayConfig(batch_size=BATCH, capacity=episodes * (EPISODE + 1), use_disk=folder is not None)
    buffer = create_replay(config, SPEC, directory=folder)
    for _ in range(episodes):
        buffer.add_episode(episode)
    return buffer


def fill_yarr(transitions: Iterator[Any], folder: Path | None = None) -> Any:
    from yarr.replay_buffer.prioritized_replay_buffer import PrioritizedReplayBuffer
    from yarr.utils.observation_type import ObservationElement

    buffer = PrioritizedReplayBuffer(
        batch_size=BATCH,
        replay_capacity=PEER_ROWS + 1,
        action_shape=(8,),
        observation_elements=[ObservationElement(name, *form) for name, form in ELEMENTS.items()],
        save_dir=folder and str(folder),
    )
    for observation, action, terminal, following in transitions:
        buffer.add(action, 0.0, terminal, False, **observation)
        if terminal:
            buffer.add_final(**following)
    return buffer


def cpprb_sampler(episode: Episode) -> Sampler:
    from cpprb import PrioritizedReplayBuffer

    fields = {name: {"shape": shape, "dtype": dtype} for name, (shape, dtype) in ELEMENTS.items()}
    buffer = PrioritizedReplayBuffer(
        PEER_TRANSITIONS, fields | {"action": {"shape": 8}, "reward": {}, "done": {}}, next_of=tuple(ELEMENTS)
    )
    for observation, action, terminal, following in steps(episode):
        following = {f"next_{key}": value for key, value in following.items()}
        buffer.add(action=action, reward=0.0, done=terminal, **observation, **following)
        if terminal:
            buffer.on_episode_end()
    return lambda: buffer.sample(BATCH)


def torchrl_sampler(episode: Episode) -> Sampler:
    from tensordict import TensorDict
    from torchrl.data import LazyTensorStorage, PrioritizedSampler, TensorDictReplayBuffer

    buffer = TensorDictReplayBuffer(
        storage=LazyTensorStorage(PEER_TRANSITIONS),
        sampler=PrioritizedSampler(PEER_TRANSITIONS, alpha=1.0, beta=0.5),
        batch_size=BATCH,
    )
    seen = {key: np.stack([observation[key] for observation in episode.observations]) for key in ELEMENTS}
    following = {key: value[1:] for key, value in seen.items()} | {"reward": episode.rewards}
    data = {key: value[:-1] for key, value in seen.items()} | {"action": episode.actions, "next": following}
    for _ in range(PEER_TRANSITIONS // EPISODE):
        buffer.extend(TensorDict(data, [EPISODE]))
    return buffer.sample


def median_milliseconds(samplers: dict[str, Sampler]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in samplers}
    held = {}
    for _ in range(ROUNDS):
        for name, sample in samplers.items():
            start = CLOCK()
            # As in a training loop, the last batch lives until the next one arrives.
            held[name] = sample()
            times[name].append(1e3 * (CLOCK() - start))
    return {name: round(statistics.median(values), 2) for name, values in times.items()}


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


def compare(episode: Episode, scratch: Path, skipped: dict[str, str]) -> dict[str, float]:
    """Milliseconds a sample, and bytes a frame."""
    fill_armkit(episode, PEER_TRANSITIONS, scratch / "armkit").shutdown()
    # Reopened, all of its frames are mapped, the newest segment's too.
    config = ReplayConfig(batch_size=BATCH, capacity=PEER_ROWS, use_disk=True)
    builders: dict[str, Callable[[], Sampler]] = {
        "armkit_ram": lambda: fill_armkit(episode, PEER_TRANSITIONS).sample_transition_batch,
        "armkit_ram_moving_camera": lambda: (
            fill_armkit(noise_episode(moving=True), PEER_TRANSITIONS).sample_transition_batch
        ),
        "yarr_ram": lambda: fill_yarr(steps(episode)).sample_transition_batch,
        "yarr_disk": lambda: fill_yarr(steps(episode), scratch / "yarr").sample_transition_batch,
        "cpprb": lambda: cpprb_sampler(episode),
        "torchrl": lambda: torchrl_sampler(episode),
    }
    with create_replay(config, SPEC, directory=scratch / "armkit") as mapped:
        samplers: dict[str, Sampler] = {"armkit_disk": mapped.sample_transition_batch}
        for name, build in builders.items():
            try:
                samplers[name] = build()
            except (ImportError, RuntimeError) as error:  # TorchRL built for another torch raises the second.
                skipped[name] = str(error)
        figures = {f"{name}_ms": value for name, value in median_milliseconds(samplers).items()}
    for name in ("armkit", "yarr"):
        if f"{name}_disk" in samplers:
            figures[f"{name}_frame_bytes"] = round(folder_bytes(scratch / name) / PEER_ROWS)
    return figures


def scaling(episode: Episode, skipped: dict[str, str]) -> dict[str, float]:
    try:
        buffers = {f"armkit_{count}_ms": fill_armkit(episode, count) for count in (10_000, 100_000)}
    except ArmkitError as error:
        skipped["scaling"] = str(error)
        return {}
    return median_milliseconds({name: buffer.sample_transition_batch for name, buffer in buffers.items()})


def demo_sizes(path: Path, scratch: Path, skipped: dict[str, str]) -> dict[str, float]:
    if not path.is_dir():
        skipped["demos"] = f"{path} does not exist: pass --demos"
        return {}
    with create_replay(ReplayConfig(capacity=2), SPEC, directory=scratch / "armkit-demos") as buffer:
        fill_replay(buffer, load_demos(path, cameras=SPEC.cameras, resolution=SPEC.resolution), SPEC)
        indices = -1 - np.arange(buffer.add_count)
        batch = buffer.sample_transition_batch(indices=indices[buffer.get_priority(indices) > 0])
    figures: dict[str, float] = {"armkit_demo_bytes": folder_bytes(scratch / "armkit-demos")}
    transitions = (
        (
            {key: batch[key][i, 0].numpy() for key in ELEMENTS},
            batch["action"][i].numpy(),
            bool(batch["terminal"][i]),
            {key: batch[f"{key}_tp1"][i, 0].numpy() for key in ELEMENTS},
        )
        for i in range(len(batch["action"]))
    )
    if "yarr_disk" not in skipped:
        fill_yarr(transitions, scratch / "yarr-demos")
        figures["yarr_demo_bytes"] = folder_bytes(scratch / "yarr-demos")
    return figures


def check_targets(figures: dict[str, float]) -> list[dict[str, Any]]:
    def ratio(above: str, below: str) -> float | None:
        return figures[above] / figures[below] if above in figures and below in figures else None

    peers = [value for name in ("cpprb_ms", "torchrl_ms") if (value := ratio(name, "armkit_ram_ms"))]
    rows = [
        ("ram_speedup_over_yarr", ratio("yarr_ram_ms", "armkit_ram_ms"), 5, "at least"),
        ("ram_speedup_over_cpprb_and_torchrl", min(peers, default=None), 1.5, "at least"),
        ("disk_speedup_over_yarr", ratio("yarr_disk_ms", "armkit_disk_ms"), 5, "at least"),
        ("bytes_per_practice_frame", figures["armkit_frame_bytes"], 85_000, "at most"),
        ("demo_bytes_saving_over_yarr", ratio("yarr_demo_bytes", "armkit_demo_bytes"), 7, "at least"),
        ("slowdown_from_10k_to_100k", ratio("armkit_100000_ms", "armkit_10000_ms"), 1.5, "at most"),
    ]
    return [
        {
            "name": name,
            "measured": measured and round(measured, 2),
            "target": target,
            "bound": bound,
            "met": measured and (measured >= target if bound == "at least" else measured <= target),
        }
        for name, measured, target, bound in rows
    ]


def versions() -> dict[str, str]:
    found = {}
    for name in ("torch", "numpy", "yarr", "cpprb", "torchrl"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument(
        "--demos", type=Path, default=CHECK_DATA / "rlbench/peract/open_drawer", help="demos to weigh"
    )
    parser.add_argument("--quick", action="store_true", help="leave out the 100,000 transitions (10 GB)")
    arguments = parser.parse_args()
    episode, skipped = noise_episode(), dict[str, str]()
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        figures = compare(episode, Path(scratch), skipped) | demo_sizes(
            arguments.demos, Path(scratch), skipped
        )
    if not arguments.quick:
        figures |= scaling(episode, skipped)
    targets = check_targets(figures)
    if arguments.json:
        about = {
            "machine": platform.platform(),
            "threads": torch.get_num_threads(),
            "versions": versions(),
            "skipped": skipped,
        }
        print(json.dumps({"format_version": 1, "targets": targets, "figures": figures, **about}, indent=2))
        return
    for name, value in figures.items():
        print(f"{name:38}{value:>14,}")
    for name, reason in skipped.items():
        print(f"skipped {name}: {reason}")
    for row in targets:
        verdict = {True: "met", False: "MISSED", None: "not measured"}[row["met"]]
        print(f"{row['name']:38}{row['measured'] or '':>14}  {row['bound']} {row['target']}: {verdict}")


if __name__ == "__main__":
    main()
