"""The replay buffers: the public calls, their locking, and the journal that every change goes through."""

import _thread
import logging
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from armkit.helpers.devices import checked_device
from armkit.helpers.errors import ArmkitError, DamagedError
from armkit.helpers.observation import ObservationSpec
from armkit.replay.config import ReplayConfig
from armkit.replay.footprint import check_batch, plan_footprint
from armkit.replay.journal import DiskJournal, MemoryJournal
from armkit.replay.layout import Episode, ReplayLayout, agent_layout
from armkit.replay.packing import PackedStep, Packer
from armkit.replay.samplers import PrioritizedSampler, UniformSampler
from armkit.replay.segments import Record
from armkit.replay.storage import Snapshot, Storage, snapshot_key

log = logging.getLogger(__name__)


@dataclass
class _Draft:
    """An episode that is being added step by step."""

    demo: bool
    steps: list[PackedStep] = field(default_factory=list)
    priorities: dict[int, float] = field(default_factory=dict)
    terminal: bool = False
    timeout: bool = False


class UniformReplayBuffer:
    """Episodes in, batches of equally likely transitions out. Threads may share one."""

    _sampler_type = UniformSampler

    def __init__(
        self,
        config: ReplayConfig,
        spec: ObservationSpec | ReplayLayout,
        *,
        seed: int = 0,
        device: str | torch.device = "cpu",
        directory: Path | str | None = None,
        discount: float = 0.99,
    ) -> None:
        """With a `directory` (by default `config.path`), the buffer is durable and reopens what is there."""
        if isinstance(spec, ObservationSpec) and spec.timesteps != config.timesteps:
            raise ArmkitError(
                f"replay.timesteps is {config.timesteps}, but the spec has {spec.timesteps}. Make them equal."
            )
        if seed < 0:
            raise ArmkitError(f"A replay's seed must be 0 or more, not {seed}.")
        if not 0 <= discount <= 1:
            raise ArmkitError(f"discount must be from 0 to 1, not {discount}.")
        self.config = config
        self._packer = Packer(agent_layout(spec) if isinstance(spec, ObservationSpec) else spec)
        self._seed, self._device, self._discount = seed, checked_device(device), discount
        directory = directory or config.path
        folder = Path(directory).expanduser().resolve() if directory else None
        self._name = f"The replay in {folder}" if folder else "This replay"
        self.footprint = plan_footprint(config, self._packer, self._device, folder)
        log.info("Replay: %s", self.footprint)
        self._lock = threading.Lock()
        self._closed = False
        self._drafts: dict[Hashable, _Draft] = {}
        self._journal = (
            DiskJournal(folder, self._packer, mapped=config.use_disk) if folder else MemoryJournal()
        )
        try:
            self._storage = self._load(self._journal.recover())
        except BaseException:
            self._journal.abandon()
            raise

    def __len__(self) -> int:
        """The transitions that it holds."""
        with self._lock:
            return self._storage.transitions

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()

    @property
    def batch_size(self) -> int:
        return self.config.batch_size

    @property
    def timesteps(self) -> int:
        return self.config.timesteps

    @property
    def replay_capacity(self) -> int:
        return self.config.capacity

    @property
    def add_count(self) -> int:
        """Observations in all the episodes ever finished, final ones included."""
        with self._lock:
            return self._storage.demo_rows + self._storage.live.stop

    def is_empty(self) -> bool:
        return len(self) == 0

    def is_full(self) -> bool:
        """Whether more practice evicts the oldest."""
        with self._lock:
            return self._storage.live.stop >= self.config.capacity

    def add_episode(self, episode: Episode) -> None:
        """Store the whole episode or none of it, whatever goes wrong or interrupts."""
        self.add_episodes([episode])

    def add_episodes(self, episodes: Sequence[Episode]) -> None:
        """As `add_episode` on each in turn, but faster where they share observations."""
        packed = self._packer.pack_episodes(episodes)

        def commit() -> None:
            for episode, steps in zip(episodes, packed, strict=True):
                self._commit(_Draft(bool(episode.demo), steps, timeout=bool(episode.timeout)))

        self._uninterrupted(commit)

    def add(
        self,
        action: ArrayLike,
        reward: float,
        terminal: bool,
        timeout: bool,
        priority: float | None = None,
        *,
        demo: bool = False,
        writer: Hashable = None,
        **elements: Any,
    ) -> None:
        """Add an observation and what was done in it. Episodes that interleave each name their `writer`."""
        step = self._packer.pack_step(elements | {"action": action, "reward": reward})
        if priority is not None:
            _checked_priorities(priority)

        def append() -> None:
            draft = self._drafts.setdefault(writer, _Draft(bool(demo)))
            if draft.terminal:
                raise ArmkitError("The last transition ended its episode. Call add_final before add.")
            if priority is not None:
                draft.priorities[len(draft.steps)] = float(priority)
            draft.steps.append(step)
            draft.terminal, draft.timeout = bool(terminal or timeout), bool(timeout)

        self._uninterrupted(append)

    def add_final(self, *, writer: Hashable = None, **observation: Any) -> None:
        """Add the observation that follows a terminal transition. Only now is the episode stored."""
        step = self._packer.pack_observation(observation)

        def commit() -> None:
            draft = self._drafts.get(writer)
            if draft is None or not draft.terminal:
                raise ArmkitError("add_final must follow an add with terminal or timeout set.")
            del self._drafts[writer]
            draft.steps.append(step)
            self._commit(draft)

        self._uninterrupted(commit)

    def sample_transition_batch(
        self,
        batch_size: int | None = None,
        indices: ArrayLike | Tensor | None = None,
        pack_in_dict: bool = True,
    ) -> dict[str, Tensor]:
        """A batch on the buffer's device: drawn afresh, or the transitions with these `indices`."""
        if not pack_in_dict:
            raise ArmkitError("A sample is always a dict. Leave pack_in_dict out.")
        if batch_size is not None and batch_size > self.batch_size:
            check_batch(self.config, self._packer, self._device, batch_size)
        with self._lock:
            self._check_open()
            if indices is None:
                slots = self._storage.draw(self.batch_size if batch_size is None else batch_size)
            else:
                slots, held = self._storage.locate(_checked_indices(indices))
                if not len(held) or not held.all():
                    raise ArmkitError("No stored transition has that index. Use a recent sample's.")
            return self._storage.read(slots, discount=self._discount, device=self._device)

    def practice(self) -> dict[str, Tensor]:
        """All practice, oldest first and on the CPU: `action`, `reward`, `terminal`, `indices`, extras."""
        with self._lock:
            self._check_open()
            return self._storage.read_practice()

    def set_priority(self, indices: ArrayLike | Tensor, priorities: ArrayLike | Tensor) -> None:
        """Transitions that have been evicted since they were sampled are passed over."""
        serials, values = _checked_indices(indices), _checked_priorities(priorities)
        if len(serials) != len(values):
            raise ArmkitError(f"{len(serials)} indices need as many priorities, not {len(values)}.")
        with self._lock:
            self._check_open()
            slots, before = self._storage.priorities(serials)
            self._storage.sampler.prioritise(slots[before > 0], values[before > 0])

    def get_priority(self, indices: ArrayLike | Tensor) -> NDArray[np.float32]:
        """0 for a transition that is not stored."""
        with self._lock:
            self._check_open()
            return self._storage.priorities(_checked_indices(indices))[1]

    def pin(self) -> Snapshot:
        """A small snapshot for `restore`. Its episodes are kept, even once evicted, until it is released."""
        state: Snapshot = {}

        def take() -> None:
            storage = self._storage
            state.update(storage.snapshot())
            self._journal.snapshot(snapshot_key(state), storage.records, storage.live.start)

        self._uninterrupted(take)
        return state

    def restore(self, state: Snapshot) -> None:
        """Return to a snapshot: its episodes, priorities and generator. Unfinished episodes are dropped."""
        storage = self._storage_at(state)

        def switch() -> None:
            self._journal.return_to(snapshot_key(state))
            self._storage = storage
            self._drafts.clear()

        self._uninterrupted(switch)

    def restore_and_keep(self, state: Snapshot) -> list[NDArray[np.float32]]:
        """As `restore`, but the practice that came later stays. Returns each such episode's rewards."""
        storage = self._storage_at(state)
        end = storage.live.stop
        with self._lock:
            later = [record for record in self._storage.practice if record.start >= end]
            # If the first of them has been evicted, so has all the snapshot's own practice.
            if not later or later[0].start == end:
                for record in later:
                    storage.insert(record)
                self._storage = storage
        return [record.rows["reward"][:-1] for record in later]

    def release_pins(self, keep: Sequence[Snapshot] = ()) -> None:
        """Forget every snapshot but those in `keep`, and free the episodes that only they held."""
        keys = {snapshot_key(state) for state in keep}
        self._uninterrupted(lambda: self._journal.keep_snapshots(keys))

    def flush(self) -> None:
        """Make the episodes so far outlast a power cut, and not only the process."""
        self._uninterrupted(self._journal.flush)

    def shutdown(self) -> None:
        """Flush the folder and let go of it. Its files stay."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self._journal.close()

    def _check_open(self) -> None:
        if self._closed:
            raise ArmkitError("This replay buffer has been shut down. Create a new one.")

    def _uninterrupted(self, change: Callable[[], None]) -> None:
        """Make a change under the lock and in another thread, since signals raise only in the main one.

        A caller that is interrupted goes on once the change is complete, or certain never to start.
        """
        failures: list[BaseException] = []
        wanted, done = True, threading.Lock()

        def run() -> None:
            try:
                with self._lock:
                    if wanted:
                        self._check_open()
                        change()
            except BaseException as error:
                failures.append(error)
            finally:
                done.release()

        done.acquire()
        try:
            # Not `threading.Thread` or a future, whose own locks an interrupt can leave held.
            _thread.start_new_thread(run, ())
            done.acquire()
        finally:
            with self._lock:
                wanted = False
        if failures:
            raise failures.pop()

    def _load(self, records: Iterable[Record]) -> Storage:
        frame_device = self._device if self.footprint.place == "on the GPU" else None
        storage = Storage(self.config, self._packer, self._sampler_type(self._seed), frame_device)
        for record in records:
            storage.insert(record)
        return storage

    def _storage_at(self, state: Snapshot) -> Storage:
        key = snapshot_key(state)
        with self._lock:
            self._storage.check_same_settings(state)
            self._check_open()
            records = self._journal.read_snapshot(key)
            if records is None:
                raise DamagedError(
                    f"{self._name} does not hold that snapshot: it was released, or made elsewhere.",
                    "Put the run's replay folder back, or start afresh.",
                )
            # Episodes that are already loaded are shared, or resuming would take twice the memory.
            loaded = {record.identity: record for record in self._storage.records}
            storage = self._load(loaded.get(record.identity, record) for record in records)
            storage.sampler.load_state(state)
        return storage

    def _commit(self, draft: _Draft) -> None:
        storage, sampler = self._storage, self._storage.sampler
        record = storage.make_record(draft.steps, timeout=draft.timeout, demo=draft.demo)
        storage.check_fits(record)
        if record.demo:
            self.footprint.check(storage.frames.demo_frames + len(record.frames))
        # Moved before anything changes, since a GPU may have no room.
        frames = storage.frames.placed(record.frames)
        self._journal.append(record, storage.live.start)
        record.frames = frames
        slots = storage.insert(record)
        if draft.priorities and sampler.weights[slots[0]]:
            priorities = np.array(list(draft.priorities.values()), np.float32)
            sampler.prioritise(slots[list(draft.priorities)], priorities)


class PrioritizedReplayBuffer(UniformReplayBuffer):
    """Draws in proportion to priority, and gives each transition's as `sampling_probabilities`."""

    _sampler_type = PrioritizedSampler


