"""Scoring a policy with goals task by task and variation by variation, in scenes or against demos."""

from collections.abc import Callable, Iterator, Sequence

from armkit.helpers.formats import Document


def by_variant(episodes: Sequence[Document], score: Callable[[Sequence[Document]], Document]) -> Document:
    """The `by_task` and `by_variation` of a result."""

    def grouped(*keys: str) -> list[Document]:
        groups: dict[tuple[object, ...], list[Document]] = {}
        for episode in episodes:
            groups.setdefault(tuple(episode[key] for key in keys), []).append(episode)
        rows = [
            {**dict(zip(keys, values, strict=True)), "episodes": len(group), **score(group)}
            for values, group in groups.items()
        ]
        return sorted(rows, key=lambda row: (row["task"], row.get("variation") or 0))

    return {"by_task": grouped("task"), "by_variation": grouped("task", "variation")}


def labelled_groups(document: Document) -> Iterator[tuple[str, Document]]:
    """For a table: each task, and under it its variations if there are several."""
    for task in document["by_task"]:
        yield task["task"], task
        own = [row for row in document["by_variation"] if row["task"] == task["task"]]
        for row in own if len(own) > 1 else ():
            yield f"  variation {'unknown' if row['variation'] is None else row['variation']}", row
