"""The goals that a policy knows, and which of them a sentence means.

An encoder puts "open the top drawer" nearer to "open the bottom drawer" than to its own paraphrases. So the
networks are not given embeddings. Each goal has a code, made from its sentences' embeddings and spread apart
from the others. A new sentence gets the code of the goal that it paraphrases, or is refused.
"""

import base64
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from math import dist
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.errors import ArmkitError
from armkit.helpers.paraphrases import paraphrased
from armkit.helpers.sentences import checked_sentence, embed, spelling

if TYPE_CHECKING:
    from armkit.helpers.demos.reading import Demo  # Acting does not load the demo reader.

GOAL_SIZE = 32
_CODE_LENGTH = 3.0
_STORED = np.dtype("<f2")
_SAME_ENCODER = 0.005
"""The distance within which the same encoder reproduces a stored embedding, on any machine."""


class RefusedGoalError(ArmkitError):
    """A sentence was read, and means none of the taught goals."""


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
    """Saved with the weights. Only a sentence that it has not met needs the language models."""

    def __init__(
        self,
        encoder: str,
        goals: Sequence[Goal],
        embeddings: Mapping[str, NDArray[Any]],
        paraphrases: Mapping[str, list[int]] | None = None,
    ) -> None:
        self.encoder, self.goals, self._embeddings = encoder, tuple(goals), dict(embeddings)
        self._paraphrases = dict(paraphrases or {})
        """The goals of each further sentence that an environment gave in practice, and that was accepted."""
        self._taught: dict[str, list[int]] = {}
        for index, goal in enumerate(self.goals):
            for key in set(map(spelling, goal.sentences)):
                self._taught.setdefault(key, []).append(index)
        self._meanings = self._paraphrases | self._taught
        self._encoder_checked = False

    @classmethod
    def of_demos(
        cls, demos: Sequence["Demo"], steps: Sequence[int], encoder: str, earlier: "Goals | None" = None
    ) -> "Goals":
        """`steps` are the demos' numbers of actions. A goal that the `earlier` ones hold keeps its code."""
        goals = _group_into_goals(demos, steps)
        sentences = list(dict.fromkeys(sentence for goal in goals for sentence in goal.sentences))
        embeddings = dict(zip(sentences, embed(encoder, sentences).astype(_STORED), strict=True))
        means = [np.mean([embeddings[each] for each in goal.sentences], 0, float) for goal in goals]
        codes = _spread_codes(np.array(means)).round(4).tolist()
        if earlier:
            earlier.use_encoder(encoder)
            codes = _keep_earlier_codes(codes, goals, earlier)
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
        # Older documents have "practised" instead: guesses that nothing checked, so those are read anew.
        return cls(document["encoder"], goals, embeddings, document.get("paraphrases"))

    def document(self) -> dict[str, Any]:
        return {
            "encoder": self.encoder,
            "known": list(map(asdict, self.goals)),
            "paraphrases": dict(self._paraphrases),
            "embeddings": {
                key: base64.b64encode(row.tobytes()).decode() for key, row in self._embeddings.items()
            },
        }

    def known(self, sentence: str) -> list[Goal]:
        """The goals that it is known to mean: several if their demos share it, and none if it is new."""
        return [self.goals[index] for index in self._meanings.get(spelling(sentence), [])]

    def read(self, sentence: str) -> list[Goal]:
        """As `known`, but a new sentence is read by the language models. It is a paraphrase, or an error."""
        sentence = checked_sentence(sentence)
        if not self.known(sentence):
            self._meanings[spelling(sentence)] = self._match(sentence)
        return self.known(sentence)

    def code(self, sentence: str) -> NDArray[np.float32]:
        return _mean_code(self.read(sentence))

    def extras(self, sentence: str, actions: int) -> dict[str, NDArray[Any]]:
        """What replay stores with each action of an episode."""
        steps = max(goal.steps for goal in self.read(sentence))
        return {"goal": np.tile(self.code(sentence), (actions, 1)), "goal_steps": np.full(actions, steps)}

    def keep(self, sentence: str, code: NDArray[np.float32]) -> None:
        """Save a sentence that has been practised under that code, perhaps in another process."""
        if (key := spelling(sentence)) not in self._taught and key not in self._paraphrases:
            codes = {some: _mean_code([self.goals[i] for i in some]) for some in self._by_meaning()}
            meant = min(codes, key=lambda some: float(np.abs(codes[some] - code).sum()))
            self._paraphrases[key] = self._meanings[key] = list(meant)

    def use_encoder(self, name: str) -> None:
        """Switch to this encoder's name or folder, after checking that it repeats the stored embeddings."""
        sentences = list(self._embeddings)[:2]
        again, stored = embed(name, sentences), np.array([self._embeddings[each] for each in sentences])
        if again.shape != stored.shape or np.linalg.norm(again - stored, axis=1).max() > _SAME_ENCODER:
            now = "That one has changed since" if name == self.encoder else f"{name} is another"
            raise ArmkitError(
                f"The policy's goals were made with the encoder {self.encoder}. {now}, and its embeddings "
                "would mean nothing to the policy. Name the original, or a copy of it."
            )
        self.encoder, self._encoder_checked = name, True

    def _match(self, sentence: str) -> list[int]:
        nearest, meanings = self.goals[0].sentences[0], self._by_meaning()
        try:
            if not self._encoder_checked:
                self.use_encoder(self.encoder)
            (vector,) = embed(self.encoder, [sentence])
            similarity = {taught: float(row @ vector) for taught, row in self._embeddings.items()}
            nearest = max(similarity, key=similarity.__getitem__)
            found = paraphrased(sentence, list(meanings.values()), similarity)
        except ArmkitError as error:
            raise ArmkitError(
                f"{sentence!r} is not among the policy's sentences, such as {nearest!r}. {error}"
            ) from None
        if found is None:
            raise RefusedGoalError(
                f"The policy was not taught the goal {sentence!r}: it does not clearly mean the same as the "
                f"nearest taught sentence, {nearest!r}. Use a taught sentence (policy.goals lists them), or "
                "train on demos that have this one."
            )
        return list(list(meanings)[found])

    def _by_meaning(self) -> dict[tuple[int, ...], list[str]]:
        """The taught sentences, by the goals that they mean: several, if those goals' demos share them."""
        sentences = defaultdict(list)
        for sentence in self._embeddings:
            sentences[tuple(self._taught[spelling(sentence)])].append(sentence)
        return sentences


