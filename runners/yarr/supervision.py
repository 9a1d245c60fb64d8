"""YARR's two runners, with hooks that let a run watch and stop them. The loops are YARR's own."""

import multiprocessing
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any
from unittest.mock import patch

from yarr.runners import _env_runner, pytorch_train_runner
from yarr.runners.env_runner import EnvRunner
from yarr.runners.pytorch_train_runner import PyTorchTrainRunner

from armkit.agents.protocol import Batch
from armkit.runners.worker_pool import CLOSE_SECONDS, WorkerError
from armkit.runners.yarr.processes import Processes


@contextmanager
def lending(processes: Processes) -> Iterator[None]:
    """Have YARR make its processes and locks through `processes`. It has no option for that."""
    with (
        patch.object(_env_runner, "Process", processes.collector),
        patch.object(_env_runner, "Manager", processes.manager),
        patch.object(pytorch_train_runner, "Lock", partial(processes.lock, "weights")),
    ):
        yield


class SupervisedEnvRunner(EnvRunner):
    def __init__(self, processes: Processes, **options: Any) -> None:
        super().__init__(**options)
        self._processes = processes
        self._failure: Exception | None = None
        # Without their locks, which a collector could die holding. Each has only one writer.
        self._kill_signal = multiprocessing.RawValue("b", 0)
        self._step_signal = multiprocessing.RawValue("i", -1)
        self.current_replay_ratio = multiprocessing.RawValue("d", -1)

    def check(self) -> None:
        """Raise if no more episodes can come, for which YARR's train runner would wait for ever."""
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        """Let the collectors close their simulators, if they do so promptly."""
        self._processes.dismiss(kill=False)
        self._kill_signal.value = True
        deadline = time.monotonic() + CLOSE_SECONDS
        while self._p is not None and self._p.is_alive():
            self._processes.dismiss(kill=time.monotonic() > deadline)
            self._p.join(0.05)
        self._processes.close()

    def _run(self, save_load_lock: object) -> None:
        if self._train_envs == 0:
            return
        try:
            super()._run(save_load_lock)
        except Exception as error:
            self._failure = self._explain(error)

    def _explain(self, error: Exception) -> WorkerError:
        for name, collector in self._processes.collectors.items():
            if self._internal_env_runner.p_failures[name] > self._max_fails:
                return WorkerError(
                    f"Gave up on YARR's collector {name} after {self._max_fails} restarts: "
                    f"{collector.cause_of_death}"
                )
        return WorkerError(f"YARR could not start or reach its processes: {error!r}")


class SupervisedTrainRunner(PyTorchTrainRunner):
    def __init__(
        self, *, poll: Callable[[], None], around_update: Callable[[Callable[[], None]], None], **options: Any
    ) -> None:
        """`poll` is called whenever YARR looks for new episodes, and may raise to end its wait."""
        super().__init__(**options)
        self._poll, self._around_update = poll, around_update
        self._on_interrupt = signal.getsignal(signal.SIGINT)

    def start(self) -> None:
        try:
            super().start()
        finally:
            signal.signal(signal.SIGINT, self._on_interrupt)
            self._env_runner.stop()

    def _signal_handler(self, number: int, frame: FrameType | None) -> None:
        # YARR's own would exit without saving.
        if callable(self._on_interrupt):
            self._on_interrupt(number, frame)

    def _get_add_counts(self) -> Any:
        self._poll()
        return super()._get_add_counts()

    def _get_sum_add_counts(self) -> Any:
        self._poll()
        return super()._get_sum_add_counts()

    def _step(self, i: int, sampled_batch: Batch) -> None:
        self._poll()
        self._around_update(partial(super()._step, i, sampled_batch))
