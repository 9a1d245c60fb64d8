"""The settings that the packaged Hydra files give to a method under a recipe."""

from functools import cache
from importlib import resources
from typing import Any, cast

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from armkit.helpers.errors import unknown_choice
from armkit.helpers.records import flatten

_PACKAGE = "armkit.conf"


def find_recipe(name: str) -> str:
    """The recipe of that name, in any case."""
    files = (resources.files(_PACKAGE) / "recipe").iterdir()
    recipes = [file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml")]
    if name.lower() not in recipes:
        raise unknown_choice("recipe", name, recipes)
    return name.lower()


@cache
def preset(method: str, recipe: str) -> dict[str, Any]:
    """The merged method, recipe and tuned files, by dotted key."""
    # Hydra is a singleton, and the caller may be a Hydra application of its own.
    callers_hydra = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_module(_PACKAGE, version_base="1.3"):
            composed = compose("config", [f"method={method}", f"recipe={recipe}"])
    finally:
        GlobalHydra.instance().hydra = callers_hydra
    return flatten(cast(dict[str, Any], OmegaConf.to_container(composed)))
