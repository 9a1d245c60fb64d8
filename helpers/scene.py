"""What a checkpoint stores of its demos: what an observation should show, and where the arm went."""

from dataclasses import dataclass
from typing import Literal

from armkit.helpers.lens import Lens
from armkit.helpers.start_view import StartView

Check = Literal[
    "colour", "depth", "relief", "motion", "size", "mirror", "alignment", "table", "hand", "start"
]
"""The tests of `CameraCheck`. `relief` refuses a constant depth image, and `motion` a stalled camera."""
CALIBRATION_CHECKS: frozenset[Check] = frozenset({"size", "mirror", "alignment", "table", "hand", "start"})
"""Those that `rlbench.check_calibration=false` turns off. The others find a camera that has failed."""
BOUNDS_MARGIN = 0.2
"""The action bounds lie beyond the demos' keypoints by this fraction of each coordinate."""
StageKind = Literal["grasp", "release", "withdraw", "keypoint", "finish"]
SAME_COLOUR = 0.15
"""The distance between two colours' shares of red, green and blue within which light may explain it."""


@dataclass(frozen=True, kw_only=True)
class CameraFacts:
    name: str
    fails: tuple[Check, ...] = ()
    """The checks that the demos themselves fail."""
    lens: Lens | None = None
    """The lens by which the demos' images were undistorted, if they were."""
    start: StartView | None = None


@dataclass(frozen=True, kw_only=True)
class Scene:
    """A checkpoint of an earlier release has no table, steps or orientations."""

    cameras: tuple[CameraFacts, ...]
    reach: tuple[float, ...]
    """The least x, y and z of the hand in the demos, then the greatest."""
    lowest: float
    """The z of the demos' lowest pose."""
    table: float | None = None
    """The table's z, if the demos show a level table."""
    longest_step: float | None = None
    """The longest distance in metres from a keypoint to the next."""
    orientations: tuple[tuple[float, ...], ...] = ()
    """Quaternions xyzw: those of the keypoints and first frames, without near repeats."""


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One thing that the demos do, and how to recognise it in another scene."""

    kind: StageKind
    colours: tuple[tuple[float, ...], ...] = ()
    """Of what lay in or under the hand, as shares of red, green and blue. Empty if that tells nothing."""
    heights: tuple[float, float] | None = None
    """The least and greatest z of the hand at a keypoint."""
    fingers: tuple[float, float] | None = None
    """The least and greatest opening of a finger in a grasp, on the scale of a Panda's metres."""


@dataclass(frozen=True, kw_only=True)
class Route:
    variation: int
    stages: tuple[Stage, ...]


@dataclass(frozen=True, kw_only=True)
class DemoFacts:
    task: str
    mean_keypoints: tuple[tuple[float, ...], ...]
    """The mean of the demos' first keypoints, of their second, and so on. This is the blind baseline."""
    grasps: bool
    """Whether most demos hold something. If not, closing on nothing is no mistake."""
    routes: tuple[Route, ...] = ()
    """One for each variation. A checkpoint of an earlier release has none."""
    actions: float | None = None
    """How many keypoints a demo has, on average. A checkpoint of an earlier release does not say."""
    control_steps: float | None = None
    """How many a demo took, if its backend says."""
