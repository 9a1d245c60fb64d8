"""Which of a bag's topics make up each camera."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

from armkit.helpers.demos.importing.bags.bag import Bag, frame_name
from armkit.helpers.demos.importing.bags.messages import encoding_of, kind_of
from armkit.helpers.demos.importing.cameras import UNNAMED, CameraImages
from armkit.helpers.demos.importing.recording import no_depth
from armkit.helpers.errors import ArmkitError, listed, unknown_choice

_TRANSPORT = re.compile(r"/(compressed|compressedDepth)$")
_MOST_LISTED = 20


def image_topics(bag: Bag) -> list[str]:
    return bag.topics("Image", "CompressedImage")


def find_cameras(bag: Bag, named: Sequence[CameraImages]) -> list[CameraImages]:
    """Those of `--camera`, or else each depth topic with the colour topic that shares its namespace."""
    topics = image_topics(bag)
    if named:
        by_path = {topic.strip("/"): topic for topic in topics}
        for topic in (topic for _, *pair in named for topic in pair if topic.strip("/") not in by_path):
            raise unknown_choice("image topic", topic, topics)
        return [CameraImages(name, *(by_path[topic.strip("/")] for topic in pair)) for name, *pair in named]
    # A topic that was recorded both raw and compressed is one choice.
    topics = [each for each in topics if not (_TRANSPORT.search(each) and _TRANSPORT.sub("", each) in topics)]
    firsts = {topic: bag.first(topic) for topic in topics}
    colours, depths = (
        [each for each in topics if kind_of(each, firsts[each]) == kind] for kind in ("colour", "depth")
    )
    there = listed([f"{topic} ({encoding_of(firsts[topic])})" for topic in topics], _MOST_LISTED)
    if not depths:
        raise no_depth(there)
    pairs = _pairs(colours, depths, firsts)
    names = [UNNAMED] if len(pairs) == 1 else [_camera_name(*pair) for pair in pairs]
    if not pairs or not all(names) or len(set(names)) < len(names):
        raise ArmkitError(
            f"it is unclear which images make a camera, among {there}. Name each camera and its topics, as "
            f"in --camera front {(colours or ['COLOUR'])[0]} {depths[0]}"
        )
    return [CameraImages(name, *pair) for name, pair in zip(names, pairs, strict=True)]


def other_depth_topics(bag: Bag, cameras: Sequence[CameraImages]) -> list[str]:
    """Those outside the namespace of each camera."""
    spaces = [_namespace(camera.colour, camera.depth) for camera in cameras]
    others = [
        topic
        for topic in image_topics(bag)
        if not any(_namespace(topic, topic)[: len(each)] == each for each in spaces)
    ]
    return [topic for topic in others if kind_of(topic, bag.first(topic)) == "depth"]


def info_topic(bag: Bag, image_topic: str, frame: str) -> str | None:
    """The `CameraInfo` beside an image topic, or else the only one in the image's frame."""
    topics = bag.topics("CameraInfo")
    if (beside := re.sub(r"[^/]*$", "camera_info", _TRANSPORT.sub("", image_topic), count=1)) in topics:
        return beside
    in_frame = [topic for topic in topics if frame_name(bag.first(topic).header.frame_id) == frame]
    return in_frame[0] if len(in_frame) == 1 else None


def _pairs(colours: Sequence[str], depths: Sequence[str], firsts: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Empty if any camera has more than one choice."""
    by_colour: dict[str, list[str]] = {}
    for depth in depths:
        shared = {colour: len(_namespace(colour, depth)) for colour in colours}
        closest = _in_its_frame(
            depth, [each for each in colours if shared[each] == max(shared.values())], firsts
        )
        if len(closest) != 1:
            return []
        by_colour.setdefault(closest[0], []).append(depth)
    choices = {colour: _in_its_frame(colour, own, firsts) for colour, own in by_colour.items()}
    return (
        [(colour, own[0]) for colour, own in choices.items()]
        if all(len(own) == 1 for own in choices.values())
        else []
    )


def _in_its_frame(topic: str, others: Sequence[str], firsts: Mapping[str, Any]) -> Sequence[str]:
    """The others that are aligned to a topic, if any are. Otherwise all of them."""
    frame = firsts[topic].header.frame_id
    return [other for other in others if firsts[other].header.frame_id == frame] or others


def _namespace(one: str, other: str) -> list[str]:
    return posixpath.commonpath([one.strip("/"), other.strip("/")]).replace("/", " ").split()


def _camera_name(colour: str, depth: str) -> str:
    return "_".join(dict.fromkeys(_namespace(colour, depth)))
