"""How far an episode got through the demos' stages, and the mistakes on the way that it never put right."""

from collections import Counter
from collections.abc import Sequence
from math import dist
from typing import NamedTuple

from armkit.helpers.formats import Document
from armkit.helpers.scene import SAME_COLOUR, Stage
from armkit.helpers.spaces import Action, xyz_in
from armkit.runners.policy.demo_stages import HOLDS
from armkit.runners.rollouts.jobs import Rollout

_HEIGHT_MARGIN = 0.02
_SAME_OBJECT = 0.05
"""Metres from a release within which a grasp takes that object again."""
_WITHDRAWN = 0.05
"""Metres from a release at which the hand is clear of the object."""
_FINGER_MARGIN = 0.0125
"""Metres for each finger: more than a cube gains when it is held across its corners."""


class Failure(NamedTuple):
    kind: str
    step: int
    """The index of the action at which it showed."""


class Progress(NamedTuple):
    names: tuple[str, ...]
    """Of all the stages."""
    passed_at: tuple[int, ...]
    """For each stage that was passed, the index of the action that first did so."""
    mistake: Failure | None

    @property
    def next_stage(self) -> str | None:
        return next(iter(self.names[len(self.passed_at) :]), None)


def progress_of(rollout: Rollout, stages: Sequence[Stage], *, grasps: bool) -> Progress:
    """Only success passes the last stage, and it passes them all. With no stages, any grasp is right."""
    walk = _Walk(stages, rollout.trace)
    for index, step in enumerate(rollout.trace):
        if step["gripper"]:  # An episode's last observation may be incomplete.
            walk.follow(index, grasps=grasps)
    if rollout.success:
        rest = [rollout.steps - 1] * (len(stages) - len(walk.passed_at))
        return Progress(_names(stages), (*walk.passed_at, *rest), None)
    mistake = min(filter(None, (walk.misgrasp, *walk.lost)), key=lambda each: each.step, default=None)
    return Progress(_names(stages), tuple(walk.passed_at), mistake)


def stage_counts(tasks: Sequence[str], episodes: Sequence[Progress]) -> list[Document]:
    """The `stages` of a result: for each task's stages in order, how many episodes passed it."""
    counts: dict[tuple[str, str], Counter[str]] = {}
    for task, progress in zip(tasks, episodes, strict=True):
        for index, name in enumerate(progress.names):
            count = counts.setdefault((task, name), Counter())
            count.update(episodes=1, passed=int(index < len(progress.passed_at)))
    return [{"task": task, "stage": name, **count} for (task, name), count in counts.items()]


class _Walk:
    """Follows an episode's steps through the stages. Losing an object goes back to its grasp."""

    def __init__(self, stages: Sequence[Stage], steps: Sequence[Document]) -> None:
        self._stages, self._steps, self._next = stages, steps, 0
        self._holds = self._holds_right = False
        self.passed_at: list[int] = []
        self.misgrasp: Failure | None = None
        """The first since the last good grasp."""
        self.lost: list[Failure] = []
        """The drops and wrong releases whose objects have not been picked up again."""

    def follow(self, index: int, *, grasps: bool) -> None:
        step = self._steps[index]
        held, self._holds = self._holds, step["gripper"] in HOLDS
        if self._expects("keypoint") and self._fits(step):
            self._pass(index)
        if not grasps:
            return
        if self._holds and not held:
            self._grasp(index)
        elif step["gripper"] == "empty" and not Action.of(step["action"]).opens:
            failure = Failure("dropped" if held else "closed_on_nothing", index)
            self.misgrasp = self.misgrasp or failure
            if self._holds_right:
                self._lose(failure)
        elif self._holds_right and not self._holds:
            self._release(index)

    def _grasp(self, index: int) -> None:
        step = self._steps[index]
        if self._expects("grasp"):
            if not self._fits(step):
                if step["gripper"] == "holding":  # Fingers that are not measured may hold nothing.
                    self.misgrasp = self.misgrasp or Failure("wrong_object", index)
                return
            self._pass(index)
            self._holds_right = True
            needs_more = any(stage.kind == "grasp" for stage in self._stages[self._next :])
            self.lost = [each for each in self.lost if needs_more and not self._takes_again(each, step)]
        self.misgrasp = None

    def _takes_again(self, loss: Failure, grasp: Document) -> bool:
        """A dropped object may lie anywhere under the move in which it fell."""
        before = self._steps[loss.step - (loss.kind == "dropped")]
        start, end, place = (_position(each)[:2] for each in (before, self._steps[loss.step], grasp))
        return dist(start, place) + dist(place, end) - dist(start, end) < 2 * _SAME_OBJECT

    def _release(self, index: int) -> None:
        if self._expects("release") and self._fits(self._steps[index]) and not self._should_end(index):
            self._pass(index)
            self._holds_right = False
        else:
            was_held = self._steps[index - 1]["gripper"] == "holding"
            self._lose(Failure("wrong_place", index) if was_held else None)

    def _should_end(self, release: int) -> bool:
        """Whether the hand did all that is left to do, so that a right release would have succeeded."""
        left = [stage.kind for stage in self._stages[self._next + 1 :]]
        place, *later = map(_position, self._steps[release:])
        return not left or (left == ["withdraw"] and any(dist(place, each) > _WITHDRAWN for each in later))

    def _lose(self, failure: Failure | None) -> None:
        self._holds_right, self._next = False, self._next - 1
        if failure:
            self.lost.append(failure)

    def _pass(self, index: int) -> None:
        self._next += 1
        if self._next > len(self.passed_at):
            self.passed_at.append(index)

    def _expects(self, kind: str) -> bool:
        return self._next < len(self._stages) and self._stages[self._next].kind == kind

    def _fits(self, step: Document) -> bool:
        """Whatever was not measured, in the demos or now, fits."""
        stage, colour = self._stages[self._next], step.get("colour")
        if colour and stage.colours and min(dist(colour, each) for each in stage.colours) > SAME_COLOUR:
            return False
        height = _position(step)[2]
        fingers = step.get("fingers") if step["gripper"] == "holding" else None
        return _within(height, stage.heights, _HEIGHT_MARGIN) and _within(
            fingers, stage.fingers, _FINGER_MARGIN
        )


def _position(step: Document) -> Sequence[float]:
    return xyz_in(step.get("reached") or step["action"])


def _within(value: float | None, span: tuple[float, float] | None, margin: float) -> bool:
    return value is None or span is None or span[0] - margin <= value <= span[1] + margin


def _names(stages: Sequence[Stage]) -> tuple[str, ...]:
    """Such as `grasp`, `release`, `grasp 2`."""
    names, seen = [], Counter[str]()
    for stage in stages:
        seen[stage.kind] += 1
        is_numbered = seen[stage.kind] > 1 or stage.kind == "keypoint"
        names.append(f"{stage.kind} {seen[stage.kind]}" if is_numbered else stage.kind)
    return tuple(names)
