"""The user's own functions, which flags name as `module:function` or `file.py:function`."""

import pkgutil
import runpy
import sys
from collections.abc import Callable
from pathlib import Path

from tfcomp.core.errors import InputError

_GIVEN: dict[str, Callable[..., object]] = {}  # from Python, where they need not be importable


def register(function: Callable[..., object]) -> str:
    """The name under which `load` finds a function in this process."""
    named = function if hasattr(function, "__qualname__") else type(function)
    name = f"{named.__module__}:{named.__qualname__}"
    while _GIVEN.setdefault(name, function) is not function and "<lambda>" in name:
        name += "_"
    _GIVEN[name] = function
    return name


def load(flag: str, name: str) -> Callable[..., object]:
    if name in _GIVEN:
        return _GIVEN[name]
    source, _, attribute = name.rpartition(":")
    folder = str(Path.cwd())
    sys.path.append(folder)  # `python` looks there, but an installed command does not
    try:
        is_file = source.endswith(".py")
        function = runpy.run_path(source)[attribute] if is_file else pkgutil.resolve_name(name)
    except (ImportError, AttributeError, KeyError, OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"--{flag}={name} cannot be imported ({type(error).__name__}: {str(error)[-120:]}). "
            "Expected module:function or file.py:function."
        ) from None
    finally:
        sys.path.remove(folder)
    if not callable(function):
        raise InputError(f"--{flag}={name} is not a function.")
    return function
