"""Settings: frozen dataclasses whose fields are at once the flags and the Python API."""

import dataclasses
import math
import re
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from tfcomp.core import archives, functions
from tfcomp.core.errors import InputError

Role = Literal["input", "output file", "output folder"]


def option(
    default: object,
    help: str,
    *,
    choices: Sequence[str] = (),
    least: float | None = None,
    below: float | None = None,
    shapes_result: bool = True,
    role: Role | None = None,
) -> Any:
    """A field with its help and bounds. A resumed run may change it unless it `shapes_result`."""
    metadata = {
        "help": help,
        "choices": choices,
        "least": least,
        "below": below,
        "shapes_result": shapes_result,
        "role": role,
    }
    return dataclasses.field(default=default, metadata=metadata)


def place(help: str, role: Role = "input") -> Any:
    """A path. Runs go by what a file holds and not by where it lies."""
    return option(None, help, shapes_result=False, role=role)


class Seconds(float):
    """A time, given in seconds or as in 90s, 30m, 1h30m or 7d."""

    def __new__(cls, value: str | float) -> Seconds:
        number = r"(?:(\d+(?:\.\d+)?)\s*{}\s*)?"
        if parts := re.fullmatch(
            "".join(map(number.format, ("d", "h", "m(?:in)?", "s?"))), str(value).lower()
        ):
            value = sum(
                float(part or 0) * unit
                for part, unit in zip(parts.groups(), (86_400, 3600, 60, 1), strict=True)
            )
        return super().__new__(cls, value)


def field_types(settings: type) -> dict[str, Any]:
    """Each field's type, without its `| None`."""
    return {
        name: typing.get_args(hint)[0] if isinstance(hint, types.UnionType) else hint
        for name, hint in typing.get_type_hints(settings).items()
    }


def _items(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _convert(kind: Any, value: Any) -> Any:
    if typing.get_origin(kind) is tuple:
        items = [value] if isinstance(value, int) else value
        if isinstance(value, str):
            items = [item.strip() for item in value.split(",") if item.strip()]
        return tuple(_convert(typing.get_args(kind)[0], item) for item in items)
    if kind is Path:
        return Path(value).expanduser().resolve()
    if kind is str and callable(value):
        return functions.register(value)
    if kind is bool:
        return {"true": True, "false": False}[str(value).lower()]
    converted = kind(str(value) if kind is int else value)
    if isinstance(converted, float) and not math.isfinite(converted):
        raise ValueError(value)
    return converted


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Flags as they were given. Fields are converted and checked alike for commands and Python."""

    title: ClassVar[str] = ""  # in the help, where a command takes several kinds
    common: ClassVar[tuple[str, ...]] = ()  # the flags for --help, if others wait for --helpfull

    def __post_init__(self) -> None:
        kinds = field_types(type(self))
        for field in dataclasses.fields(self):
            given = getattr(self, field.name)
            rules = field.metadata
            if given is None or (given == "" and field.default is None):
                object.__setattr__(self, field.name, field.default)
                continue
            flag = f"--{field.name}={given}"
            try:
                value = _convert(kinds[field.name], given)
            except TypeError, ValueError, KeyError:
                wanted = {
                    int: "a whole number",
                    float: "a number",
                    bool: "true or false",
                    Path: "a path",
                }
                wanted[Seconds] = "seconds, or a time such as 30m or 2h"
                raise InputError(
                    f"{flag}: expected {wanted.get(kinds[field.name], 'a list such as 0,1')}."
                ) from None
            if rules["choices"] and (value := value.lower()) not in rules["choices"]:
                raise InputError(f"{flag}: expected one of {', '.join(rules['choices'])}.")
            if rules["least"] is not None and value < rules["least"]:
                raise InputError(f"{flag}: expected at least {rules['least']}.")
            if rules["below"] is not None and value >= rules["below"]:
                raise InputError(f"{flag}: expected less than {rules['below']}.")
            object.__setattr__(self, field.name, value)

    def required(self, name: str) -> Path:
        """A path that the command cannot do without."""
        path = getattr(self, name)
        if path is None:
            field = next(f for f in dataclasses.fields(self) if f.name == name)
            raise InputError(f"--{name} is needed. {field.metadata['help']}")
        return path

    @classmethod
    def names(cls) -> set[str]:
        return {field.name for field in dataclasses.fields(cls)}

    def paths(self, role: Role) -> list[Path]:
        found: list[Path] = []
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.metadata["role"] == role and value:
                found += _items(value)
        return found

    def check_inputs(self) -> None:
        """Refuse a mistyped path before any of the others is read."""
        for path in self.paths("input"):
            if not (path.exists() or archives.is_folder(path)):
                flag = next(name for name, value in vars(self).items() if path in _items(value))
                if (archive := archives.on_disk(path)) != path:
                    raise InputError(
                        f"--{flag}: {archive} has no folder {path.relative_to(archive)}. Only "
                        "folders of images are read from inside a zip, so unpack any other input."
                    )
                raise InputError(f"--{flag}: there is no {path}.")

    def given(self) -> list[str]:
        """The flags that differ from their defaults."""
        usual = type(self)()
        return [
            field.name
            for field in dataclasses.fields(self)
            if getattr(self, field.name) != getattr(usual, field.name)
        ]

    def keeping(self, earlier: Mapping[str, object], names: Iterable[str]) -> Self:
        """With the `earlier` values of those of these flags that are not given."""
        kept = set(names) & set(earlier) - set(self.given())
        changes: dict = {name: earlier[name] for name in kept}
        return dataclasses.replace(self, **changes)

    def refuse(self, names: Iterable[str], reason: str) -> None:
        """Refuse flags that would be ignored. `reason` completes "--flag ..."."""
        if ignored := [name for name in self.given() if name in set(names)]:
            raise InputError(f"--{ignored[0]} {reason}.")

    def as_flags(self, shaping_only: bool = False) -> dict[str, str]:
        """The fields that have values, as a flagfile spells them."""
        flags = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None and (field.metadata["shapes_result"] or not shaping_only):
                text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
                flags[field.name] = text.lower() if isinstance(value, bool) else text
        return flags
