"""A copy of a run's logs in Weights & Biases. It has a thread of its own, so training never waits for it."""

import logging
import os
import queue
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import Document
from armkit.runners.train.config import FrameworkConfig, RunConfig
from armkit.runners.train.run_folder import read_start

logger = logging.getLogger(__name__)

Send = Callable[[Any, Any], object]
"""Takes the wandb module and its run."""
UPLOAD_SECONDS = 60
_LOGIN_SECONDS, _SPARE_SECONDS = 1, 15
_QUEUE_LIMIT = 1000
_LONGEST_NAME = 128
"""W&B's limit for the name of a project, a group or a run."""
_NOT_IN_PROJECTS = "/\\#?%:"


def check_wandb(framework: FrameworkConfig) -> None:
    """Refuse a project or group name that W&B would reject, before the run starts."""
    source = "framework.wandb_project" if framework.wandb_project else "WANDB_PROJECT"
    project, group = _project(framework), os.environ.get("WANDB_RUN_GROUP", "")
    for key, name in ((source, project), ("WANDB_RUN_GROUP", group)):
        if len(name) > _LONGEST_NAME:
            raise ArmkitError(
                f"{key} has {len(name)} characters, and Weights & Biases takes {_LONGEST_NAME}. Shorten it."
            )
    if unfit := [character for character in project if character in _NOT_IN_PROJECTS]:
        raise ArmkitError(
            f"{source}={project} holds '{unfit[0]}', which Weights & Biases refuses in a project's name. "
            "Leave it out; a team's name goes in WANDB_ENTITY."
        )


def require_wandb() -> None:
    if find_spec("wandb") is None:
        raise ArmkitError("framework.wandb_logging needs Weights & Biases: pip install 'armkit[wandb]'")


class WandbLog(AbstractContextManager["WandbLog"]):
    def __init__(self, folder: Path, config: RunConfig) -> None:
        self._folder, self._config = folder.resolve(), config
        self._waiting: queue.SimpleQueue[Send | int] = queue.SimpleQueue()
        """What is yet to be sent, and at last the run's exit status."""
        self._thread = threading.Thread(target=self._serve, name="wandb", daemon=True)
        self._thread.start()

    def log(self, row: Mapping[str, float], pictures: Mapping[str, NDArray[Any]]) -> None:
        self._send(lambda wandb, run: run.log({**row, **{k: wandb.Image(v) for k, v in pictures.items()}}))

    def log_test(self, result: Document) -> None:
        scores = {key: result[key] for key in ("success_rate", "invalid_action_rate")}
        scores |= dict(zip(("success_low", "success_high"), result["interval"], strict=True))
        scores |= {f"failures/{kind}": count for kind, count in result["failures"].items()}

        def send(wandb: Any, run: Any) -> None:
            run.summary.update({f"test/{name}": value for name, value in scores.items()})
            media = {Path(path).stem: wandb.Video(path, format="mp4") for path in result["videos"]}
            media |= {Path(path).stem: wandb.Image(path) for path in result["films"]}
            update = int(Path(result["checkpoint"]).name)
            run.log({"update": update} | {f"test/{name}": each for name, each in media.items()})

        self._send(send)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._waiting.put(int(failure is not None))
        self._thread.join(UPLOAD_SECONDS + _SPARE_SECONDS)
        if self._thread.is_alive():
            logger.warning("Weights & Biases does not answer, so it may lack some of this run.")

    def _send(self, send: Send) -> None:
        if self._thread.is_alive() and self._waiting.qsize() < _QUEUE_LIMIT:
            self._waiting.put(send)

    def _serve(self) -> None:
        try:
            import wandb

            run, status = self._open(wandb), 1
            try:
                while callable(send := self._waiting.get()):
                    send(wandb, run)
                status = send
            finally:
                run.finish(exit_code=status)
        except (Exception, SystemExit) as error:
            cause = " ".join(str(error).split()) or type(error).__name__
            logger.warning(f"Weights & Biases failed, and the run goes on without it: {cause}")

    def _open(self, wandb: Any) -> Any:
        framework, group = self._config.framework, f"{self._config.rlbench.title}/{self._folder.parent.name}"
        # The moment at which a run began is the same after it is resumed or moved.
        identity = f"{read_start(self._folder)} {framework.start_seed}"
        run = wandb.init(
            id=sha256(identity.encode()).hexdigest()[:16],
            resume="allow",
            reinit="create_new",
            project=_project(framework),
            group=os.environ.get("WANDB_RUN_GROUP") or _shortened(group),
            name=os.environ.get("WANDB_NAME") or _shortened(group, f"/{self._folder.name}"),
            dir=self._folder,
            config=self._config.settings(),
            allow_val_change=True,
            settings=wandb.Settings(
                console="off", silent=True, login_timeout=_LOGIN_SECONDS, finish_timeout=UPLOAD_SECONDS
            ),
        )
        # W&B's own step may never decrease, but a resumed run goes back to its checkpoint's update.
        run.define_metric("*", step_metric="update")
        logger.info(f"Weights & Biases: {Path(run.dir).parent if run.offline else run.url}")
        return run


def _project(framework: FrameworkConfig) -> str:
    return framework.wandb_project or os.environ.get("WANDB_PROJECT") or "armkit"


def _shortened(name: str, end: str = "") -> str:
    """Cut a name to W&B's limit, counted in bytes to be safe. A digest keeps different names apart."""
    if len(f"{name}{end}".encode()) <= _LONGEST_NAME:
        return f"{name}{end}"
    tail = f"-{sha256(name.encode()).hexdigest()[:8]}{end}"
    return name.encode()[: max(_LONGEST_NAME - len(tail.encode()), 0)].decode(errors="ignore") + tail
