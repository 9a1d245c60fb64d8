"""Refusing text that would exhaust Hydra's parsers: deep brackets, and `${...}` that multiply."""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from armkit.helpers.bounded_yaml import MAX_NESTING
from armkit.helpers.errors import ArmkitError

MAX_REFERENCES = 200


def check_nesting(settings: Mapping[str, Any], where: str = "") -> None:
    """Check settings, by dotted key, before anything parses their values. `where` begins the error."""
    references = {}
    for key, value in settings.items():
        if key.count(".") > MAX_NESTING or _bracket_depth(str(value)) > MAX_NESTING:
            raise ArmkitError(f"{where}{key[:100]} is nested over {MAX_NESTING} deep. Write it more plainly.")
        if re.search(r"oc\.create.*\*", str(value), re.DOTALL):
            raise ArmkitError(f"{where}{key[:100]} gives YAML aliases to oc.create. Write the value out.")
        if found := re.findall(r"\$\{([^${}]*)(\}?)", str(value)):
            references[key] = found
    lookups = (chain for key in references for chain in _lookups((key,), references))
    for count, chain in enumerate(lookups, start=1):
        if count > MAX_REFERENCES or len(chain) > MAX_NESTING:
            raise ArmkitError(
                f"{where}{chain[0][:100]} leads to over {MAX_REFERENCES} ${{...}} references, or to a chain "
                f"of over {MAX_NESTING}. Write the values out."
            )


def _bracket_depth(text: str) -> int:
    steps = (1 if bracket in "[({" else -1 for bracket in re.findall(r"[][(){}]", text))
    return max(itertools.accumulate(steps, lambda depth, step: max(depth + step, 0), initial=0))


def _lookups(
    chain: tuple[str, ...], references: Mapping[str, list[tuple[str, str]]]
) -> Iterator[tuple[str, ...]]:
    """For each reference that expanding the chain's last key may follow, the keys that led to it.

    OmegaConf expands a value anew at each mention. A reference may be relative, name a group or be computed,
    so it is followed to every key that it could mean.
    """
    for text, closed in references[chain[-1]]:
        yield chain
        names = set(re.findall(r"\w+\b(?!\.[^\W\d])", text))
        for key in references:
            if key not in chain and not (closed and names and names.isdisjoint(re.findall(r"\w+", key))):
                yield from _lookups((*chain, key), references)
