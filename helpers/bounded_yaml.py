"""Reading YAML that cannot be trusted: with aliases, a few lines can stand for gigabytes."""

from typing import Any

import yaml

MAX_YAML_BYTES = 100_000
"""Of the file, and of its text with every alias and dotted key written out."""
MAX_NESTING = 16

_TOO_LARGE = f"is over {MAX_YAML_BYTES // 1000} kB, counting each alias as what it stands for"
_TOO_DEEP = f"is nested over {MAX_NESTING} deep, or has an alias that contains itself"


class YamlLimitError(yaml.YAMLError):
    """Its text is a clause that begins with "it"."""


def compose_yaml(data: bytes) -> yaml.Node | None:
    """As `yaml.compose`, but the nodes are safe to walk."""
    if len(data) > MAX_YAML_BYTES:
        raise YamlLimitError(f"it {_TOO_LARGE}")
    try:
        root = yaml.compose(data, Loader=yaml.SafeLoader)
    except RecursionError:
        raise YamlLimitError(f"it {_TOO_DEEP}") from None
    if root is not None:
        _spend(root, MAX_YAML_BYTES, depth=0, key_length=0)
    return root


def load_yaml(data: bytes) -> Any:
    """As `yaml.safe_load`, but raises only `YAMLError`."""
    root = compose_yaml(data)
    try:
        return None if root is None else yaml.SafeLoader("").construct_document(root)
    except (ValueError, LookupError, AttributeError) as error:
        raise yaml.YAMLError("it holds a malformed number, date or boolean") from error


def _spend(node: yaml.Node, budget: int, depth: int, key_length: int) -> int:
    """What is left of the budget once the node is written out."""
    budget -= 1 + key_length + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
    if depth > MAX_NESTING or budget < 0:
        raise YamlLimitError(f"it {_TOO_LARGE if budget < 0 else _TOO_DEEP}")
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            budget = _spend(item, budget, depth + 1, 0)
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else ""
            budget = _spend(key, budget, depth + 1, 0)
            budget = _spend(value, budget, depth + 1 + name.count("."), key_length + len(name))
    return budget
