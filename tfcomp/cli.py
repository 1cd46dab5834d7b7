"""What the commands share: settings become absl flags, and bad input becomes a few lines."""

import dataclasses
import difflib
import logging
import sys
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from absl import flags

from tfcomp.core import flagfile
from tfcomp.core.errors import InputError
from tfcomp.core.options import Settings, field_types

type Kinds = Sequence[type[Settings]]


class _Flag(NamedTuple):
    field: dataclasses.Field[Any]
    is_switch: bool


def run(
    name: str, action: Callable[..., object], kinds: Kinds, arguments: Sequence[str] | None
) -> None:
    """Call `action` with the flags that were given. Its docstring heads the help."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if {"--help", "-h", "--helpfull"} & set(arguments):
        usage = f"usage: tfcomp {name} [--flagfile=FILE] [--flag=VALUE ...]"
        described = _all_flags(kinds) if "--helpfull" in arguments else _common_flags(kinds)
        print(usage, action.__doc__, described, sep="\n\n")
        return
    log = logging.getLogger("tfcomp")
    log.setLevel(logging.INFO)
    log.handlers = [logging.StreamHandler()]
    log.propagate = False
    warnings.filterwarnings("ignore", "Image size")  # Pillow's; such an image is refused by name
    try:
        action(**parse(kinds, arguments))
    except (InputError, OSError) as error:
        sys.exit(f"tfcomp {name}: {error}")
    except KeyboardInterrupt:
        note = "interrupted. Finished work is kept; give the same command to go on."
        print(f"\ntfcomp {name}: {note}", file=sys.stderr)
        sys.exit(130)


def _flags(kinds: Kinds) -> dict[str, _Flag]:
    found: dict[str, _Flag] = {}
    for kind in kinds:
        types = field_types(kind)
        for field in dataclasses.fields(kind):
            found.setdefault(field.name, _Flag(field, types[field.name] is bool))
    return found


def parse(kinds: Kinds, arguments: Sequence[str]) -> dict[str, Any]:
    """The flags that were given, as text or booleans. The settings convert and check them."""
    values = flags.FlagValues()
    for name, flag in _flags(kinds).items():
        define: Callable[..., object] = flags.DEFINE_string
        if flag.is_switch:
            define = flags.DEFINE_boolean
        define(name, None, flag.field.metadata["help"], flag_values=values, module_name="tfcomp")
    try:
        _, *stray = values(["tfcomp", *flagfile.expand(arguments)])
    except flags.UnrecognizedFlagError as error:
        close = difflib.get_close_matches(error.flagname, list(values), 1)
        hint = f"Did you mean --{close[0]}?" if close else "See --helpfull."
        raise InputError(f"There is no flag --{error.flagname}. {hint}") from None
    except flags.Error as error:
        raise InputError(str(error)) from None
    if stray:
        raise InputError(f"Expected --flag=VALUE, not {stray[0]!r}. See --help.")
    return {name: values[name].value for name in values if values[name].present}


def _common_flags(kinds: Kinds) -> str:
    common = dict.fromkeys(name for kind in kinds for name in kind.common)
    if not common:
        return _all_flags(kinds)
    every = _flags(kinds)
    described = "\n".join(_describe(every[name]) for name in common)
    return f"{described}\n\n--helpfull lists {len(every) - len(common)} more flags."


def _all_flags(kinds: Kinds) -> str:
    """Each flag once, under the titles of the kinds of settings that have it."""
    titled = [kind for kind in kinds if kind.title]
    sections: dict[str, dict[str, _Flag]] = {"": {}}
    for kind in kinds:
        for name, flag in _flags([kind]).items():
            having = [one for one in kinds if one.__dataclass_fields__.get(name) is flag.field]
            heading = ""
            if len(having) < len(kinds) and kind in titled:
                heading = f"For {', '.join(one.title for one in having)}:\n"
            sections.setdefault(heading, {})[name] = flag
    return "\n\n".join(
        heading + "\n".join(map(_describe, section.values()))
        for heading, section in sections.items()
        if section
    )


def _describe(flag: _Flag) -> str:
    field = flag.field
    line = f"  --[no]{field.name}" if flag.is_switch else f"  --{field.name}"
    if field.metadata["choices"]:
        line += "=" + "|".join(field.metadata["choices"])
    if field.default not in (None, "", ()):
        default = str(field.default).lower() if flag.is_switch else field.default
        line += f" (default: {default})"
    return line + "\n" + textwrap.indent(textwrap.fill(field.metadata["help"], 94), " " * 6)