def _mean_code(goals: Sequence[Goal]) -> NDArray[np.float32]:
    return np.mean([goal.code for goal in goals], 0).astype(np.float32)


def _keep_earlier_codes(codes: list[Any], goals: Sequence[Goal], earlier: Goals) -> list[Any]:
    """A goal that `earlier` knows keeps its code, and no new goal gets one like it."""
    kept = {}
    for index, goal in enumerate(goals):
        if known := [each for each in goal.sentences if len(earlier.known(each)) == 1]:
            kept[index] = earlier.known(known[0])[0].code
    carried = [kept.get(index, code) for index, code in enumerate(codes)]
    for index, goal in enumerate(goals):
        # Codes are relative: any two goals get the same two, whatever their sentences.
        if index not in kept and any(dist(codes[index], code) < _CODE_LENGTH / 2 for code in kept.values()):
            fresh = np.random.default_rng(list(goal.sentences[0].encode())).normal(size=GOAL_SIZE)
            carried[index] = (fresh * _CODE_LENGTH / np.linalg.norm(fresh)).round(4).tolist()
    return carried


def _group_into_goals(demos: Sequence["Demo"], steps: Sequence[int]) -> list[Goal]:
    """One goal for each variation of a task.

    If the task has only one variation, or its variations share a sentence, one for each set of sentences.
    """
    places: dict[tuple[str, str], set[int]] = defaultdict(set)
    variations: dict[str, set[int]] = defaultdict(set)
    for demo in demos:
        variations[demo.task].add(demo.variation)
        for sentence in demo.goal_sentences():
            places[demo.task, spelling(sentence)].add(demo.variation)
    unclear = {task for (task, _), found in places.items() if len(found) > 1 or len(variations[task]) == 1}
    goals: dict[object, Goal] = {}
    for demo, count in zip(demos, steps, strict=True):
        wording = frozenset(map(spelling, demo.descriptions)) if demo.task in unclear else None
        key = demo.task, demo.variation, wording
        goal = goals.get(key, Goal(demo.task, demo.variation, (), 0))
        sentences = tuple(dict.fromkeys([*goal.sentences, *demo.descriptions]))
        goals[key] = replace(goal, sentences=sentences, steps=max(goal.steps, count))
    return list(goals.values())


def _spread_codes(means: NDArray[np.float64]) -> NDArray[np.float64]:
    """Codes (goals, GOAL_SIZE): centred and half whitened, so that similar goals are near but distinct."""
    directions, sizes, _ = np.linalg.svd(means - means.mean(0), full_matrices=False)
    directions *= np.sign(np.arange(1, len(means) + 1) ** 0.5 @ directions)  # LAPACK's signs are arbitrary.
    codes = (directions * np.sqrt(sizes) * (sizes > 1e-6))[:, :GOAL_SIZE]
    codes *= _CODE_LENGTH / np.linalg.norm(codes, axis=1, keepdims=True).clip(min=1e-6)
    # A random rotation, so that even a few goals use every input of the networks.
    turn, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(GOAL_SIZE, GOAL_SIZE)))
    return codes @ turn[: codes.shape[1]]
