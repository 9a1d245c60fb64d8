"""ROS bags as recordings. Each bag is one episode."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.importing.bags.arm import BagArm
from armkit.helpers.demos.importing.bags.bag import Bag, open_bag
from armkit.helpers.demos.importing.bags.contents import Contents, image_jobs
from armkit.helpers.demos.importing.bags.matching import Timing
from armkit.helpers.demos.importing.bags.messages import intrinsics_of
from armkit.helpers.demos.importing.bags.registration import Registration
from armkit.helpers.demos.importing.bags.series import Series
from armkit.helpers.demos.importing.bags.topics import find_cameras, info_topic, other_depth_topics
from armkit.helpers.demos.importing.cameras import (
    CALIBRATION_FILES,
    CameraImages,
    depth_scales,
    given_cameras,
    named_cameras,
    no_calibration,
)
from armkit.helpers.demos.importing.extrinsics import AXES
from armkit.helpers.demos.importing.flags import Flags
from armkit.helpers.demos.importing.intrinsics import Intrinsics
from armkit.helpers.demos.importing.recording import CameraTrack, Recording, Source, check_speed, sentences_in
from armkit.helpers.demos.layout import child
from armkit.helpers.errors import ArmkitError, prefixed


class BagSource(Source):
    kind = "ROS bags"

    def __init__(self, path: Path, bags: Sequence[Path], flags: Flags) -> None:
        self.path, self.episodes = bags[0] if len(bags) == 1 and path.is_file() else path, bags
        self._timing, self._joint_topics = flags.group(Timing), flags.take("joint_topics")
        self._open_bag = partial(open_bag, use_stamps=self._timing.clock == "stamps")
        beside = child(path, *CALIBRATION_FILES) or child(bags[0].parent, *CALIBRATION_FILES)
        with prefixed(str(bags[0])), self._open_bag(bags[0]) as bag:
            self._cameras = find_cameras(bag, named_cameras(flags))
            self._wants_every_camera = "camera" not in flags
            names = [camera.name for camera in self._cameras]
            self._given = given_cameras(flags, names, beside)
            self._scales = depth_scales(flags, names)
            first = Contents(bag, self._cameras, self._joint_topics)
            self._arm = BagArm(flags, first)
            # Kept, since they are small, and reading a fast /tf again would take as long as the images do.
            self._recordings = {bags[0]: self._read(bags[0], bag, first)}

    def describe(self) -> list[str]:
        return [
            *(camera.describe() for camera in self._cameras),
            *(line for camera in self._given.values() for line in camera.describe()),
            *self._arm.describe(),
            self._timing.describe(),
        ]

    def open(self, episode: Path) -> Recording:
        if episode not in self._recordings:
            with prefixed(str(episode)), self._open_bag(episode) as bag:
                contents = Contents(bag, self._cameras, self._joint_topics)
                self._recordings[episode] = self._read(episode, bag, contents)
        return self._recordings[episode]

    def _read(self, path: Path, bag: Bag, contents: Contents) -> Recording:
        measured = self._arm.measured(contents)
        measured += [edge for camera in self._cameras for edge in self._moving_mounts(camera, contents)]
        chosen, warnings = self._timing.frames(contents.streams, measured, self._arm.fingers(contents))
        if self._wants_every_camera and (others := other_depth_topics(bag, self._cameras)):
            warnings.append(f"{', '.join(others)} is left out, since the first bag has no such camera.")
        frames = [
            contents.frame_ids[each.colour] for each in self._cameras if not self._given[each.name].extrinsics
        ]
        if len(set(frames)) < len(frames):
            raise ArmkitError(
                f"two cameras are in the frame {max(frames, key=frames.count)}, so /tf cannot place both. "
                "Give their extrinsics with --calibration."
            )
        # Points are placed by the time of their depth image, and the arm by that of the first camera's.
        times = [contents.streams[camera.depth].times[chosen[camera.depth]] for camera in self._cameras]
        arms = [self._arm.at(path, contents, own) for own in times]
        check_speed(arms[0]["gripper_pose"], times[0], lambda frame: f"at {times[0][frame]:.2f} s")
        tracks = [
            self._track(bag, contents, camera, own, arm["gripper_pose"])
            for camera, own, arm in zip(self._cameras, times, arms, strict=True)
        ]
        text = child(path, "description.txt") if path.is_dir() else child(path.parent, f"{path.stem}.txt")
        return Recording(
            path=path,
            arm=arms[0],
            cameras=tracks,
            images=partial(image_jobs, path, self._cameras, chosen),
            sentences=sentences_in(text),
            notes=[
                f"Depth is registered to the colour of {track.name}" for track in tracks if track.register
            ],
            warnings=warnings,
        )

    def _moving_mounts(self, camera: CameraImages, contents: Contents) -> list[Series]:
        frame = contents.frame_ids[camera.colour]
        if self._given[camera.name].extrinsics or not (anchor := self._arm.anchor_of(contents, frame)):
            return []
        return contents.tree.moving_between(frame, anchor)

    def _track(
        self, bag: Bag, contents: Contents, camera: CameraImages, times: FloatArray, poses: FloatArray
    ) -> CameraTrack:
        frame, depth_frame = (contents.frame_ids[topic] for topic in (camera.colour, camera.depth))

        def own_intrinsics() -> Intrinsics:
            if not (intrinsics := _intrinsics(bag, camera.colour, frame)):
                raise no_calibration(camera.name, f"CameraInfo beside {camera.colour}")
            return intrinsics

        def own_extrinsics() -> FloatArray:
            if (extrinsics := self._arm.locate(contents, frame, times, poses)) is None:
                raise no_calibration(
                    camera.name, f"transform from {self._arm.base} to {frame} in /tf or /tf_static"
                )
            return extrinsics

        given = self._given[camera.name]
        track = given.track(poses, self._scales.get(camera.name), own_intrinsics, own_extrinsics)
        depth, colour = _intrinsics(bag, camera.depth, depth_frame), track.intrinsics
        if depth_frame == frame:
            # Aligned depth repeats the colour's CameraInfo, which `--calibration` may have improved on.
            stated = _intrinsics(bag, camera.colour, frame)
            if (
                not depth
                or not stated
                or (depth.size == stated.size and np.allclose(depth.matrix, stated.matrix))
            ):
                return track
        if not depth or not contents.tree.connects(depth_frame, frame):
            lacking = "no transform between the two" if depth else f"no CameraInfo beside {camera.depth}"
            raise ArmkitError(
                f"{camera.depth} is in {depth_frame} and its colour in {frame}, and the bag has {lacking}. "
                "Record that and /tf_static, or depth that is aligned to the colour."
            )
        axes = AXES[given.conventions.camera_axes or "opencv"]
        frames = contents.tree.lookup(depth_frame, frame, times[:1])[0]
        between = np.linalg.inv(axes @ colour.offset) @ frames @ axes @ depth.offset
        return replace(track, register=Registration(camera.depth, depth, colour, between))


def _intrinsics(bag: Bag, topic: str, frame: str) -> Intrinsics | None:
    info = info_topic(bag, topic, frame)
    return intrinsics_of(info, bag.first(info), topic) if info else None
