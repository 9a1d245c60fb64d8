"""C2F-ARM's settings. The defaults are as published; `conf/tuned/C2FARM_fast.yaml` has those of `fast`."""

from dataclasses import dataclass
from typing import Literal

from armkit.agents.blocks import Activation
from armkit.agents.config import RecipeConfig


@dataclass(frozen=True, kw_only=True)
class C2farmConfig(RecipeConfig):
    name: str = "C2FARM"
    voxel_sizes: tuple[int, ...] = (16, 16)
    """Voxels along each side of each level's grid. The first grid fills `rlbench.scene_bounds`."""
    bounds_offset: tuple[float, ...] = (0.15,)
    """Half-width in metres of each later level's cube."""
    rotation_resolution: float = 5.0
    """Degrees in a bin of each Euler angle."""
    image_crop_size: int | None = 64
    """Pixels along each side of the part of a fixed camera's image that later levels see; None is all."""

    activation: Activation = "lrelu"
    filters: tuple[int, ...] = (64, 64, 64)
    """Channels of each level's U-Net: at the grid's size, and after each halving."""
    voxel_positions: Literal["world", "local"] = "world"
    """Whether a voxel's mean position is given in world metres, or within that voxel."""
    lr: float = 5e-4
    tau: float = 0.0025
    grad_clip: float = 0.01
    lambda_weight_l2: float = 1e-6
    lambda_trans_qreg: float = 1.0
    lambda_rot_qreg: float = 1.0

    crop_augmentation: bool = True
    """Whether the later levels' cubes are moved at random in training."""
    cube_jitter: float = 0.75
    """How far at most, as a fraction of the half-width."""
    cloning_weight: float = 0.0
    """Weight of a cross-entropy that raises Q at the demonstrated voxels, angles and gripper state."""
    angle_smoothing: float = 0.0
    """Standard deviation in degrees of that cross-entropy's angle labels."""
    exploration_temperature: float = 0.0
    """Practice samples from the softmax of Q over this; 0 is greedy."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("above 0", lambda value: value > 0, "lr", "grad_clip", "rotation_resolution")
        self._require("at most 1", lambda value: value <= 1, "tau", "cube_jitter")
        self._require("above 0, or null", lambda value: value != 0, "image_crop_size")
        self._require("a list of sizes above 0", lambda sizes: min(sizes, default=0) > 0, "voxel_sizes")
        self._require("two or more sizes above 0", lambda sizes: len(sizes) > 1 and min(sizes) > 0, "filters")
        later = len(self.voxel_sizes) - 1
        self._require(
            f"{later} half-width(s) above 0, one for each of method.voxel_sizes after the first",
            lambda widths: len(widths) == later and all(width > 0 for width in widths),
            "bounds_offset",
        )
        self._require("a divisor of 360", lambda degrees: (360 / degrees).is_integer(), "rotation_resolution")

    @property
    def angle_bins(self) -> int:
        return round(360 / self.rotation_resolution)

    def breadth(self, *, acting: bool) -> int:
        """How many voxels of a level the search looks into, when acting or else in TD targets."""
        return 1
