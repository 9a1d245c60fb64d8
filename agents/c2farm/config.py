"""C2F-ARM's settings. The defaults are as published; `conf/tuned/C2FARM_fast.yaml` has those of `fast`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from armkit.agents.common.config import Activation, RecipeConfig
from armkit.helpers.settings import Fraction, Idle, NonNegative, Positive, PositiveCount, Sizes
from armkit.replay.config import ReplayConfig

_ONE_LEVEL = Idle((), "a second level of voxels", "method.voxel_sizes=[16,16] method.bounds_offset=[0.15]")


@dataclass(frozen=True, kw_only=True)
class C2farmConfig(RecipeConfig):
    ACTING_SETTINGS = (
        *RecipeConfig.ACTING_SETTINGS,
        *("voxel_sizes", "bounds_offset", "rotation_resolution", "image_crop_size"),
        *("activation", "filters", "voxel_positions", "voxel_features"),
    )

    name: str = "C2FARM"
    voxel_sizes: Sizes = (16, 16)
    """Voxels along each side of each level's grid. The first grid fills `rlbench.scene_bounds`."""
    bounds_offset: tuple[float, ...] = (0.15,)
    """Half-width in metres of the cube of each level after the first; `[]` for one level."""
    rotation_resolution: Positive = 5.0
    """Degrees in a bin of each Euler angle. It must divide 360."""
    image_crop_size: PositiveCount | None = 64
    """Side in pixels of the image crop that levels after the first see; `null` is the whole image. The
    `wrist` camera is never cropped."""

    activation: Activation = "lrelu"
    """The activation function of every network. `lrelu` has a slope of 0.02."""
    filters: Sizes = (64, 64, 64)
    """Channels of each level's U-Net: at the grid's size, and after each halving."""
    voxel_positions: Literal["world", "local"] = "world"
    """Whether a voxel's mean position is given in `world` metres, or `local` to that voxel."""
    voxel_features: Literal["plain", "relief"] = "plain"
    """`plain` is as published. `relief` dims the table, normalises colours, and adds each voxel's height
    above the table."""
    lr: Positive = 5e-4
    """Adam's learning rate for the U-Nets."""
    tau: Fraction = 0.0025
    """The fraction by which the target networks move towards the online ones in each update."""
    double_q: bool = True
    """Whether the online network chooses the next action and the target values it. Otherwise the target does
    both, in one pass. `tree_during_update` always works the first way."""
    grad_clip: Positive = 0.01
    """The limit at which gradients of the U-Nets are clipped."""
    lambda_weight_l2: NonNegative = 1e-6
    """L2 weight decay of the U-Nets."""
    lambda_trans_qreg: NonNegative = 1.0
    """Weight of the penalty on the mean magnitude of each level's voxel values."""
    lambda_rot_qreg: NonNegative = 1.0
    """Weight of the penalty on the mean magnitude of the angles' and the gripper's values."""

    crop_augmentation: bool = True
    """Whether the later levels' cubes are moved at random in training."""
    cube_jitter: Fraction = 0.75
    """The largest such move along each axis, as a fraction of the half-width."""
    cloning_weight: NonNegative = 0.0
    """Weight of a cross-entropy that raises Q at the demonstrated voxels, angles and gripper state."""
    angle_smoothing: NonNegative = 0.0
    """Standard deviation in degrees of the angle labels in the cloning loss."""
    exploration_temperature: NonNegative = 0.0
    """Practice samples its action from a softmax of Q at this temperature; 0 is greedy."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("filters", len(self.filters) > 1, "two or more sizes above 0")
        self._require(
            "rotation_resolution", (360 / self.rotation_resolution).is_integer(), "a divisor of 360"
        )
        later = len(self.voxel_sizes) - 1
        self._require(
            "bounds_offset",
            len(self.bounds_offset) == later and all(width > 0 for width in self.bounds_offset),
            f"{later} half-width(s) above 0, one for each of method.voxel_sizes after the first",
        )

    def unused_settings(self, replay: ReplayConfig, no_practice: Idle | None) -> Iterator[Idle]:
        if len(self.voxel_sizes) == 1:
            keys = ("method.image_crop_size", "method.crop_augmentation", "method.cube_jitter")
            yield replace(_ONE_LEVEL, keys=keys)
        if not self.crop_augmentation:
            yield Idle(("method.cube_jitter",), "cubes that are moved", "method.crop_augmentation=true")
        if not self.cloning_weight:
            cloning = ("method.angle_smoothing", "method.self_imitation")
            yield Idle(cloning, "a cloning loss", "method.cloning_weight=1")
        if no_practice:
            yield replace(no_practice, keys=("method.exploration_temperature", "method.self_imitation"))

    def sizes_of_networks(self) -> dict[str, tuple[int, int]]:
        published = C2farmConfig()
        voxels = [sum(side**3 for side in each.voxel_sizes) for each in (self, published)]
        return {
            "method.voxel_sizes": (voxels[0], voxels[1]),
            "method.filters": (sum(self.filters), sum(published.filters)),
            "method.rotation_resolution": (self.angle_bins, published.angle_bins),
        }

    @property
    def angle_bins(self) -> int:
        return round(360 / self.rotation_resolution)

    def breadth(self, *, acting: bool) -> int:
        """How many voxels of a level the search looks into, when acting or else in TD targets."""
        return 1


@dataclass(frozen=True, kw_only=True)
class QteConfig(C2farmConfig):
    """Tree expansion: C2F-ARM with a broader search."""

    name: str = "QTE"
    tree_search_breadth: PositiveCount = 3
    """How many of a level's best voxels the search expands."""
    tree_during_act: bool = True
    """Whether the tree search is used when acting, which includes practice."""
    tree_during_update: bool = False
    """Whether the tree search chooses the next action in TD targets."""

    def unused_settings(self, replay: ReplayConfig, no_practice: Idle | None) -> Iterator[Idle]:
        yield from super().unused_settings(replay, no_practice)
        switches = ("method.tree_during_act", "method.tree_during_update")
        if len(self.voxel_sizes) == 1:
            yield replace(_ONE_LEVEL, keys=("method.tree_search_breadth", "method.tree_during_act"))
        if self.tree_search_breadth == 1:
            yield Idle(switches, "a search of several voxels", "method.tree_search_breadth=3")
        if not (self.tree_during_act or self.tree_during_update):
            yield Idle(("method.tree_search_breadth",), "a tree search", "method.tree_during_act=true")
        if self.breadth(acting=False) > 1:
            yield Idle(("method.double_q",), "targets with no tree search", "method.tree_during_update=false")

    def breadth(self, *, acting: bool) -> int:
        expands = self.tree_during_act if acting else self.tree_during_update
        return self.tree_search_breadth if expands else 1
