"""The goals that a policy knows, and which of them a sentence means.

An encoder puts "open the top drawer" nearer to "open the bottom drawer" than to its own paraphrases. So the
networks are not given embeddings. Each goal has a code, made from its sentences' embeddings and spread apart
from the others, and a linear probe on the embeddings says which goal a new sentence is.
"""

import base64
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError
from armkit.helpers.sentences import checked_sentence, embed, spelling

logger = logging.getLogger(__name__)

GOAL_SIZE = 32
_CODE_LENGTH = 3.0
_STORED = np.dtype("<f2")
_SAME_ENCODER = 0.005
"""The distance within which it repeats a stored embedding, on any machine."""
_UNRELATED = ("The committee met on Tuesday to discuss the budget.", "She has always loved the ocean.")
_FAR = 0.35
"""Likeness, from 0 for an unrelated sentence to 1 for a known one, below which a sentence is far."""
_UNSURE = 0.5
"""The share of the best goal's score above which a sentence could as well mean another."""


@dataclass(frozen=True)
class Goal:
    task: str
    variation: int
    sentences: tuple[str, ...]
    """They all mean the same."""
    steps: int
    """The most actions that a demo of it takes."""
    code: tuple[float, ...] = ()
    """What the networks are given."""


class Goals:
    """Saved with the weights. Only a sentence that it has not met needs the encoder."""

    def __init__(
        self,
        encoder: str,
        goals: Sequence[Goal],
        embeddings: Mapping[str, NDArray[Any]],
        practised: Mapping[str, int] | None = None,
    ) -> None:
        self.encoder, self.goals, self._embeddings = encoder, tuple(goals), dict(embeddings)
        self._practised = dict(practised or {})
        """The goal of each further sentence that an environment gave in practice."""
        self._meanings: dict[str, list[int]] = {}
        for index, goal in enumerate(self.goals):
            for key in set(map(spelling, goal.sentences)):
                self._meanings.setdefault(key, []).append(index)
        self._meanings |= {key: [index] for key, index in self._practised.items()}
        self._unrelated: float | None = None

    @classmethod
    def of_demos(
        cls, demos: Sequence[Demo], steps: Sequence[int], encoder: str, earlier: "Goals | None" = None
    ) -> "Goals":
        """`steps` are the demos' numbers of actions. A goal that the `earlier` ones hold keeps its code."""
        goals = _gathered(demos, steps)
        sentences = list(dict.fromkeys(sentence for goal in goals for sentence in goal.sentences))
        embeddings = dict(zip(sentences, embed(encoder, sentences).astype(_STORED), strict=True))
        means = [np.mean([embeddings[each] for each in goal.sentences], 0, float) for goal in goals]
        codes = _spread(np.array(means)).round(4).tolist()
        if earlier:
            earlier.use_encoder(encoder)
            for index, goal in enumerate(goals):
                if known := [each for each in goal.sentences if len(earlier.known(each)) == 1]:
                    codes[index] = earlier.known(known[0])[0].code
        coded = [replace(goal, code=tuple(code)) for goal, code in zip(goals, codes, strict=True)]
        return cls(encoder, coded, embeddings)

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "Goals":
        goals = [
            Goal(**goal | {"sentences": tuple(goal["sentences"]), "code": tuple(goal["code"])})
            for goal in document["known"]
        ]
        embeddings = {
            sentence: np.frombuffer(base64.b64decode(document["embeddings"][sentence]), _STORED)
            for goal in goals
            for sentence in goal.sentences
        }
        return cls(document["encoder"], goals, embeddings, document["practised"])

    def document(self) -> dict[str, Any]:
        return {
            "encoder": self.encoder,
            "known": list(map(asdict, self.goals)),
            "practised": dict(self._practised),
            "embeddings": {
                key: base64.b64encode(row.tobytes()).decode() for key, row in self._embeddings.items()
            },
        }

    def known(self, sentence: str) -> list[Goal]:
        """The goals that it is known to mean: several if their demos share it, and none if it is new."""
        return [self.goals[index] for index in self._meanings.get(spelling(sentence), [])]

    def read(self, sentence: str) -> list[Goal]:
        """As `known`, but a new sentence is read by the encoder, once."""
        sentence = checked_sentence(sentence)
        if not self.known(sentence):
            self._meanings[spelling(sentence)] = [self._match(sentence)]
        return self.known(sentence)

    def code(self, sentence: str) -> NDArray[np.float32]:
        return np.mean([goal.code for goal in self.read(sentence)], 0).astype(np.float32)

    def extras(self, sentence: str, actions: int) -> dict[str, NDArray[Any]]:
        """What replay stores with each action of an episode."""
        steps = max(goal.steps for goal in self.read(sentence))
        return {"goal": np.tile(self.code(sentence), (actions, 1)), "goal_steps": np.full(actions, steps)}

    def keep(self, sentence: str, code: NDArray[np.float32]) -> None:
        """Save a sentence that has been practised under that code, perhaps in another process."""
        if (key := spelling(sentence)) not in self._taught and key not in self._practised:
            index = int(np.abs([goal.code for goal in self.goals] - code).sum(1).argmin())
            self._practised[key], self._meanings[key] = index, [index]

    def use_encoder(self, name: str) -> None:
        """From now on, if it is the one that made the stored embeddings, wherever it lies."""
        sentences = list(self._embeddings)[:2]
        again, stored = embed(name, [*sentences, *_UNRELATED]), self._vectors[: len(sentences)]
        if again.shape[1] != stored.shape[1] or _distance(again[: len(stored)], stored) > _SAME_ENCODER:
            now = "That one has changed since" if name == self.encoder else f"{name} is another"
            raise ArmkitError(
                f"The policy's goals were made with the encoder {self.encoder}. {now}, and its embeddings "
                "would mean nothing to the policy. Name the original, or a copy of it."
            )
        self.encoder, self._unrelated = name, float((again[len(stored) :] @ self._vectors.T).max(1).mean())

    def _match(self, sentence: str) -> int:
        if self._unrelated is None:
            try:
                self.use_encoder(self.encoder)
            except ArmkitError as error:
                example = self.goals[0].sentences[0]
                raise ArmkitError(
                    f"{sentence!r} is not among the policy's sentences, such as {example!r}. {error}"
                ) from None
        assert self._unrelated is not None
        (vector,) = embed(self.encoder, [sentence])
        likeness = dict(zip(self._embeddings, self._vectors @ vector, strict=True))
        scores = np.append(vector, 1) @ self._probe
        best, *others = np.argsort(-scores).tolist()

        def nearest(sentences: Sequence[str]) -> str:
            return max(sentences, key=likeness.__getitem__)

        closest, taken = nearest(list(likeness)), nearest(self.goals[best].sentences)
        rival = next((i for i in others if self.goals[i].code != self.goals[best].code), None)
        if likeness[closest] - self._unrelated < _FAR * (1 - self._unrelated):
            logger.warning(
                f"The goal {sentence!r} is far from every sentence that the policy knows. The nearest is "
                f"{closest!r}, and it is taken to mean {'that' if taken == closest else repr(taken)}."
            )
        elif rival is not None and scores[rival] > _UNSURE * scores[best]:
            logger.warning(
                f"The goal {sentence!r} is taken to mean {taken!r}, but is also near to "
                f"{nearest(self.goals[rival].sentences)!r}."
            )
        return best

    @cached_property
    def _taught(self) -> set[str]:
        return set(map(spelling, self._embeddings))

    @cached_property
    def _vectors(self) -> NDArray[np.float64]:
        return np.array(list(self._embeddings.values()), np.float64)

    @cached_property
    def _probe(self) -> NDArray[np.float64]:
        """Ridge regression from an embedding and a 1 to the goals, each of which weighs the same."""
        wanted = np.zeros((len(self._embeddings), len(self.goals)))
        for row, sentence in enumerate(self._embeddings):
            wanted[row, self._meanings[spelling(sentence)]] = 1
        weight = (wanted / wanted.sum(0)).sum(1, keepdims=True) / len(self.goals)
        wanted /= wanted.sum(1, keepdims=True)
        centre, usual = (weight * self._vectors).sum(0), (weight * wanted).sum(0)
        centred = self._vectors - centre
        spread = (weight * centred).T @ centred
        ridge = (np.trace(spread) / len(centred) + 1e-9) * np.eye(len(spread))
        slopes = np.linalg.solve(spread + ridge, (weight * centred).T @ (wanted - usual))
        return np.vstack([slopes, usual - centre @ slopes])


