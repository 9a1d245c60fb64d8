"""A bag's times, poses and joints, read without keeping an image; and then its images, frame by frame."""

from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.demos.importing.bags.bag import Bag, frame_name, open_bag
from armkit.helpers.demos.importing.bags.joints import Joints
from armkit.helpers.demos.importing.bags.matching import Stream
from armkit.helpers.demos.importing.bags.messages import colour_pixels, depth_pixels
from armkit.helpers.demos.importing.bags.topics import image_topics
from armkit.helpers.demos.importing.bags.tree import Tree
from armkit.helpers.demos.importing.cameras import CameraImages
from armkit.helpers.demos.importing.recording import Decode, Images
from armkit.helpers.demos.trajectory import MAX_FRAMES
from armkit.helpers.errors import ArmkitError, prefixed, unknown_choice


class Contents:
    def __init__(self, bag: Bag, cameras: Sequence[CameraImages], joint_topics: Sequence[str] | None) -> None:
        topics = [topic for camera in cameras for topic in (camera.depth, camera.colour)]
        for topic in set(topics) - set(image_topics(bag)):
            raise ArmkitError(f"it has no images in {topic}, as the first bag has. Import it on its own.")
        self.frame_ids: dict[str, str] = {}
        self.streams = self._read_streams(bag, topics)
        wanted = np.unique(np.concatenate([stream.times for stream in self.streams.values()]))
        self.tree, self.joints = Tree(wanted), Joints(wanted)
        states = bag.topics("JointState")
        for topic in set(joint_topics or ()) - set(states):
            raise unknown_choice("JointState topic", topic, states)
        transforms = bag.topics("TFMessage", "tfMessage")
        for message in bag.messages([*transforms, *(joint_topics or states)]):
            (self.tree if message.topic in transforms else self.joints).add(bag, message)

    def _read_streams(self, bag: Bag, topics: Sequence[str]) -> dict[str, Stream]:
        clocks = {topic: array("d") for topic in topics}
        for topic, received, image in bag.messages(topics):
            self.frame_ids[topic] = frame_name(image.header.frame_id)
            clocks[topic].extend((bag.time(image.header, received), received))
            if len(clocks[topic]) > 2 * MAX_FRAMES:
                raise ArmkitError(f"{topic} has over {MAX_FRAMES:,} images. Record one bag for each episode.")
        streams = {}
        for topic, clock in clocks.items():
            times, received_at = np.reshape(clock, (-1, 2)).T
            if len(times) < 2:
                raise ArmkitError(f"{topic} stops after {len(times)} image. Record the episode again.")
            streams[topic] = Stream(times, float(np.median(received_at - times)))
        return streams


def image_jobs(
    path: Path, cameras: Sequence[CameraImages], chosen: Mapping[str, NDArray[np.intp]]
) -> Iterator[Decode]:
    """`chosen` says which of each topic's messages is in each frame. Few are held at a time."""
    held: dict[tuple[str, int], Any] = {}
    counts: Counter[str] = Counter()
    with prefixed(str(path)), open_bag(path) as bag:
        messages = bag.messages(chosen)
        for indices in zip(*chosen.values(), strict=True):
            needed = dict(zip(chosen, map(int, indices), strict=True))
            held = {key: image for key, image in held.items() if key[1] >= needed[key[0]]}
            while not all(key in held for key in needed.items()):
                if not (message := next(messages, None)):
                    raise ArmkitError("it changed while it was read. Import it once it is recorded.")
                if counts[message.topic] >= needed[message.topic]:
                    held[message.topic, counts[message.topic]] = message.content
                counts[message.topic] += 1
            images = {
                topic: (held[topic, index], f"{topic}, image {index}") for topic, index in needed.items()
            }
            yield partial(_decode, cameras, images)


def _decode(cameras: Sequence[CameraImages], images: Mapping[str, tuple[Any, str]]) -> list[Images]:
    pairs = ((images[camera.colour], images[camera.depth]) for camera in cameras)
    return [
        Images(colour_pixels(*colour), depth_pixels(*depth), colour[1], depth[1]) for colour, depth in pairs
    ]
