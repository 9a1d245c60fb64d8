"""QTE is C2F-ARM with a broader search."""

from dataclasses import dataclass, replace

from armkit.agents.c2farm import method as c2farm
from armkit.agents.c2farm.config import C2farmConfig


@dataclass(frozen=True, kw_only=True)
class QteConfig(C2farmConfig):
    name: str = "QTE"
    tree_search_breadth: int = 3
    """How many of a level's best voxels are looked into."""
    tree_during_act: bool = True
    tree_during_update: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("at least 1", lambda value: value >= 1, "tree_search_breadth")

    def breadth(self, *, acting: bool) -> int:
        expands = self.tree_during_act if acting else self.tree_during_update
        return self.tree_search_breadth if expands else 1


METHOD = replace(c2farm.METHOD, name="QTE", config_type=QteConfig, acts_with_weights_of=("C2FARM",))
