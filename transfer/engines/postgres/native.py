"""The compiled loops of native.c, and the libpq that psycopg2 has loaded, which they read from."""

import ctypes
from collections.abc import Mapping
from ctypes import c_char_p, c_int, c_int64, c_void_p
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from psycopg2 import _psycopg

_LOOPS = {
    "gather": (c_int64, c_void_p, c_void_p, c_int64),
    "measure": (c_int64, c_void_p, c_int64, c_void_p, c_int64),
    "decode": (None, c_void_p, c_int64, c_void_p, c_int64),
}
_LIBPQ = {
    "PQexec": (c_void_p, c_void_p, c_char_p),
    "PQgetCopyData": (c_int, c_void_p, c_void_p, c_int),
    "PQconsumeInput": (c_int, c_void_p),
    "PQgetResult": (c_void_p, c_void_p),
    "PQresultStatus": (c_int, c_void_p),
    "PQresultErrorField": (c_char_p, c_void_p, c_int),
    "PQerrorMessage": (c_char_p, c_void_p),
    "PQclear": (None, c_void_p),
    "PQfreemem": (None, c_void_p),
}


class Stream(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("connection", "next", "receive", "release", "held")),
        *((name, c_int64) for name in ("length", "total")),
    )


class Column(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("form", "width", "shift", "digits")),
        *((name, c_int64) for name in ("bytes", "nulls", "misfit")),
        *((name, c_void_p) for name in ("valid", "values", "offsets")),
    )


@dataclass(frozen=True)
class Native:
    loops: ctypes.CDLL
    libpq: ctypes.CDLL


@cache
def load() -> Native | None:
    """None where the package was built with no C compiler, or libpq's functions are out of reach."""
    try:
        loops = _library(str(Path(__file__).with_name("_native.so")), _LOOPS)
        return Native(loops, _library(_psycopg.__file__, _LIBPQ))
    except (OSError, AttributeError):
        return None


def _library(path: str, functions: Mapping[str, tuple[type | None, ...]]) -> ctypes.CDLL:
    library = ctypes.CDLL(path)
    for name, (result, *arguments) in functions.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
