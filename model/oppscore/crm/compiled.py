"""Numba, as this package uses it."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba
from numba.extending import register_jitable

_P = ParamSpec("_P")
_R = TypeVar("_R")


def compiled(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Compile on first use, and keep the machine code for later runs."""
    try:
        dispatcher = numba.njit(function, cache=True, error_model="numpy")
    except RuntimeError:  # A read-only install with no home folder has nowhere to keep it.
        dispatcher = numba.njit(function, error_model="numpy")
    return cast(Callable[_P, _R], dispatcher)


def subroutine(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """For what only compiled functions call. It needs no entry from Python, so compiles sooner."""
    return cast(Callable[_P, _R], register_jitable(error_model="numpy")(function))
