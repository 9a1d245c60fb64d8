"""Which taught goal a new sentence paraphrases, if any, according to an entailment model.

A paraphrase asks for no less than a goal, so it entails one of the goal's sentences, and for no more, so
one of them entails it. Scores are in log-odds. The constants are tuned on benchmarks/sentences/tuning.yaml
and benchmarks/phrasings.py.
"""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from itertools import combinations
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
_GOALS, _SENTENCES = 3, 3
"""Only this many nearest goals and sentences are compared, so that more goals take no more time."""
_NEAR = 0.07
"""How far a goal's cosine similarity may be below the nearest goal's, for it to be compared."""
_LIKELY, _SURE = -5.0, 0.0
"""These are low because a loose paraphrase is often neutral one way. Asking for more scores lower still."""
_MARGIN = 2.0
_NO_CONTRADICTION, _CONTRADICTION_WEIGHT = -4.0, 0.75
"""A score is lowered by the weight times the amount by which its worst contradiction exceeds the level."""
_BETTER_EXCHANGED = 2.0


def paraphrased(sentence: str, goals: Sequence[Sequence[str]], similarity: Mapping[str, float]) -> int | None:
    """The index of the goal that is meant. A goal is its sentences, each with a `similarity` to this one."""
    ranked = [sorted(goal, key=lambda taught: -similarity[taught]) for goal in goals]
    nearness = [similarity[goal[0]] for goal in ranked]
    order = sorted(range(len(goals)), key=lambda index: -nearness[index])[:_GOALS]
    # A goal's first sentence is usually its plainest, while the nearest may all share one phrasing.
    compared = {
        index: list(dict.fromkeys([*ranked[index][:_SENTENCES], goals[index][0]]))
        for index in order
        if nearness[index] >= nearness[order[0]] - _NEAR
    }
    scores = {}
    for index, taught in compared.items():
        score = _agreement(sentence, taught)
        if score >= _LIKELY - _MARGIN and not _exchanges_roles(sentence, taught):
            if score >= _SURE:
                return index
            scores[index] = score
    # Short of sure, the encoder has to agree, and no goal that means something else may come close.
    nearest = order[0]
    if nearest not in scores or scores[nearest] < _LIKELY:
        return None
    rivals = [index for index in scores if index != nearest and scores[index] > scores[nearest] - _MARGIN]
    if all(_agreement(ranked[nearest][0], compared[index]) >= _SURE for index in rivals):
        return nearest
    return None


def _agreement(sentence: str, taught: Sequence[str]) -> float:
    pairs = [(sentence, each) for each in taught] + [(each, sentence) for each in taught]
    follows, contradicts = entailment(pairs).T
    weaker_way = float(follows.reshape(2, -1).max(1).min())
    # Opposites such as "push the drawer in" can be entailed by one sentence, but another contradicts them.
    return weaker_way - _CONTRADICTION_WEIGHT * max(float(contradicts.max()) - _NO_CONTRADICTION, 0)


def _exchanges_roles(sentence: str, taught: Sequence[str]) -> bool:
    """Whether it agrees much better once two words change places, as "red on yellow" with "yellow on red".

    Entailment models give sentences with the same words too much credit, whatever their order.
    """
    words = _words(sentence)
    original = max(taught, key=lambda each: len(set(words) & set(_words(each))))
    wanted = _words(original)

    def aligned(some: list[str]) -> int:
        return sum(block.size for block in SequenceMatcher(None, some, wanted).get_matching_blocks())

    exchanges = []
    for one, other in combinations([i for i, word in enumerate(words) if word in wanted], 2):
        exchanged = list(words)
        exchanged[one], exchanged[other] = words[other], words[one]
        exchanges.append(exchanged)
    best = max(exchanges, key=aligned, default=words)
    if aligned(best) < aligned(words) + 2:  # Both words have to fall into place.
        return False
    needed = max(_agreement(sentence, [original]) + _BETTER_EXCHANGED, _SURE)
    return _agreement(" ".join(best), [original]) > needed


def _words(sentence: str) -> list[str]:
    return re.findall(r"[\w']+", sentence.casefold())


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
