"""Reading a recorder's pickles without running anything that they name.

Every class or function, NumPy's included, becomes a `Stored` that only notes what it was given.
NumPy's own unpickling trusts its input, and a damaged file can crash it.

A pickle names a value again at no cost to itself, so nothing here copies, hashes or compares a value before
its size is known. Long runs of bytes, such as images, stay in the file until they are asked for.
"""

import io
import mmap
import pickle
import pickletools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import check_file

MAX_PICKLE_BYTES = 16 * 2**30
_MOST_BYTES_IN_MEMORY = 128 * 2**20
_LONG_RUN = 4096
_LONGEST_RUN = 256 * 2**20
"""No more of one is ever read. It is more than any image that is accepted."""
_LARGEST_STACKED = 64
"""Values in an array."""
_LARGEST_LIST = 1024
"""Values in a list, those of its lists and arrays included."""
_LONGEST_KEY = 1000
_MOST_ARGUMENTS = 16
_MOST_DICTS = 1_000_000
_MOST_NAMES = 1000

OTHER_WAYS = "Load it with its recorder's own code, and pass the frames to armkit.write_demo."
_NUMPY = {
    f"numpy.{core}.{name}": name.rpartition(".")[2]
    for core in ("core", "_core")
    for name in ("multiarray._reconstruct", "multiarray.scalar", "numeric._frombuffer")
}
_TWO_ARMS = {
    "BimanualObservation",
    "UnimanualObservationData",
    "UnimodalObservationData",
    "Observation2Robots",
}
_NUMBER_TYPES = {
    order + code: np.dtype(order + code)
    for order in "<>|"
    for code in ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
}


class Stored:
    """Stands for an object in a pickle."""

    name = ""
    """Of the class or function that would have made it."""
    args: tuple[Any, ...] = ()
    state: Any = None
    items: list[Any] | None = None
    """Of a subclass of list, or keys and values in turn of a subclass of dict."""

    def __init__(self, *args: Any) -> None:
        if len(args) > _MOST_ARGUMENTS:
            raise ValueError(f"an object is made from {len(args)} values")
        self.args = args

    def __call__(self, *args: Any) -> "Stored":
        return Stored(*args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.extend([key, value])

    def extend(self, items: list[Any]) -> None:
        self.items = self.items or []
        self.items += items


@dataclass(frozen=True)
class _Run:
    """Bytes that were left in the file."""

    path: Path
    start: int
    size: int
    is_text: bool

    def read(self) -> bytes | str:
        with self.path.open("rb") as file:
            file.seek(self.start)
            data = file.read(self.size)
        return data.decode() if self.is_text else data


@dataclass(frozen=True)
class StoredArray:
    """An array whose values have not been read yet."""

    dtype: np.dtype[Any]
    shape: Any
    fortran: bool
    data: Any
    axes: Any = None
    """For an array that was saved transposed."""

    def load(self) -> NDArray[Any]:
        """ValueError if the parts do not make an array."""
        try:
            data = self.data.read() if isinstance(self.data, _Run) else self.data
            # Protocol 2 has no bytes type, and spells them as text.
            flat = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, self.dtype)
            array = flat.reshape(self.shape, order="F" if self.fortran else "C")
            return array if self.axes is None else array.transpose(self.axes)
        except (TypeError, OverflowError) as error:
            raise ValueError("not an array of numbers") from error


class _TextKeys(dict[str, Any]):
    """Stands for a dict or a set, and keeps only the keys that are text.

    Hashing a tuple visits all that it names, however often: a hundred bytes can take years, or the stack.
    """

    __slots__ = ()

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) is str and len(key) <= _LONGEST_KEY:
            super().__setitem__(key, value)
        elif type(key) is tuple and (len(key) > _MOST_ARGUMENTS or tuple in map(type, key)):
            raise ArmkitError("has a nested or long tuple as a key or in a set. Save it with plain keys.")

    def extend(self, items: list[Any]) -> None:
        """Keys and values in turn. One call for each would make reading half as slow again."""
        keys = items[::2]
        pairs = zip(keys, items[1::2], strict=True)
        if set(map(type, keys)) == {str} and max(map(len, keys)) <= _LONGEST_KEY:
            self.update(pairs)
        else:
            for key, value in pairs:
                self[key] = value

    def add(self, member: Any) -> None:
        self[member] = None


def read_pickle(path: Path) -> Any:
    """Plain containers, numbers and text, with a `Stored` for everything else."""
    check_file(path, MAX_PICKLE_BYTES)
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            safe, runs = _made_safe(data, path)
        return _Unpickler(safe, runs).load()
    except ArmkitError as error:
        raise ArmkitError(f"{path} {error}") from None
    except OSError as error:
        raise ArmkitError(f"{path} cannot be read: {error.strerror}.") from None
    except Exception as error:  # Unpickling documents no closed list of what bad input raises.
        raise ArmkitError(f"{path} is damaged ({str(error)[:100]}). Copy or record it again.") from None


