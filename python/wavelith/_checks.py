"""Checks of arguments, whose errors say what was expected."""

import math
import operator
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

MAX_REDUCE = 32
MAX_SIZE = 2**32 - 1
MAX_INDEX = 2**63 - 1
MAX_FLOAT32 = float(np.finfo(np.float32).max)


def integer(name: str, value: Any, least: int = 0, most: int = MAX_INDEX) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if number > most:
        raise ValueError(f"{name} must be at most {most}, not {number}")
    return number


def fields(name: str, value: Any, *names: str) -> tuple[Any, ...]:
    if isinstance(value, str | bytes) or not isinstance(value, Collection) or len(value) != len(names):
        raise TypeError(f"{name} must be ({', '.join(names)}), not {value!r}")
    return tuple(value)


def size(name: str, value: Any) -> tuple[int, int]:
    width, height = fields(name, value, "width", "height")
    return integer("the width", width, 1, MAX_SIZE), integer("the height", height, 1, MAX_SIZE)


def region(value: Any, *, may_leave: bool = False) -> tuple[int, int, int, int]:
    x, y, *extent = fields("region", value, "x", "y", "width", "height")
    limits = (-MAX_INDEX, MAX_INDEX) if may_leave else (0, MAX_SIZE)
    return integer("the region's x", x, *limits), integer("the region's y", y, *limits), *size("region", extent)


def reduce(value: Any) -> int | str:
    return value if isinstance(value, str) and value == "auto" else integer("reduce", value, most=MAX_REDUCE)


def resolution(name: str, value: Any) -> None:
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number of microns, not {type(value).__name__}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be above 0 and finite, not {value}")


def fill(value: Any) -> Any:
    """One number, or a tuple with one for each channel."""
    if isinstance(value, int | float | Real):
        return value
    if isinstance(value, Collection) and not isinstance(value, bytes) and all(isinstance(x, Real) for x in value):
        return tuple(value)
    raise TypeError(f"fill must be a number, or one for each channel, not {type(value).__name__}")


def numbers(name: str, value: Any) -> list[float]:
    """One number, or one for each channel."""
    try:
        values: list[float] = np.asarray(value, np.float64).ravel().tolist()
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number, or one for each channel, not {value!r}") from None
    if not values or not all(abs(number) <= MAX_FLOAT32 for number in values):
        raise ValueError(f"{name} must have numbers that are finite as float32, not {value!r}")
    return values


def one_of(name: str, value: Any, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
