"""JSON whose numbers lose nothing."""

import json
import uuid
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any

Convert = Callable[[Any], Any]
"""Turns a value that JSON lacks into one that it has."""


def decode(body: bytes, decimals: bool) -> Any:
    return json.loads(body, parse_int=_integer, parse_float=_decimal if decimals else None)


# Neither parser may raise, or one event would block its readers for good.
def _integer(text: str) -> int | Decimal:
    try:
        return int(text)
    except ValueError:  # Python refuses over 4,300 digits.
        return Decimal(text)


def _decimal(text: str) -> Decimal | float:
    try:
        return Decimal(text)
    except InvalidOperation:  # An exponent of over 18 digits.
        return float(text)


def encode(value: Any, convert: Convert | None = None) -> str:
    # `json` cannot write a Decimal as a number, so it writes a string whose quotes then come off.
    mark = uuid.uuid4().hex

    def marked(unknown: object) -> str:
        if not isinstance(unknown, Decimal):
            raise TypeError(f"JSON has no {type(unknown).__name__}; convert it first, as with str")
        if not unknown.is_finite():
            raise ValueError(f"JSON has no {unknown}; send None or a string")
        return f"{mark}{unknown}{mark}"

    text = json.dumps(
        value, default=convert or marked, allow_nan=False, ensure_ascii=False, separators=(",", ":")
    )
    return text.replace(f'"{mark}', "").replace(f'{mark}"', "")


def to_bytes(value: Any, convert: Convert | None = None) -> bytes:
    # A lone surrogate, which UTF-8 cannot hold, becomes its JSON escape.
    return encode(value, convert).encode("utf-8", "backslashreplace")
