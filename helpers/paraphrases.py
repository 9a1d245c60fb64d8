"""Which taught goal a new sentence paraphrases, if any.

A paraphrase asks for no less than a goal, so it entails one of the goal's sentences, and for no more, so
one of them entails it. Scores are in log-odds. The constants are tuned on benchmarks/sentences/tuning.yaml
and benchmarks/phrasings.py.
"""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from itertools import combinations

from armkit.helpers.entailment import entailment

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
