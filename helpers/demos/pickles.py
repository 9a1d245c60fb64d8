"""Reading RLBench's pickles without running anything that they name.

Every allowed class or function, NumPy's included, becomes a `Stored` that only notes what it was given.
NumPy's own unpickling trusts its input, and a damaged file can crash it.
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
"""Values in an array. A pickle may name one huge array in every frame at no cost to itself."""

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
    (order, code): np.dtype(order + code)
    for order in "<>|"
    for code in ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
}


class Stored:
    """Stands for an object in a pickle. The name of its type is that of the class or function named."""

    args: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


_STAND_INS = {name: type(name.rpartition(".")[2], (Stored,), {}) for name in _ALLOWED}


def read_pickle(path: Path) -> Any:
    """Plain containers, numbers and text, with a `Stored` for everything else."""
    data = read_limited(path, MAX_PICKLE_BYTES)
    try:
        _check_opcodes(data)
        return _Unpickler(io.BytesIO(data)).load()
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
    """Stored arrays as one, if all are laid out alike; else None. Much faster than `to_array` on each."""
    try:
        first, layout = to_array(values[0]), values[0].state[:4]
        if type(values[0]).__name__ != "_reconstruct" or layout[3]:
            return None
        if any(type(v) is not type(values[0]) or v.state[:4] != layout for v in values):
            return None
        blocks = [value.state[4] for value in values]
        if set(map(len, blocks)) != {first.nbytes} or first.size > _LARGEST_STACKED:
            return None
        return np.frombuffer(b"".join(blocks), first.dtype).reshape(len(values), *first.shape)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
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
    elif isinstance(value, list | tuple) and levels and len(value) <= 1024:
        return np.array([_to_array(item, levels - 1) for item in value])
    else:
        raise TypeError(kind)
    if isinstance(data, Stored):
        data = data.args[0].encode("latin1") if data.args else b""
    flat = np.frombuffer(data, _NUMBER_TYPES[dtype.state[1], dtype.args[0]])
    return flat.reshape(shape, order="F" if fortran else "C")


class _Unpickler(pickle.Unpickler):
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


def _opcode_tables() -> tuple[re.Pattern[bytes], dict[int, int]]:
    """A pattern for a run of short opcodes, and for the others the width of their length field."""
    widths = {
        pickletools.TAKEN_FROM_ARGUMENT4: 4,
        pickletools.TAKEN_FROM_ARGUMENT4U: 4,
        pickletools.TAKEN_FROM_ARGUMENT8U: 8,
    }
    codes: dict[int, bytes] = {}
    for opcode in pickletools.opcodes:
        if opcode.name not in ("STOP", "LONG_BINPUT", "EXT1", "EXT2", "EXT4"):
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


def _check_opcodes(data: bytes) -> None:
    """Refuse lengths and memo indices out of range: one bad byte would make `pickle` fill gigabytes.

    Not `pickletools.genops`, which is ten times as slow, and makes opening a PerAct demo four times as slow.
    """
    if not data.startswith(pickle.PROTO):
        raise ValueError("it is not a pickle of protocol 2 or later")
    at = 0
    while (run := _SHORT_OPCODES.match(data, at)) and (at := run.end()) < len(data):
        if data[at] == pickle.STOP[0]:
            return
        if data[at] not in _LENGTH_WIDTHS:
            raise ValueError(f"byte {at} makes no sense")
        start = at + 1 + _LENGTH_WIDTHS[data[at]]
        at = min(start + int.from_bytes(data[at + 1 : start], "little"), len(data))
    raise ValueError("it is cut short")
