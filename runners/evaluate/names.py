"""Names that an evaluation writes and a report reads back. A report needs no torch, so neither does this."""

EARLIER = "earlier"
"""The folder where a robot's results go when others take their place."""
_NEVER_PRACTISES = "BC"


def method_label(method: str, *, practised: bool) -> str:
    """A method that learns from practice goes by its plain name only if it has had some."""
    return method if practised or method == _NEVER_PRACTISES else f"{method} (demos only)"
