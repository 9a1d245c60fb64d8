"""Where rows were lost, the pictures jump with the poses. Where the poses took on an offset, they do not."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.glitches import Jumps
from armkit.helpers.demos.problems import Finding
from armkit.helpers.demos.reading import Demo
from armkit.helpers.demos.takes.fit import Fit
from armkit.helpers.demos.takes.samples import Samples

_AROUND = np.array([-9, -5, -1, 0, 4, 8])
"""The frames that are looked at, from the first after a jump."""
_FEWEST_SPOTS = 30


def false_jump(demo: Demo, name: str, jumps: Jumps) -> Finding | None:
    """The pictures around a jump fit the poses far better once it is taken out of them."""
    sound, positions = jumps.sound(len(demo)), demo.arm["gripper_pose"][:, :3]
    stretches = np.searchsorted(jumps.gaps, sound, "right")
    for index, gap in enumerate(jumps.gaps):
        frames = sound[(stretches == index) | (stretches == index + 1)]
        near = frames.take(frames.searchsorted(gap) + _AROUND, mode="clip")
        samples = Samples.of(demo, name, np.unique(near))
        is_later = samples.pictures.frames >= gap
        if is_later.all() or not is_later.any():
            continue
        step = positions[gap] - positions[gap - 1]
        met, missed = _across(samples, is_later)
        # Either side may be the right one.
        for side, shift in ((is_later, -step), (~is_later, step)):
            now_met, now_missed = _across(_shifted(samples, np.outer(side, shift)), is_later)
            finds_more = now_met > max(2 * met + _FEWEST_SPOTS, 8 * now_missed)
            misses_less = missed > 3 * now_missed + _FEWEST_SPOTS and now_met > max(met, 2 * now_missed)
            if finds_more or misses_less:
                evidence = (
                    f"The poses jump by {np.linalg.norm(step):.2f} m in frame {gap}, further than an arm can "
                    f"move, and the {name} camera's images show no such jump."
                )
                return Finding("false_jump", evidence, "certain")
    return None


def _shifted(samples: Samples, shifts: FloatArray) -> Samples:
    poses, extrinsics = samples.poses.copy(), samples.extrinsics.copy()
    poses[:, :3] += shifts
    if not samples.is_fixed:
        extrinsics[:, :3, 3] += shifts
    return replace(samples, poses=poses, extrinsics=extrinsics)


def _across(samples: Samples, is_later: NDArray[np.bool_]) -> tuple[int, int]:
    """The spots that are met, and those that are missed, between pictures on opposite sides of the jump."""
    fit, across = Fit.of(samples), is_later[:, None] != is_later
    return int(fit.met[across].sum()), int(fit.passed[across].sum())
