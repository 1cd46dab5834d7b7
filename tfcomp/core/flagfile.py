"""Flagfiles in absl's format, with trailing comments, and includes found beside their parent."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tfcomp.core.errors import InputError
from tfcomp.core.files import read_text

_PACKAGE = Path(__file__).resolve().parent.parent
# An installed package holds the flagfiles; a checkout has them beside it.
BUNDLED = _PACKAGE / "flags" if (_PACKAGE / "flags").is_dir() else _PACKAGE.parent / "flags"
_LINE = re.compile(
    r"""(--?\w+)(?:(?:\s*=|\s(?!\s*\#))\s*("(?:[^"\\]|\\.)*"|'[^']*'|.*?))??(?:\s+\#.*)?"""
)


def expand(
    arguments: Sequence[str], folder: Path = Path(), within: tuple[Path, ...] = ()
) -> list[str]:
    """Replace each `--flagfile` by its flags. Nested ones are looked for beside their parent."""
    expanded = []
    remaining = iter(arguments)
    for argument in remaining:
        flag, equals, value = argument.partition("=")
        if flag not in ("--flagfile", "-flagfile"):
            expanded.append(argument)
            continue
        path = _locate(value if equals else next(remaining, ""), folder)
        if path in within:
            raise InputError(f"The flagfile {path} includes itself.")
        expanded += expand(list(_read(path)), path.parent, (*within, path))
    return expanded


def _locate(name: str, folder: Path) -> Path:
    given = Path(name).expanduser()
    places = [folder / given, given]
    if given.parent in (Path(), Path("flags")):
        places.append(BUNDLED / f"{given.name.removesuffix('.flags')}.flags")
    for path in places:
        if path.is_file():
            return path.resolve()
    bundled = ", ".join(sorted(path.stem for path in BUNDLED.glob("*.flags")))
    raise InputError(f"There is no flagfile {name!r}. Those that come with tfcomp: {bundled}.")


def _read(path: Path) -> Iterator[str]:
    for number, line in enumerate(read_text(path).splitlines(), 1):
        line = line.strip()
        if not line or line.startswith(("#", "//")):
            continue
        match = _LINE.fullmatch(line)
        if not match:
            raise InputError(f"{path}, line {number}: expected --name=value, not {line!r}.")
        flag, value = match.groups()
        yield flag if value is None else f"{flag}={_unquote(value)}"


def _unquote(value: str) -> str:
    if len(value) < 2 or value[0] != value[-1] or value[0] not in "\"'":
        return value
    return re.sub(r'\\(["\\])', r"\1", value[1:-1]) if value[0] == '"' else value[1:-1]


def render(flags: Mapping[str, str]) -> str:
    """The text of a flagfile that `expand` reads back to these values."""

    def quoted(value: str) -> str:
        return (
            json.dumps(value, ensure_ascii=False)
            if re.search(r"""^[\s"'#]|\s#|\s$""", value)
            else value
        )

    return "".join(f"--{name}={quoted(value)}\n" for name, value in flags.items())
