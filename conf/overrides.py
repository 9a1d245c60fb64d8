"""`key=value` arguments, and the runs that a sweep over them stands for.

Hydra's grammar refuses `~`, spaces, accents and `=` in a path, so values stay text here and are read once
the type of their setting is known.
"""

import itertools
import re
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from armkit.helpers.errors import ArmkitError

_SWEEP_FUNCTION = re.compile(r"(range|choice|sort)\(.*\)")


def parse_overrides(overrides: Sequence[str]) -> dict[str, str]:
    """The text of each value by its dotted key. As in Hydra, the last mention of a key wins."""
    parsed = {}
    for override in overrides:
        key, equals, value = override.partition("=")
        key = key.strip().lstrip("+")
        if key.startswith("~"):
            raise ArmkitError(f"A setting cannot be deleted ('{override}'). Give it a value, or null.")
        if not equals or not key:
            raise ArmkitError(
                f"'{override}' is not of the form key=value. Put no spaces around '=', quote a value "
                "that holds spaces, and pass a YAML file with --config."
            )
        if re.match(r"hydra[./]", key):
            raise ArmkitError(
                f"Hydra's own settings are not used ('{override}'). framework.logdir says where runs go."
            )
        parsed["method.name" if key == "method" else key] = value.strip()
    return parsed


def expand_sweep(overrides: Sequence[str]) -> list[tuple[list[str], dict[str, str]]]:
    """For each run of a sweep, its overrides and the values that set it apart from the others."""
    choices = {key: _choices(key, text) for key, text in parse_overrides(overrides).items()}
    runs = []
    for values in itertools.product(*choices.values()):
        chosen = dict(zip(choices, values, strict=True))
        varied = {key: value for key, value in chosen.items() if len(choices[key]) > 1}
        runs.append(([f"{key}={value}" for key, value in chosen.items()], varied))
    return runs


def split_commas(text: str) -> list[str]:
    """Split at the commas that are outside brackets and outside quoted items."""
    items, depth, quote = [""], 0, ""
    for character in text:
        if quote:
            quote = "" if character == quote else quote
        # An apostrophe inside a word, as in a folder's name, opens no quotation.
        elif character in "'\"" and items[-1].rstrip()[-1:] in ("", "[", "(", ","):
            quote = character
        elif character in "[({":
            depth += 1
        elif character in "])}":
            depth -= 1
        elif character == "," and depth == 0:
            items.append("")
            continue
        items[-1] += character
    return [item.strip() for item in items]


def _choices(key: str, text: str) -> list[str]:
    if not _SWEEP_FUNCTION.fullmatch(text):
        return split_commas(text)
    try:
        override = OverridesParser.create().parse_override(f"value={text}")
        choices = list(override.sweep_string_iterator())
    except HydraException as error:
        raise ArmkitError(f"Cannot read the sweep {key}={text}: {str(error).splitlines()[0]}") from error
    if not choices:
        raise ArmkitError(f"The sweep {key}={text} has no values.")
    return choices
