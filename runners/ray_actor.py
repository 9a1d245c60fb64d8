"""The program of a Ray worker. It loads torch only in `start`, so that it answers as soon as it is placed."""

import socket
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from armkit.runners.rollout import Job, Rollout
    from armkit.runners.worker_pool import WorkerSetup


class Actor:
    def host(self) -> str:
        return socket.gethostname()

    def start(self, setup: "WorkerSetup") -> None:
        from armkit.runners.players import inline_evaluator

        self._env = setup.make_env(setup.card.rlbench)
        self._player = inline_evaluator(self._env, setup.card, setup.device)

    def play(self, job: "Job", weights: bytes | None) -> tuple["Rollout", bytes | None]:
        """The rollout, and its video if the job asks for one: the job's path is on the learner's machine."""
        if job.video is None:
            return self._player.submit(job, weights).result(), None
        with tempfile.TemporaryDirectory() as folder:
            video = Path(folder) / job.video.name
            return self._player.submit(replace(job, video=video), weights).result(), video.read_bytes()

    def close(self) -> None:
        self._env.close()
