"""One open bag: its topics, and their messages with times in seconds from its start."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from armkit.helpers.demos.importing.bags.finding import repair
from armkit.helpers.errors import ArmkitError


class Message(NamedTuple):
    topic: str
    received: float
    """When the recorder got it."""
    content: Any


class Bag:
    def __init__(self, path: Path, reader: AnyReader, use_stamps: bool) -> None:
        self._path, self._reader, self._use_stamps = path, reader, use_stamps
        self._start = reader.start_time

    def topics(self, *types: str) -> list[str]:
        """Those that have messages of these types, which are named without their package."""
        used = (each for each in self._reader.connections if each.msgcount)
        return sorted({each.topic for each in used if each.msgtype.rpartition("/")[2] in types})

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        if not (connections := [each for each in self._reader.connections if each.topic in topics]):
            return
        with _reading(self._path):
            for connection, nanoseconds, data in self._reader.messages(connections):
                content = self._reader.deserialize(data, connection.msgtype)
                yield Message(connection.topic, (nanoseconds - self._start) / 1e9, content)

    def first(self, topic: str) -> Any:
        for message in self.messages([topic]):
            return message.content
        raise ArmkitError(f"it lists {topic}, and holds none of its messages. {repair(self._path)}")

    def time(self, header: Any, received: float) -> float:
        """When something was measured. A driver that sets no stamp leaves it at 0."""
        stamp = header.stamp.sec * 10**9 + header.stamp.nanosec
        return (stamp - self._start) / 1e9 if stamp and self._use_stamps else received


@contextmanager
def open_bag(path: Path, *, use_stamps: bool = True) -> Iterator[Bag]:
    with _reading(path):
        # Bags from before ROS 2 Iron do not hold their message definitions.
        reader = AnyReader([path], default_typestore=get_typestore(Stores.ROS2_HUMBLE))
        reader.open()
    try:
        yield Bag(path, reader, use_stamps)
    finally:
        reader.close()


def frame_name(text: str) -> str:
    """ROS 1 allowed a leading slash, which tf ignores."""
    return text.lstrip("/")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise
    except Exception as error:  # Each storage and each decompressor raises errors of its own.
        cause = str(error).rstrip(".")[:200] or type(error).__name__
        raise ArmkitError(f"the bag is cut off or damaged ({cause}). {repair(path)}") from None
