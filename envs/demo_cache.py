"""Where recorded demos are kept between runs."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from armkit.envs.config import EnvConfig
from armkit.helpers.errors import ArmkitError


def cached(config: EnvConfig, *, seed: int, recorder: str, record: Callable[[Path], Path]) -> Path:
    """The task's folder in the cache. If it is absent, `record` makes one under the data root it is given.

    `recorder` names whatever else the demos depend on.
    """
    width, height = config.camera_resolution
    key = f"{recorder}-{'+'.join(sorted(config.cameras))}-{width}x{height}-{config.demos}demos-seed{seed}"
    target = _cache_folder() / "demos" / key / config.task
    try:
        if target.is_dir():
            return target
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".recording-") as partial:
            record(Path(partial)).rename(target)
    except OSError as error:
        # A run that finished first has left demos of the very same scenes.
        if not os.path.isdir(target):  # noqa: PTH112 (Path.is_dir raises where access is denied)
            raise ArmkitError(
                f"Cannot cache demos in {target}: {error.strerror}. Set ARMKIT_CACHE to a writable folder."
            ) from None
    return target


def _cache_folder() -> Path:
    if chosen := os.environ.get("ARMKIT_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "armkit"
