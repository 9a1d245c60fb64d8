"""Starting Ray so that it contacts no outside host. As a program, this is `ray` started that way."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from unittest.mock import patch

from armkit.helpers.errors import ArmkitError


def require_ray() -> None:
    if find_spec("ray") is None:
        raise ArmkitError("framework.workers=ray needs Ray. In a checkout: pip install -e '.[ray]'")


@contextmanager
def private_ray() -> Iterator[None]:
    """A node that is started within has no usage reporting, no dashboard and no cloud detection."""
    from ray._private.node import Node

    # Even with the dashboard and reporting off, a head starts this server, and it asks three clouds' metadata
    # addresses where it is before it looks at any setting (`UsageStatsHead.run`, Ray 2.61). So no public
    # setting can take the place of this patch. Should the method go, patching it fails loudly.
    with (
        patch.object(Node, "start_api_server"),
        patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"),
        # At Ray's usual niceness of 15, workers on a busy machine starve until they count as hung.
        patch.dict(os.environ, RAY_worker_niceness=os.environ.get("RAY_worker_niceness", "0")),  # noqa: SIM112
    ):
        yield


@contextmanager
def loopback_only() -> Iterator[None]:
    """A node that is started within takes the loopback address, and looks for no route to the outside."""
    from ray._private import ray_constants

    # Ray's setting for this is the variable, which its own processes follow. But this process read it when it
    # imported Ray, perhaps in the user's script, and a later run here may have to join a cluster.
    with (
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}),
    ):
        yield


if __name__ == "__main__":
    from ray.scripts.scripts import main

    with private_ray():
        main()
