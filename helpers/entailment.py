"""The model that says whether one sentence follows from another, or contradicts it."""

import functools
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.errors import ArmkitError
from armkit.helpers.hub import load_model, require_vocabulary
from armkit.helpers.sentences import encoder_name

DEFAULT_MODEL = "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli"
MODEL_VARIABLE = "ARMKIT_ENTAILMENT_MODEL"
"""An environment variable, not a setting: the model's path depends on the machine, and no weights on it."""
_LABELS = ("entailment", "contradiction")


def entailment(pairs: Sequence[tuple[str, str]]) -> NDArray[np.float64]:
    """Log-odds (pairs, 2) that the second sentence follows from the first, and that it contradicts it."""
    name = encoder_name(os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL)
    tokenizer, model, outputs = load_entailment_model(name)
    # Sentences that differ only in what it cannot read would be the same to it.
    for sentence in dict.fromkeys(first for first, _ in pairs):
        if tokenizer.unk_token_id in tokenizer(sentence)["input_ids"]:
            raise ArmkitError(
                f"The entailment model {name} cannot read all of {sentence!r}. Use other words, or name a "
                f"model for that language in {MODEL_VARIABLE}."
            )
    premises, hypotheses = ([_as_command(pair[side]) for pair in pairs] for side in (0, 1))
    logits = model(**tokenizer(premises, hypotheses, padding=True, return_tensors="pt")).logits
    return np.asarray(logits.double().softmax(1)[:, outputs].logit())


@functools.cache
def load_entailment_model(name: str) -> tuple[Any, Any, list[int]]:
    """Its tokenizer, the network, and which of its outputs are entailment and contradiction."""

    def load(local: bool) -> tuple[Any, Any, list[int]]:
        from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

        options: dict[str, Any] = {"local_files_only": local, "trust_remote_code": False}
        labels = {text.lower(): i for i, text in AutoConfig.from_pretrained(name, **options).id2label.items()}
        for label in _LABELS:
            if label not in labels:
                raise ValueError(f"it has no label {label!r}")
        tokenizer = AutoTokenizer.from_pretrained(name, **options)
        require_vocabulary(tokenizer)
        # Half precision, in which weights are often stored, is slow on most CPUs.
        model = AutoModelForSequenceClassification.from_pretrained(name, dtype="float32", **options)
        return tokenizer, model.requires_grad_(False), [labels[label] for label in _LABELS]

    how_to_name = f"in the environment variable {MODEL_VARIABLE}"
    return load_model(name, load, kind="entailment model", how_to_name=how_to_name)


def _as_command(sentence: str) -> str:
    """Address it to the robot. Entailment models learn from statements, and would read "door open" as one."""
    if sentence.isupper():
        sentence = sentence.lower()
    if not re.match(r"I\b", sentence):
        sentence = sentence[0].lower() + sentence[1:]
    return f"Robot, {sentence.rstrip('.?!')}."
