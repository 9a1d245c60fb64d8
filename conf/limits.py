"""Refusing, before any work, a run whose counts are absurd or that cannot fit in memory."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from armkit.agents.common.compute import choose_device
from armkit.conf.estimate import TRAINED_COPIES, Need, batch_need, learner_needs, may_need_over
from armkit.helpers.devices import driver_has_gpu
from armkit.helpers.errors import ArmkitError
from armkit.helpers.memory import ram_limit, shared_ram_limit
from armkit.replay.footprint import format_bytes, observation_bytes
from armkit.replay.layout import agent_layout
from armkit.replay.packing import Packer
from armkit.runners.train.budget import MOST_TEST_EPISODES
from armkit.runners.train.config import FrameworkConfig, RunConfig
from armkit.runners.train.slurm import Cluster

MAX_COUNTS = {
    "replay.timesteps": 100,
    "replay.n_step": 10_000,
    "rlbench.episode_length": 5_000,
    "rlbench.demos": 5_000,
    "method.tree_search_breadth": 512,
    "framework.train_envs": 512,
    "framework.eval_envs": 512,
    "framework.threads": 512,
    "framework.max_iterations": 10**9,
    "framework.eval_episodes": 10_000,
    "framework.test_episodes": MOST_TEST_EPISODES,
    "framework.seeds": 500,
}
_LARGEST_GPU, _LARGEST_NODE = 512 * 10**9, 16 * 10**12
"""Bytes that are assumed where a job does not say what it will get."""
_WORKER_BYTES = 100 * 10**6
"""Less than the private memory of any process that has imported torch."""


@dataclass(frozen=True, kw_only=True)
class Room:
    """Bytes in all, not those free now: a later run of a sweep may find more."""

    ram: int
    shared_ram: int
    """For the learner and its workers together."""
    gpu: int | None
    """None if the learner is on the CPU."""
    holder: str = "this process may use"
    disk: int | None = None


def check_counts(config: RunConfig) -> None:
    settings = config.by_key()
    if config.rlbench.demo_path is not None:
        del settings["rlbench.demos"]  # Stored demos are counted instead.
    for key, most in MAX_COUNTS.items():
        if isinstance(count := settings.get(key), int) and count > most:
            raise ArmkitError(f"{key} must be at most {most:,}, not {count:,}.")


def check_memory(config: RunConfig, room: Room | None = None) -> None:
    """Refuse only what cannot fit. The room is by default this machine's."""
    room, framework = room or _room_here(config), config.framework
    in_ram = f"of RAM, and {room.holder}"
    place, limit = (in_ram, room.ram) if room.gpu is None else ("on the GPU, which has at most", room.gpu)
    needs = {"the batch": batch_need(config)}
    _require(config, needs, limit, place)  # Before anything that takes time.
    _check_replay(config, room)
    if may_need_over(config, min(limit, room.ram)):
        needs = learner_needs(config, "cpu" if room.gpu is None else "cuda")
        _require(config, needs, limit, place)
    if room.gpu is not None:
        # The networks are made in RAM, and then moved.
        made = needs.get("the networks")
        needs = {"the networks": Need(made.size // TRAINED_COPIES, made.settings)} if made else {}
        _require(config, needs, room.ram, in_ram)
    if framework.workers == "process":
        # Evaluation workers may never be started.
        workers = Need(_WORKER_BYTES * framework.train_envs, ("framework.train_envs",))
        _require(config, needs | {"workers": workers}, room.shared_ram, in_ram)


def room_asked_for(config: RunConfig, cluster: Cluster) -> Room:
    """Of a job that will run on another machine."""
    asked, gpu = cluster.ram_bytes, config.framework.gpu
    on_gpu = cluster.asks_for_gpu if gpu == "auto" else gpu not in (None, -1)
    return Room(
        ram=asked or _LARGEST_NODE,
        shared_ram=asked or _LARGEST_NODE,
        gpu=_LARGEST_GPU if on_gpu else None,
        holder="cluster.mem_gb asks for" if asked else "a node has at most",
    )


def builds_here(config: RunConfig) -> bool:
    """Whether this machine could hold the networks of a run that is meant for a larger one."""
    if not may_need_over(config, ram_limit()):
        return True
    return learner_needs(config, "cpu")["the networks"].size <= ram_limit()


@contextmanager
def weights_within_memory() -> Iterator[None]:
    """Around the building of any method's agent. A layer is stopped before its weights are written."""
    import torch
    from torch.nn.modules.module import register_module_parameter_registration_hook

    limit, sizes = ram_limit(), {}

    def count(module: torch.nn.Module, name: str, parameter: torch.Tensor) -> None:
        if not torch.nn.parameter.is_lazy(parameter):
            sizes[id(parameter)] = parameter.numel() * parameter.element_size()
        if sum(sizes.values()) > limit:
            raise MemoryError

    try:
        with register_module_parameter_registration_hook(count):
            yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "can't allocate memory" not in str(error):
            raise
        raise ArmkitError(
            f"The method's networks need more than the {format_bytes(limit)} that this process may use. "
            "Lower the method.* settings that size them."
        ) from error


def planned_device(framework: FrameworkConfig) -> str:
    """Torch takes longer to load than all the checks, so it is not asked about a GPU that no driver has."""
    if framework.gpu == "auto" and not driver_has_gpu():
        return "cpu"
    return choose_device(framework.gpu, "framework.gpu")


def _room_here(config: RunConfig) -> Room:
    device, gpu = planned_device(config.framework), None
    folder = Path(config.replay.path or config.framework.logdir).absolute()
    try:
        disk = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).total
    except (OSError, ValueError):
        disk = None  # The run says what is wrong with its folder.
    if device != "cpu":
        import torch

        gpu = torch.cuda.get_device_properties(device).total_memory
    return Room(ram=ram_limit(), shared_ram=shared_ram_limit(), gpu=gpu, disk=disk)


def _check_replay(config: RunConfig, room: Room) -> None:
    replay = config.replay
    size = replay.capacity * observation_bytes(Packer(agent_layout(config.observation_spec)))
    needs = {"the replay": Need(size, ("replay.capacity", "rlbench.camera_resolution"))}
    if replay.use_gpu and room.gpu:
        _require(config, needs, room.gpu, "on the GPU, which has at most", ", or set replay.use_gpu=false")
    elif not replay.use_disk and (replay.use_gpu is False or size > (room.gpu or 0)):
        _require(config, needs, room.ram, f"of RAM, and {room.holder}", ", or set replay.use_disk=true")
    elif replay.use_disk and room.disk:
        _require(config, needs, room.disk, "on a disk of", ", or set replay.path to a larger disk")


def _require(config: RunConfig, needs: Mapping[str, Need], limit: int, place: str, or_else: str = "") -> None:
    if (total := sum(need.size for need in needs.values())) <= limit:
        return
    settings = config.by_key()
    largest = max((name for name in needs if needs[name].settings), key=lambda name: needs[name].size)
    values = ", ".join(f"{key}={settings[key]}" for key in needs[largest].settings).replace("=None", "=null")
    raise ArmkitError(
        f"This run needs at least {format_bytes(total)} {place} {format_bytes(limit)}. "
        f"Most is for {largest}: change one of {values}{or_else}."
    )
