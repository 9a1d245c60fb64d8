"""One run as a submitit job: it saves when the scheduler warns it, and resumes when it is started again."""

import signal
import time
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from submitit import JobEnvironment

from armkit.helpers.errors import ArmkitError
from armkit.runners.config import RunConfig
from armkit.runners.run_folder import RunGroup
from armkit.runners.stopping import Stop
from armkit.runners.training import train_in

WARNING_SECONDS = 60.0
"""How long a job that has saved on SIGTERM waits for the signal that asks for a requeue."""


@dataclass(frozen=True)
class BatchJob:
    config: RunConfig
    folder: Path
    """Chosen at submission, so that every start of the job finds its own run and no other."""
    seed: int
    first_seed: int

    def run(self) -> None:
        stop, warning = (
            Stop(self.config.framework.max_minutes),
            signal.Signals[f"SIG{JobEnvironment.USR_SIG}"],
        )
        warned = False

        def save_first(number: int, frame: FrameType | None) -> None:
            nonlocal warned
            warned = True
            stop.handle(number, frame)

        # submitit's own handler requeues and exits at once, in the middle of an update.
        requeue = signal.signal(warning, save_first)
        try:
            with stop.on_signals():
                train_in(self.folder, self.config, seed=self.seed, first_seed=self.first_seed, stop=stop)
            # Pre-emption may begin with SIGTERM, as cancelling does. Only what follows tells them apart.
            deadline = time.monotonic() + WARNING_SECONDS
            while stop.signal == signal.SIGTERM and not warned and time.monotonic() < deadline:
                time.sleep(0.1)
        finally:
            signal.signal(warning, requeue)
        if warned:
            signal.raise_signal(warning)
        if stop.signal:
            raise ArmkitError(f"Stopped by {stop.signal.name}. Continue with framework.resume=true.")


def claim_runs(config: RunConfig, sweep_label: str) -> list[BatchJob]:
    """A job for each of the config's seeds, each with its folder made."""
    claims = RunGroup(config, sweep_label).claim()
    return [BatchJob(config, folder.absolute(), seed, first_seed) for folder, seed, first_seed in claims]
