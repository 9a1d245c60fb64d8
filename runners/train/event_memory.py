"""Whether a new run's policy gets an event memory, and how much of one."""

import logging
from collections.abc import Sequence

from armkit.agents.config import MethodConfig
from armkit.helpers.demos.keypoints import KeypointConfig, stops_of
from armkit.helpers.demos.look_alikes import look_alikes, memory_needed, steps_of
from armkit.helpers.demos.reading import Demo
from armkit.helpers.event_memory import WITH_ORIGIN
from armkit.runners.policy.checkpoints import SavedPolicy
from armkit.runners.train.config import SOURCE_KEY

logger = logging.getLogger(__name__)


def choose_memory(
    demos: Sequence[Demo], method: MethodConfig, rule: KeypointConfig, source: SavedPolicy | None
) -> int:
    """The least `memory_size` that the demos need. Weights from `source` fit only the one that they had."""
    if not method.may_remember():
        return 0
    size, evidence = 0, ""
    for demo in demos:
        for one, other in look_alikes(demo, steps_of(demo, stops_of(demo, rule))):
            if (needed := memory_needed(one, other)) > size:
                size, evidence = needed, f"frames {one.frame} and {other.frame} of {demo.path} look alike"
    if source:
        kept = source.metadata.spec.observation.memory_size
        if size > kept:
            logger.warning(
                f"{SOURCE_KEY}: {evidence}, and these weights lack the memory that tells them apart. "
                f"Leave out {SOURCE_KEY} for a policy that has it."
            )
        size, evidence = kept, f"the weights of {SOURCE_KEY} do"
    if size:
        what = "how often it has come to a place" + (", and from where" if size == WITH_ORIGIN else "")
        logger.info(f"Memory: the policy remembers {what}, since {evidence}.")
    return size
