"""A goal as text: what counts as a sentence, and the frozen encoder that embeds one."""

import functools
import os
import re
import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.errors import ArmkitError, require_extra
from armkit.helpers.hub import load_model, require_vocabulary

MAX_CHARACTERS = 1000
_NOT_TEXT = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffd]")
"""Control characters, and what decoders put for bytes that they cannot read."""
_NAME_IT = "with rlbench.goal_encoder for training, and --encoder or load_policy's encoder= afterwards"


def checked_sentence(text: object, name: str = "A goal") -> str:
    """The text with its whitespace normalised. `name` starts the error's message."""
    if not isinstance(text, str):
        raise ArmkitError(f"{name} must be one sentence, as text, not {reprlib.repr(text)}.")
    if len(text) > MAX_CHARACTERS:
        raise ArmkitError(f"{name} may have {MAX_CHARACTERS:,} characters, not {len(text):,}. Shorten it.")
    sentence = " ".join(text.replace("\ufeff", " ").split())
    if not any(map(str.isalnum, sentence)):
        raise ArmkitError(f"{name} is empty: {text!r} has no words. Say what the arm is to do.")
    if _NOT_TEXT.search(sentence):
        raise ArmkitError(f"{name} holds bytes that are not text: {text!r}. Save it as UTF-8.")
    return sentence


def spelling(sentence: str) -> str:
    """The same for sentences that differ only in case, or in their final punctuation."""
    return sentence.casefold().rstrip(".! ")


def encoder_name(text: str | os.PathLike[str]) -> str:
    """A folder by its full path, so that it is found from anywhere; or else a name on the hub."""
    name = os.fspath(text)
    folder = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises for an unknown home)
    is_path = not isinstance(text, str) or name.startswith(("~", ".", "/")) or os.path.isdir(folder)  # noqa: PTH112
    return str(folder.absolute()) if is_path else name


def require_language() -> None:
    require_extra("language", "sentence_transformers", "Reading sentences")


def embed(encoder: str, sentences: Sequence[str]) -> NDArray[np.float32]:
    """Unit vectors (sentences, size)."""
    model = load_encoder(encoder)
    for sentence in sentences:
        _check_tokens(model, encoder, sentence)
    vectors = model.encode(list(sentences), normalize_embeddings=True, show_progress_bar=False)
    if not np.isfinite(vectors).all():
        raise ArmkitError(f"The encoder {encoder} gives numbers that are not finite. Use another.")
    return np.asarray(vectors, np.float32)


@functools.cache
def load_encoder(name: str) -> Any:
    require_language()

    def load(local: bool) -> Any:
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(name, device="cpu", trust_remote_code=False, local_files_only=local)
        if callable(model.tokenizer):  # A static model's cannot load without its file.
            require_vocabulary(model.tokenizer)
        return model

    return load_model(name, load, kind="sentence encoder", how_to_name=_NAME_IT)


def _check_tokens(model: Any, encoder: str, sentence: str) -> None:
    """An encoder cuts a long sentence short, and gives some vector even if it knows none of the words."""
    tokenizer = model.tokenizer
    if not callable(tokenizer):  # A static model's, which has no limit.
        return
    tokens = tokenizer(sentence, verbose=False)["input_ids"]
    if len(tokens) > (model.max_seq_length or len(tokens)):
        raise ArmkitError(
            f"The encoder {encoder} reads {model.max_seq_length} tokens, and {reprlib.repr(sentence)} has "
            f"{len(tokens)}. Shorten it."
        )
    if not any(map(str.isalnum, tokenizer.decode(tokens, skip_special_tokens=True))):
        raise ArmkitError(f"The encoder {encoder} knows none of the words in {sentence!r}. Use other words.")
