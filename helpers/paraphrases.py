"""Which taught goal a new sentence paraphrases, if any.

A paraphrase asks for no less than a goal, so it entails one of the goal's sentences, and for no more, so
one of them entails it. Scores are in log-odds. The constants are tuned on benchmarks/sentences/tuning.yaml.
"""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from itertools import combinations

from armkit.helpers.entailment import entailment

_GOALS, _SENTENCES = 3, 3
"""How many of the nearest are compared, so that the time does not grow with what was taught."""
_NEAR = 0.07
"""How far a goal's cosine similarity may be below the nearest goal's, for it to be compared."""
_LIKELY, _SURE = -1.2, 2.0
_WEAKER_WAY = 0.6
"""The weight in a score of the weaker direction's best pair. The rest is that of the mean of all pairs."""
_BETTER_EXCHANGED = 2.0


def paraphrased(sentence: str, goals: Sequence[Sequence[str]], similarity: Mapping[str, float]) -> int | None:
    """An index into `goals`, each of which is its sentences. `similarity` is theirs to the new one."""
    ranked = [sorted(goal, key=lambda taught: -similarity[taught]) for goal in goals]
    nearness = [similarity[goal[0]] for goal in ranked]
    order = sorted(range(len(goals)), key=lambda index: -nearness[index])[:_GOALS]
    # A goal's first sentence is usually its plainest, while the nearest may all share one phrasing.
    compared = {
        index: list(dict.fromkeys([*ranked[index][:_SENTENCES], goals[index][0]]))
        for index in order
        if nearness[index] >= nearness[order[0]] - _NEAR
    }
    likely = []
    for index, taught in compared.items():
        score = _agreement(sentence, taught)
        if score >= _LIKELY and not _exchanges_roles(sentence, taught):
            if score >= _SURE:
                return index
            likely.append(index)
    # Short of sure, the encoder has to agree, and no goal that means something else may be likely too.
    nearest = order[0]
    if nearest in likely and all(_agreement(ranked[nearest][0], compared[i]) >= _SURE for i in likely[1:]):
        return nearest
    return None


def _agreement(sentence: str, taught: Sequence[str]) -> float:
    pairs = [(sentence, each) for each in taught] + [(each, sentence) for each in taught]
    both_ways = entailment(pairs).reshape(2, -1)
    return float(_WEAKER_WAY * both_ways.max(1).min() + (1 - _WEAKER_WAY) * both_ways.mean())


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
    return _agreement(" ".join(best), [original]) > _agreement(sentence, [original]) + _BETTER_EXCHANGED


def _words(sentence: str) -> list[str]:
    return re.findall(r"[\w']+", sentence.casefold())
