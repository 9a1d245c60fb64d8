"""What this runner needs of its surroundings, checked before a run starts."""

import importlib
import inspect
import multiprocessing
import threading
from importlib.util import find_spec
from pathlib import Path

from armkit.helpers.errors import ArmkitError

COMMIT = "23504a2d8b417845d14c86060b7353e685a91957"
REQUIREMENT = f"yarr @ git+https://github.com/stepjam/YARR.git@{COMMIT}"

_INSTALL = f"pip install '{REQUIREMENT}'"
_REPLACE = f"Replace it: pip uninstall yarr && {_INSTALL}"
_ENV_RUNNER_OPTIONS = {"train_env", "num_train_envs", "episodes", "weightsdir", "max_fails", "env_device"}


def check_requirements() -> None:
    _check_install()
    if threading.current_thread() is not threading.main_thread():
        raise ArmkitError("YARR sets a signal handler, so framework.runner=yarr must run in the main thread.")
    # Set while a spawned process imports the main script, which would otherwise start a run of its own.
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise ArmkitError(
            "YARR's processes import your script again. "
            "Put its call of armkit.train under `if __name__ == '__main__':`."
        )


def _check_install() -> None:
    spec = find_spec("yarr")
    # A mere folder called yarr is found too, as a package without an origin.
    if spec is None or spec.origin is None:
        raise ArmkitError(f"framework.runner=yarr needs YARR, which is not installed. Run: {_INSTALL}")
    folder = Path(spec.origin).parent
    if not (folder / "runners" / "pytorch_train_runner.py").is_file():
        raise ArmkitError(
            f"{spec.origin} is not the robot learning framework YARR. "
            f"The package called yarr on PyPI is an unrelated project. {_REPLACE}"
        )
    try:
        env_runner = importlib.import_module("yarr.runners.pytorch_train_runner").EnvRunner
    except ImportError as error:
        raise ArmkitError(f"The YARR in {folder} cannot be imported: {error}. Run: {_INSTALL}") from error
    if not inspect.signature(env_runner).parameters.keys() >= _ENV_RUNNER_OPTIONS:
        raise ArmkitError(f"The YARR in {folder} is a fork or another version than {COMMIT[:7]}. {_REPLACE}")
