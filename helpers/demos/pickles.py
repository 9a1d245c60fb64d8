"""Reading RLBench's pickles without running anything that they name.

Every allowed class or function, NumPy's included, becomes a `Stored` that only notes what it was given.
NumPy's own unpickling trusts its input, and a damaged file can crash it.

A pickle names a value again at no cost to itself, so nothing here copies, hashes or compares a value before
its size is known.
"""

import io
import pickle
import pickletools
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import read_limited

MAX_PICKLE_BYTES = 64 * 2**20
_LARGEST_STACKED = 64
"""Values in an array."""
_LARGEST_LIST = 1024
"""Values in a list, those of its lists and arrays included."""
_LONGEST_KEY = 1000
_MOST_ARGUMENTS = 16
_MOST_DICTS = 1_000_000

_OBSERVATIONS = "rlbench.backend.observation"
_ALLOWED = [
    "rlbench.demo.Demo",
    f"{_OBSERVATIONS}.Observation",
    f"{_OBSERVATIONS}.UnimanualObservation",
    f"{_OBSERVATIONS}.UnimodalObservation",
    "numpy.ndarray",
    "numpy.dtype",
    *(
        f"numpy.{core}.{name}"
        for core in ("core", "_core")
        for name in ("multiarray._reconstruct", "multiarray.scalar", "numeric._frombuffer")
    ),
    # Protocol 2 has no bytes type and spells it with these.
    "_codecs.encode",
    "__builtin__.bytes",
]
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
    """Stands for an object in a pickle. The name of its type is that of the class or function named."""

    args: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *args: Any) -> None:
        if len(args) > _MOST_ARGUMENTS:
            raise ValueError(f"an object is made from {len(args)} values")
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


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


_STAND_INS = {name: type(name.rpartition(".")[2], (Stored,), {}) for name in _ALLOWED}


def read_pickle(path: Path) -> Any:
    """Plain containers, numbers and text, with a `Stored` for everything else."""
    data = read_limited(path, MAX_PICKLE_BYTES)
    try:
        return _Unpickler(io.BytesIO(_made_safe(data))).load()
    except ArmkitError as error:
        raise ArmkitError(f"{path} {error}") from None
    except Exception as error:  # Unpickling documents no closed list of what bad input raises.
        raise ArmkitError(f"{path} is damaged ({str(error)[:100]}). Copy or record it again.") from None


def to_array(value: Any) -> NDArray[Any]:
    """A stored array, a number or a short nested list as an array. ValueError for anything else."""
    try:
        return _to_array(value, levels=2)
    except (TypeError, LookupError, AttributeError, OverflowError) as error:
        raise ValueError("not an array of numbers") from error


def stack_alike(values: list[Any]) -> NDArray[Any] | None:
    """Floats, or stored arrays laid out alike, as one; else None. Much faster than `to_array` on each."""
    kinds = set(map(type, values))
    if kinds == {float}:
        return np.array(values)
    try:
        first, layout = to_array(values[0]), values[0].state[1:4]
        if type(values[0]).__name__ != "_reconstruct" or layout[2]:
            return None
        if len(kinds) > 1 or any(value.state[1:4] != layout for value in values):
            return None
        blocks = [value.state[4] for value in values]
        if set(map(len, blocks)) != {first.nbytes} or first.size > _LARGEST_STACKED:
            return None
        return np.frombuffer(b"".join(blocks), first.dtype).reshape(len(values), *first.shape)
    except (ValueError, TypeError, LookupError, AttributeError):
        return None


def _to_array(value: Any, levels: int) -> NDArray[Any]:
    kind = type(value).__name__
    if kind == "_reconstruct":
        _, shape, dtype, fortran, data = value.state
    elif kind == "_frombuffer":
        data, dtype, shape, order = value.args
        fortran = order == "F"
    elif kind == "scalar":
        (dtype, data), shape, fortran = value.args, (), False
    elif isinstance(value, int | float):
        return np.array(value, np.float64)
    elif isinstance(value, list | tuple) and levels:
        items = []
        for item in value:
            items.append(_to_array(item, levels - 1))
            if not 0 < items[-1].size * len(value) <= _LARGEST_LIST:
                raise ValueError("too many numbers")
        return np.array(items)
    else:
        raise TypeError(kind)
    if isinstance(data, Stored):
        data = data.args[0].encode("latin1") if data.args else b""
    flat = np.frombuffer(data, _NUMBER_TYPES["".join((dtype.state[1], dtype.args[0]))])
    return flat.reshape(shape, order="F" if fortran else "C")


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, members: Any) -> _TextKeys:
        keyed = _TextKeys()
        for member in members:
            keyed.add(member)
        return keyed

    def find_class(self, module: str, name: str) -> type:
        full_name = f"{module}.{name}"
        if full_name in _STAND_INS:
            return _STAND_INS[full_name]
        if name in _TWO_ARMS:
            raise ArmkitError(f"is a two-arm demo ({name}). Only demos of one arm are supported.")
        raise ArmkitError(
            f"names {full_name[:100]!r}, which is no part of an RLBench demo, so it was not loaded. "
            "Save it with only plain values and NumPy arrays."
        )


_REWRITTEN = {
    pickle.EMPTY_DICT[0]: pickle.EMPTY_TUPLE + pickle.BINPERSID,
    pickle.EMPTY_SET[0]: pickle.EMPTY_TUPLE + pickle.BINPERSID,
    pickle.FROZENSET[0]: pickle.TUPLE + pickle.BINPERSID,
    pickle.SETITEMS[0]: pickle.APPENDS,
}
"""Dicts and sets come from `persistent_load` instead, and are filled by `extend`."""
_NOT_SHORT = ("STOP", "LONG_BINPUT", "EXT1", "EXT2", "EXT4", "DICT", "BINPERSID")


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


def _made_safe(data: bytes) -> bytes:
    """The pickle with its dicts and sets rewritten.

    Lengths and memo indices out of range are refused: one bad byte would make `pickle` fill gigabytes.
    Not `pickletools.genops`, which is ten times as slow, and makes opening a PerAct demo four times as slow.
    """
    if not data.startswith(pickle.PROTO):
        raise ValueError("it is not a pickle of protocol 2 or later")
    at, copied, view = 0, 0, memoryview(data)
    pieces: list[bytes | memoryview] = []
    while (run := _SHORT_OPCODES.match(data, at)) and (at := run.end()) < len(data):
        if data[at] == pickle.STOP[0]:
            pieces.append(view[copied : at + 1])
            # As one frame: after a wrong one, `pickle` would skip bytes and see other opcodes than we did.
            return b"".join([pickle.FRAME, sum(map(len, pieces)).to_bytes(8, "little"), *pieces])
        if data[at] in _REWRITTEN:
            pieces += view[copied:at], _REWRITTEN[data[at]]
            copied = at = at + 1
            if len(pieces) > 4 * _MOST_DICTS:
                raise ValueError(f"it holds over {_MOST_DICTS:,} dicts and sets")
        elif data[at] in _LENGTH_WIDTHS:
            start = at + 1 + _LENGTH_WIDTHS[data[at]]
            at = min(start + int.from_bytes(data[at + 1 : start], "little"), len(data))
        else:
            raise ValueError(f"byte {at} makes no sense")
    raise ValueError("it is cut short")