def _distance(one: NDArray[Any], other: NDArray[Any]) -> float:
    return float(np.linalg.norm(one - other, axis=1).max())


def _gathered(demos: Sequence[Demo], steps: Sequence[int]) -> list[Goal]:
    """Demos show one goal if they have the same sentences, or a variation that no other shares one with."""
    places: dict[tuple[str, str], set[int]] = defaultdict(set)
    variations: dict[str, set[int]] = defaultdict(set)
    for demo in demos:
        variations[demo.task].add(demo.variation)
        for sentence in demo._goal_sentences():
            places[demo.task, spelling(sentence)].add(demo.variation)
    unclear = {task for (task, _), found in places.items() if len(found) > 1 or len(variations[task]) == 1}
    goals: dict[object, Goal] = {}
    for demo, count in zip(demos, steps, strict=True):
        key = demo.task, demo.variation, demo.task in unclear and frozenset(map(spelling, demo.descriptions))
        goal = goals.get(key, Goal(demo.task, demo.variation, (), 0))
        sentences = tuple(dict.fromkeys([*goal.sentences, *demo.descriptions]))
        goals[key] = replace(goal, sentences=sentences, steps=max(goal.steps, count))
    return list(goals.values())


def _spread(means: NDArray[np.float64]) -> NDArray[np.float64]:
    """Codes (goals, GOAL_SIZE): centred and half whitened, so that like goals stay alike yet stand apart."""
    directions, sizes, _ = np.linalg.svd(means - means.mean(0), full_matrices=False)
    directions *= np.sign(np.arange(1, len(means) + 1) ** 0.5 @ directions)  # LAPACK's signs are arbitrary.
    codes = (directions * np.sqrt(sizes) * (sizes > 1e-6))[:, :GOAL_SIZE]
    codes *= _CODE_LENGTH / np.linalg.norm(codes, axis=1, keepdims=True).clip(min=1e-6)
    # Turned, so that a few goals use every input.
    turn, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(GOAL_SIZE, GOAL_SIZE)))
    return codes @ turn[: codes.shape[1]]
