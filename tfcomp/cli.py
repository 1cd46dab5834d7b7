"""What the commands share: settings become absl flags, and bad input becomes a few lines."""

import dataclasses
import difflib
import logging
import sys
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from absl import flags

from tfcomp.core import flagfile
from tfcomp.core.errors import InputError
from tfcomp.core.options import Settings, field_types


def run(
    name: str, action: Callable[..., Any], kinds: Sequence[type[Settings]], arguments: Sequence[str] | None
) -> None:
    """Call `action` with the flags that were given. Its docstring heads the help."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if {"--help", "-h", "--helpfull"} & set(arguments):
        usage = f"usage: tfcomp {name} [--flagfile=FILE] [--flag=VALUE ...]"
        sys.stdout.write(f"{usage}\n\n{action.__doc__}\n\n{describe(kinds)}\n")
        return
    log = logging.getLogger("tfcomp")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False
    warnings.filterwarnings("ignore", "Image size")  # Pillow's, of images that are then refused by name
    try:
        action(**parse(kinds, arguments))
    except (InputError, OSError) as error:
        sys.exit(f"tfcomp {name}: {error}")
    except KeyboardInterrupt:
        print(f"\ntfcomp {name}: interrupted. Finished work is kept; give the same command to go on.", file=sys.stderr)
        sys.exit(130)


def _fields(kinds: Sequence[type[Settings]]) -> dict[str, tuple[dataclasses.Field, Any]]:
    return {
        field.name: (field, types[field.name])
        for kind in kinds
        for types in [field_types(kind)]
        for field in dataclasses.fields(kind)
    }


def parse(kinds: Sequence[type[Settings]], arguments: Sequence[str]) -> dict[str, Any]:
    """The flags that were given, as text or booleans. The settings convert and check them."""
    values = flags.FlagValues()
    for name, (field, kind) in _fields(kinds).items():
        define: Any = flags.DEFINE_boolean if kind is bool else flags.DEFINE_string
        define(name, None, field.metadata["help"], flag_values=values, module_name="tfcomp")
    try:
        _, *stray = values(["tfcomp", *flagfile.expand(arguments)])
    except flags.UnrecognizedFlagError as error:
        close = difflib.get_close_matches(error.flagname, list(values), 1)
        raise InputError(
            f"There is no flag --{error.flagname}. " + (f"Did you mean --{close[0]}?" if close else "See --help.")
        ) from None
    except flags.Error as error:
        raise InputError(str(error)) from None
    if stray:
        raise InputError(f"Expected --flag=VALUE, not {stray[0]!r}. See --help.")
    return {name: values[name].value for name in values if values[name].present}


def describe(kinds: Sequence[type[Settings]]) -> str:
    """Each flag once, under the titles of the kinds of settings that have it."""
    sections: dict[str, dict[str, tuple[dataclasses.Field, Any]]] = {}
    for kind in kinds:
        for name, (field, value_type) in _fields([kind]).items():
            titles = [one.title for one in kinds if one.__dataclass_fields__.get(name) is field]
            sections.setdefault(", ".join(titles), {})[name] = field, value_type
    titled = (f"For {title}:\n" * (len(kinds) > 1) + _describe(fields) for title, fields in sections.items())
    return "\n\n".join(titled)


def _describe(fields: dict[str, tuple[dataclasses.Field, Any]]) -> str:
    lines = []
    for name, (field, kind) in fields.items():
        default = (
            ""
            if field.default in (None, "", ())
            else f" (default: {str(field.default).lower() if kind is bool else field.default})"
        )
        choices = "=" + "|".join(field.metadata["choices"]) if field.metadata["choices"] else ""
        lines.append(f"  --{'[no]' if kind is bool else ''}{name}{choices}{default}")
        lines += textwrap.wrap(field.metadata["help"], 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)