def fields(value: Any) -> dict[str, Any]:
    """What a dict or an object of any class holds by name."""
    if not isinstance(value, Stored):
        return value if isinstance(value, dict) else {}
    if (
        isinstance(value.state, dict)
        and value.state.keys() == {"data"}
        and isinstance(value.state["data"], dict)
    ):
        return value.state["data"]  # A UserDict.
    if value.items and type(value.items[0]) is str:
        value.state = _TextKeys()
        value.state.extend(value.items[: len(value.items) // 2 * 2])
        value.items = None
    # A class with __slots__ saves its dict and its slots as a pair.
    parts = value.state[::-1] if type(value.state) is tuple and len(value.state) == 2 else [value.state]
    return next((part for part in parts if isinstance(part, dict)), {})


def members(value: Any) -> list[Any] | tuple[Any, ...]:
    """What a list, a tuple or a subclass of list holds."""
    if isinstance(value, Stored):
        return value.items if value.items and type(value.items[0]) is not str else ()
    return value if isinstance(value, list | tuple) else ()


def kind_of(value: Any) -> str:
    """For a message."""
    if isinstance(value, Stored):
        return "NumPy array" if value.name in _NUMPY else f"{value.name[:100]!r} object"
    return {_TextKeys: "dict", _Run: "long text"}.get(type(value), type(value).__name__)


def stored_array(value: Any) -> StoredArray:
    """ValueError for anything but a NumPy array or number."""
    axes: list[Any] = []
    try:
        match _NUMPY[value.name]:
            case "_reconstruct":
                _, shape, dtype, fortran, data = value.state
            case "_frombuffer":
                data, dtype, shape, order, *axes = value.args
                fortran = order == "F"
            case _:
                (dtype, data), shape, fortran = value.args, (), False
        if isinstance(data, Stored):
            data = data.args[0] if data.args else b""
        return StoredArray(
            _NUMBER_TYPES["".join((dtype.state[1], dtype.args[0]))], shape, fortran, data, *axes
        )
    except (TypeError, LookupError, AttributeError) as error:
        raise ValueError("not an array of numbers") from error


def to_array(value: Any, levels: int = 2) -> NDArray[Any]:
    """A stored array, a number or a short nested list as an array. ValueError for anything else."""
    if isinstance(value, int | float):
        try:
            return np.array(value, np.float64)
        except OverflowError as error:
            raise ValueError("too large a number") from error
    if not (isinstance(value, list | tuple) and levels):
        return stored_array(value).load()
    items = []
    for item in value:
        items.append(to_array(item, levels - 1))
        if not 0 < items[-1].size * len(value) <= _LARGEST_LIST:
            raise ValueError("too many numbers")
    return np.array(items)


def stack_alike(values: list[Any]) -> NDArray[Any] | None:
    """Floats, or stored arrays laid out alike, as one; else None. Much faster than `to_array` on each."""
    kinds = set(map(type, values))
    if kinds == {float}:
        return np.array(values)
    try:
        first, layout = to_array(values[0]), values[0].state[1:4]
        if _NUMPY[values[0].name] != "_reconstruct" or layout[2]:
            return None
        if (
            len(kinds) > 1
            or first.size > _LARGEST_STACKED
            or any(value.state[1:4] != layout for value in values)
        ):
            return None
        blocks = [value.state[4] for value in values]
        if set(map(len, blocks)) != {first.nbytes}:
            return None
        return np.frombuffer(b"".join(blocks), first.dtype).reshape(len(values), *first.shape)
    except (ValueError, TypeError, LookupError, AttributeError):
        return None


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, runs: list[_Run]) -> None:
        super().__init__(io.BytesIO(data))
        self._runs = runs
        self._stand_ins: dict[tuple[str, str], type] = {}

    def persistent_load(self, made_of: Any) -> _TextKeys | _Run:
        if type(made_of) is int:
            return self._runs[made_of]
        keyed = _TextKeys()
        for member in made_of:
            keyed.add(member)
        return keyed

    def find_class(self, module: str, name: str) -> type:
        if name in _TWO_ARMS:
            raise ArmkitError(f"is a two-arm demo ({name}). Only demos of one arm are supported.")
        if (module, name) not in self._stand_ins:
            if len(self._stand_ins) == _MOST_NAMES:
                raise ValueError(f"it names over {_MOST_NAMES:,} classes")
            self._stand_ins[module, name] = type("Stored", (Stored,), {"name": f"{module}.{name}"})
        return self._stand_ins[module, name]


_REWRITTEN = {
    pickle.EMPTY_DICT[0]: pickle.EMPTY_TUPLE + pickle.BINPERSID,
    pickle.EMPTY_SET[0]: pickle.EMPTY_TUPLE + pickle.BINPERSID,
    pickle.FROZENSET[0]: pickle.TUPLE + pickle.BINPERSID,
    pickle.SETITEMS[0]: pickle.APPENDS,
}
"""Dicts and sets come from `persistent_load` instead, and are filled by `extend`."""
_FRAME_HEADER = 9
_TEXTS = pickle.BINUNICODE + pickle.BINUNICODE8
_NOT_SHORT = ("STOP", "FRAME", "LONG_BINPUT", "EXT1", "EXT2", "EXT4", "DICT", "BINPERSID")


def _opcode_tables() -> tuple[re.Pattern[bytes], dict[int, int]]:
    """A pattern for a run of short opcodes, and for the others the width of their length field."""
    widths = {
        pickletools.TAKEN_FROM_ARGUMENT4: 4,
        pickletools.TAKEN_FROM_ARGUMENT4U: 4,
        pickletools.TAKEN_FROM_ARGUMENT8U: 8,
    }
    codes: dict[int, bytes] = {}
    for opcode in pickletools.opcodes:
        if opcode.name not in _NOT_SHORT and ord(opcode.code) not in _REWRITTEN:
            size = opcode.arg.n if opcode.arg else 0
            codes[size] = codes.get(size, b"") + opcode.code.encode("latin1")
    any_of = {size: b"[%b]" % re.escape(letters) for size, letters in codes.items()}
    counted = b"|".join(rb"\x%02x.{%d}" % (length, length) for length in range(256))
    with_argument = [
        any_of[1] + b".",
        rb"r..[\x00-\x3f]\x00",  # LONG_BINPUT, with an index below 2**22
        any_of[pickletools.TAKEN_FROM_ARGUMENT1] + b"(?:%b)" % counted,
        *(any_of[size] + b"." * size for size in (2, 4, 8)),
        rb"c[^\n]*\n[^\n]*\n",  # GLOBAL
    ]
    run = b"(?:%b*+(?:%b))*+%b*+" % (any_of[0], b"|".join(with_argument), any_of[0])
    sized = {code: width for size, width in widths.items() for code in codes[size]}
    return re.compile(run, re.DOTALL), sized


_SHORT_OPCODES, _LENGTH_WIDTHS = _opcode_tables()


def _made_safe(data: mmap.mmap, path: Path) -> tuple[bytes, list[_Run]]:
    """The pickle with its dicts and sets rewritten, and the number of a `_Run` for each long run of bytes.

    Lengths and memo indices out of range are refused: one bad byte would make `pickle` fill gigabytes.
    Not `pickletools.genops`, which is ten times as slow, and makes opening a PerAct demo four times as slow.
    """
    if data[:1] != pickle.PROTO:
        raise ArmkitError(
            f"is not a pickle of protocol 2 or later: it starts with {data[:12]!r}. {OTHER_WAYS}"
        )
    at, copied, end = 0, 0, min(len(data), _MOST_BYTES_IN_MEMORY)
    pieces: list[bytes] = []
    runs: list[_Run] = []
    while (short := _SHORT_OPCODES.match(data, at, end)) and (at := short.end()) < end:
        if (code := data[at]) == pickle.STOP[0]:
            pieces.append(data[copied : at + 1])
            # As one frame: after a wrong one, `pickle` would skip bytes and see other opcodes than we did.
            return b"".join([pickle.FRAME, sum(map(len, pieces)).to_bytes(8, "little"), *pieces]), runs
        if code in _REWRITTEN:
            pieces += data[copied:at], _REWRITTEN[code]
            copied = at = at + 1
        elif code == pickle.FRAME[0]:
            pieces.append(data[copied:at])
            copied = at = at + _FRAME_HEADER
        elif code in _LENGTH_WIDTHS:
            start = at + 1 + _LENGTH_WIDTHS[code]
            size = int.from_bytes(data[at + 1 : start], "little")
            if start + size > len(data):
                raise ValueError("it is cut short")
            if size >= _LONG_RUN:
                pieces += data[copied:at], pickle.BININT + len(runs).to_bytes(4, "little") + pickle.BINPERSID
                runs.append(_Run(path, start, min(size, _LONGEST_RUN), code in _TEXTS))
                copied, end = start + size, min(len(data), end + size)
            at = start + size
        elif end - at < 512 and end < len(data):
            break
        else:
            raise ValueError(f"byte {at} makes no sense")
        if len(pieces) > 4 * _MOST_DICTS:
            raise ValueError(f"it holds over {_MOST_DICTS:,} dicts and sets")
    if end < len(data):
        raise ArmkitError(
            f"holds over {_MOST_BYTES_IN_MEMORY // 2**20} MiB besides large arrays. {OTHER_WAYS}"
        )
    raise ValueError("it is cut short")
