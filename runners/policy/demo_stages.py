"""Finding the stages of a task in its demos: their grasps and releases, or else their keypoints."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import dist

from armkit.helpers.demos.keypoints import KeypointConfig, stops_of
from armkit.helpers.demos.reading import Demo
from armkit.helpers.formats import Document
from armkit.helpers.observation import ObservationSpec, gripper_state
from armkit.helpers.scene import SAME_COLOUR, DemoFacts, Route, Stage, StageKind
from armkit.helpers.spaces import Action, Pose
from armkit.runners.policy.sensing import Senses

HOLDS = ("holding", "closed")
"""Fingers that are not measured are taken to hold something whenever they are closed."""
_MOST_DEMOS, _FEWEST_AGREEING = 20, 3
_WITHDRAWAL = 0.15
"""Metres sideways from the last release within which the hand only gets out of the way."""
_LIKE_THE_TABLE = 0.06
"""A colour this near the table's is not kept, since another table would change it."""
_Events = list[tuple[StageKind, Document]]


def routes_of(demos: Sequence[Demo], config: KeypointConfig, shown: ObservationSpec) -> tuple[Route, ...]:
    routes = []
    for variation in sorted({demo.variation for demo in demos}):
        own = [demo for demo in demos if demo.variation == variation][:_MOST_DEMOS]
        stages = _stages([_events(_keypoints(demo, config, shown)) for demo in own])
        routes.append(Route(variation=variation, stages=stages))
    return tuple(routes)


def stages_of(facts: DemoFacts, variation: int | None) -> tuple[Stage, ...]:
    """With no route of that variation, as in a release's checkpoint, only the gripper's commands tell."""
    routes = [route for route in facts.routes if variation in (None, route.variation)]
    if len(routes) == 1:
        return routes[0].stages
    opens = [True, *(Action.of(each).opens for each in facts.mean_keypoints if facts.grasps)]
    changes = [Stage(kind="release" if now else "grasp") for was, now in pairwise(opens) if was != now]
    return (*changes, Stage(kind="finish"))


def _keypoints(demo: Demo, config: KeypointConfig, shown: ObservationSpec) -> list[Document]:
    senses, keypoints = Senses(shown), []
    for index in stops_of(demo, config):
        seen = {**demo[index], "gripper_open": demo.gripper.is_open[index]}
        sensed = senses.add(seen)
        table = senses.background()
        if sensed["colour"] and table and dist(sensed["colour"], table) < _LIKE_THE_TABLE:
            sensed["colour"] = None
        x, y, z = map(float, Pose.of(seen["gripper_pose"]).position)
        state = gripper_state(seen, shown)
        keypoints.append(sensed | {"place": (x, y), "height": round(z, 4), "gripper": state})
    return keypoints[1:]


def _events(keypoints: Sequence[Document]) -> _Events:
    """They end with `finish`, unless the hand at most withdraws after its last release."""
    holds = [False, *(each["gripper"] in HOLDS for each in keypoints)]
    changes = [index for index, (was, now) in enumerate(pairwise(holds)) if was != now]
    if not changes:
        return [*(("keypoint", each) for each in keypoints[:-1]), ("finish", keypoints[-1])]
    events: _Events = [("release" if holds[index] else "grasp", keypoints[index]) for index in changes]
    last, *after = keypoints[changes[-1] :]
    if holds[-1] or not all(_withdraws(last, each) for each in after):
        return [*events, ("finish", keypoints[-1])]
    return [*events, ("withdraw", after[-1])] if after else events


def _withdraws(release: Document, later: Document) -> bool:
    is_near = dist(release["place"], later["place"]) < _WITHDRAWAL
    return bool(is_near and later["gripper"] == "open" and later["height"] > release["height"] - 0.01)


def _stages(demos: Sequence[_Events]) -> tuple[Stage, ...]:
    """Of the sequence that at least half of the demos share. The others hold a retry or a stray keypoint."""
    sequences = [tuple(kind for kind, _ in events) for events in demos]
    ((usual, count),) = Counter(sequences).most_common(1)
    if 2 * count < len(demos):
        return (Stage(kind="finish"),)
    alike = [events for events, sequence in zip(demos, sequences, strict=True) if sequence == usual]
    return tuple(_stage(kind, [events[index][1] for events in alike]) for index, kind in enumerate(usual))


def _stage(kind: StageKind, examples: Sequence[Document]) -> Stage:
    def span(key: str) -> tuple[float, float]:
        return min(each[key] for each in examples), max(each[key] for each in examples)

    if kind in ("withdraw", "finish"):
        return Stage(kind=kind)
    colours = [tuple(each["colour"]) for each in examples if each["colour"]]
    # A colour tells only if nearly all the demos show it. Otherwise the task may take any.
    agreeing = max(([b for b in colours if dist(a, b) < SAME_COLOUR] for a in colours), key=len, default=[])
    is_telling = len(agreeing) >= max(0.8 * len(examples), _FEWEST_AGREEING)
    return Stage(
        kind=kind,
        colours=tuple(sorted(set(colours))) if is_telling else (),
        heights=span("height") if kind == "keypoint" else None,
        fingers=span("fingers") if kind == "grasp" and examples[0]["gripper"] == "holding" else None,
    )
