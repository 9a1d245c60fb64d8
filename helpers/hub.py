"""Loading a language model from a folder, from the Hugging Face cache, or else from the hub."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from armkit.helpers.errors import ArmkitError

logger = logging.getLogger(__name__)

Model = TypeVar("Model")


def load_model(name: str, load: Callable[[bool], Model], *, kind: str, how_to_name: str) -> Model:
    """`load` is told whether to keep to local files. `kind` and `how_to_name` are for messages."""
    is_folder = Path(name).is_absolute()
    if is_folder and not Path(name).is_dir():
        raise ArmkitError(f"The {kind}'s folder {name} is missing. Name another, {how_to_name}.")
    logger.info(f"Loading the {kind} {name}")
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    try:
        if is_folder:
            return load(True)
        # With no network, the hub's client retries each file for a long time, even if the model is cached.
        with suppress(Exception):
            return load(True)
        _reach_hub(name)
        logger.info(f"Downloading {name}, once")
        return load(False)
    except Exception as error:  # The hub's client and each kind of model raise errors of their own.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
        check = "Name" if is_folder else "Check its name and the network, or name"
        raise ArmkitError(
            f"Cannot load the {kind} {name} ({cause}). {check} a folder that holds a copy of it, "
            f"{how_to_name}."
        ) from None


def require_vocabulary(tokenizer: Any) -> None:
    """A tokenizer whose files are missing, as after an interrupted download, loads with no words."""
    if tokenizer.get_vocab().keys() <= set(tokenizer.all_special_tokens):
        raise ValueError("its tokenizer's files are missing")


def _reach_hub(name: str) -> None:
    """One request, with no retries. Any answer will do."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.errors import HfHubHTTPError

    with suppress(HfHubHTTPError):
        get_hf_file_metadata(hf_hub_url(name, "config.json"))