def create_replay(
    config: ReplayConfig,
    spec: ObservationSpec | ReplayLayout,
    *,
    seed: int = 0,
    device: str | torch.device = "cpu",
    directory: Path | str | None = None,
    discount: float = 0.99,
) -> UniformReplayBuffer:
    """A prioritized or uniform buffer whose samples lie on `device`.

    With a `directory` (by default `config.path`) it is durable there, and reopens with what is there.
    """
    buffer_type = PrioritizedReplayBuffer if config.prioritisation else UniformReplayBuffer
    return buffer_type(config, spec, seed=seed, device=device, directory=directory, discount=discount)


def _checked_indices(indices: ArrayLike | Tensor) -> NDArray[np.int64]:
    array = np.ravel(indices.cpu().numpy() if isinstance(indices, Tensor) else indices)
    if array.size and array.dtype.kind not in "iu":
        raise ArmkitError(f"Replay indices must be integers, not {array.dtype}.")
    return array.astype(np.int64)


def _checked_priorities(priorities: ArrayLike | Tensor) -> NDArray[np.float32]:
    if isinstance(priorities, Tensor):
        priorities = priorities.detach().float().cpu().numpy()
    array = np.asarray(priorities, np.float32).ravel()
    if not (np.isfinite(array) & (array >= 0)).all():
        raise ArmkitError("Priorities must be finite and not negative. Has the loss diverged?")
    return array
