"""Settings as people type them, checked against the types of a dataclass' fields."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import msgspec.inspect

from avsal_jax.errors import UserError, unknown

_HUGE = 1e300  # A bound keeps infinity and NaN out.

Finite = Annotated[float, msgspec.Meta(ge=-_HUGE, le=_HUGE)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=_HUGE)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=_HUGE)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Count = Annotated[int, msgspec.Meta(ge=0)]
PositiveCount = Annotated[int, msgspec.Meta(gt=0)]


def _types(kind: type) -> dict[str, list[Any]]:
    """For each field, the types that it may have."""
    described: Any = msgspec.inspect.type_info(kind)
    return {field.name: getattr(field.type, "types", [field.type]) for field in described.fields}


def _is_tuple(described: object) -> bool:
    return isinstance(described, msgspec.inspect.TupleType)


def choices_of(kind: type) -> dict[str, list[str]]:
    """Each field's allowed words. Empty for a field that is not limited to any."""
    return {
        key: [word for one in types for word in getattr(one, "values", ())]
        for key, types in _types(kind).items()
    }


def validated[T](kind: type[T], given: Mapping[str, Any], name_of: Callable[[str], str] = str) -> T:
    """The dataclass `kind`, from values that may be text. Choices may be in any letter case.

    `name_of` gives a key as its user knows it, for messages.
    """
    choices, values = choices_of(kind), dict(given)
    lists = [key for key, types in _types(kind).items() if any(map(_is_tuple, types))]
    for key, value in given.items():
        if key not in choices:
            raise unknown("setting", name_of(key), map(name_of, choices))
        if choices[key] and isinstance(value, str):
            values[key] = value.strip().lower()
        elif key in lists and isinstance(value, str):
            values[key] = value.strip("()[] ").replace(",", " ").split()
        elif hasattr(value, "tolist"):  # NumPy's numbers
            values[key] = value.tolist()
    try:
        return msgspec.convert(values, kind, strict=False, dec_hook=lambda _, path: Path(path))
    except msgspec.ValidationError as error:
        found = re.fullmatch(r"(.*) - at `\$\.(\w+).*", str(error), re.DOTALL)
        if not found:  # The dataclass' own check of keys that belong together.
            raise UserError(str(error)) from None
        cause, key = found.groups()
        if choices[key]:
            raise unknown(name_of(key), str(given[key]), choices[key]) from None
        raise UserError(f"{name_of(key)} cannot be {given[key]!r}. {cause}.") from None
