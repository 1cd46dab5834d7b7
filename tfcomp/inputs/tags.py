"""A column whose cells each hold a class or several tags: reading it, and writing one like it."""

import json
import re
from collections.abc import Sequence

from tfcomp.core.errors import InputError
from tfcomp.inputs.table import Table
from tfcomp.inputs.values import one_spelling

TAG_HEADING = re.compile("tags|labels|classes|categories|targets|attributes", re.IGNORECASE)
# ['cat', 'dog'], ["cat", "dog"], [3, 7], and a 0 or 1 for each class, as [0, 1, 1] or 0 1 1.
LIST_STYLES = ("python", "json", "numbers", "bit_list", "bits")
_LIST = re.compile(r"\[(.*)\]|\{(.*)\}|c?\((.*)\)|(?:set|character)\(0?\)", re.DOTALL)
_QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""")
_WHOLE = re.compile(r"(-?\d+)[.,]0+")
_EXPONENT = re.compile(r"-?\d\.\d+e\+0\d", re.IGNORECASE)
_MISSING = {"nan", "<na>", "null", "\\n", "#n/a", "n/a"}
_MISSING_AMONG_NUMBERS = {"na", "none", "?", "-"}
_BOOLEANS = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}


def read_tags(table: Table, heading: str, separator: str) -> tuple[list[list[str]], str]:
    """Each row's tags, and what separates them: nothing, a character, or one of `LIST_STYLES`."""
    cells = _without_missing(table.text(heading))
    values = set(cells) - {""}
    if values and all(map(_WHOLE.fullmatch, (value for value in values if not value.isdigit()))):
        cells = [_number(cell) for cell in cells]  # 1,0 is not the tags 1 and 0
    if separator != "none" and _are_lists(values):
        items = {cell: _items(cell) for cell in set(cells)}
        separator = _list_style(values)
        for row, cell in enumerate(cells):
            if any(re.fullmatch(r"-?\d*\.\d+(e-\d+)?", item) for item in items[cell]):
                raise InputError(
                    f"{table.where(row)}: {cell!r} under {heading!r} holds fractions, and not "
                    "tags. Name the column of labels with --target."
                )
    else:
        separator = _separator(table, heading, cells) if separator == "auto" else separator
        separator = {"space": " ", "none": ""}.get(separator, separator)
        items = {cell: _split(cell, separator) for cell in set(cells)}
    if _are_bit_vectors(list(items.values())):
        items = {
            cell: [str(n) for n, bit in enumerate(bits) if bit == "1"]
            for cell, bits in items.items()
        }
        separator = "bit_list" if separator in LIST_STYLES else "bits"
    tags = _one_spelling_of_booleans([items[cell] for cell in cells])
    _refuse_two_spellings(table, tags)
    return tags, separator


def spell(tags: Sequence[str], classes: Sequence[str], separator: str) -> str:
    """A cell that `read_tags` would read as these tags."""
    if separator in ("bit_list", "bits"):
        bits = [int(str(number) in tags) for number in range(max(map(int, classes)) + 1)]
        return str(bits) if separator == "bit_list" else " ".join(map(str, bits))
    if separator == "numbers":
        return f"[{', '.join(tags)}]"
    if separator == "json":
        return json.dumps(list(tags), ensure_ascii=False)
    return str(list(tags)) if separator == "python" else separator.join(tags)


def free_separator(classes: Sequence[str]) -> str:
    return ";" if any(" " in name for name in classes) else " "


def _without_missing(cells: list[str]) -> list[str]:
    """Among words, "None" may be a class, and among codes in capitals so may "NA"."""
    values = set(cells) - {""}
    missing = {value for value in values if value.casefold() in _MISSING}
    doubtful = {value for value in values if value.casefold() in _MISSING_AMONG_NUMBERS}
    others = values - missing - doubtful
    if all(re.fullmatch(r"[-\d.,]+|true|false|\[.*\]", value, re.IGNORECASE) for value in others):
        missing |= doubtful
    elif not all(value.isupper() and len(value) < 5 for value in others):
        missing |= {"NA"}
    return ["" if cell in missing else cell for cell in cells]


def _number(tag: str) -> str:
    if _EXPONENT.fullmatch(tag) and float(tag).is_integer():  # as NumPy's savetxt writes
        return str(int(float(tag)))
    match = _WHOLE.fullmatch(tag)
    return match[1] if match else tag


def _are_lists(values: set[str]) -> bool:
    """Beside lists of quoted tags, a bare word is a list of one. "(a)" alone is a name."""
    lists = [value for value in values if _LIST.fullmatch(value)]
    if any(_QUOTED.search(value) for value in lists):
        return True
    only_brackets = all(value.startswith("(") and "," not in value for value in lists)
    return len(lists) == len(values) and not only_brackets


def _items(cell: str) -> list[str]:
    """Of a list as Python, NumPy, JSON, R or PostgreSQL write it."""
    match = _LIST.fullmatch(cell)
    if not match:
        return _split(cell, "")
    inside = "".join(filter(None, match.groups()))
    if _QUOTED.sub("", inside).strip(", \n") or not inside:
        parts = (
            re.findall(r'(?:"[^"]*"|[^,])+', inside)
            if "," in inside
            else re.findall(r'"[^"]*"|\S+', inside)
        )
        return [
            _number(one_spelling(part).strip("\"'").removesuffix("."))
            for part in parts
            if part.strip()
        ]
    quoted = (single or double for single, double in _QUOTED.findall(inside))
    return [one_spelling(_unescaped(part)) for part in quoted if part.strip()]


def _unescaped(text: str) -> str:
    text = re.sub(r"(?:\\u[0-9a-fA-F]{4})+", lambda match: json.loads(f'"{match[0]}"'), text)
    return re.sub(r"\\(.)", r"\1", text)


def _list_style(values: set[str]) -> str:
    if any("'" in value[:3] for value in values):
        return "python"
    return "json" if any('"' in value for value in values) else "numbers"


def _are_bit_vectors(lists: list[list[str]]) -> bool:
    """Lists of one length that hold only 0 and 1. A list of tags would name neither twice."""
    only_bits = {item for items in lists for item in items} == {"0", "1"}
    return only_bits and len(set(map(len, lists))) == 1 and len(lists[0]) > 1


def _separator(table: Table, heading: str, cells: list[str]) -> str:
    """Tell "cat dog" (two tags) from "sea lion" (one class), or ask."""
    values = set(cells) - {""}
    mark = next((mark for mark in "|;," if any(mark in value for value in values)), " ")
    for joiner in "/+&":  # as in "cat/dog" beside "cat" and "dog"
        joined = [value for value in values if joiner in value]
        if joined and all(_joins_others(value, joiner, values) for value in joined):
            raise _ask_separator(table, heading, cells, joiner)
    parts = [part for value in values for part in set(_split(value, mark))]
    if len(parts) == len(values):
        return mark
    combinations = len(values) > len(set(parts)) or all(part.isdigit() for part in parts)
    if TAG_HEADING.fullmatch(heading) or (combinations and not _is_naming_scheme(values, mark)):
        return mark
    if len(parts) == len(set(parts)):  # no word is shared, so these are names
        return ""
    raise _ask_separator(table, heading, cells, mark)


def _joins_others(value: str, mark: str, values: set[str]) -> bool:
    parts = _split(value, mark)
    return len(parts) > 1 and set(parts) <= values


def _ask_separator(table: Table, heading: str, cells: list[str], mark: str) -> InputError:
    row = next(row for row, cell in enumerate(cells) if len(_split(cell, mark)) > 1)
    return InputError(
        f"{table.where(row)}: is {cells[row]!r} under {heading!r} one class or several tags? "
        f"Pass --tag_separator=none or --tag_separator={'space' if mark == ' ' else repr(mark)}."
    )


def _is_naming_scheme(values: set[str], mark: str) -> bool:
    """Whether each word has a fixed place in the cells, as in "red apple" and "green pear"."""
    words = [_split(value, mark) for value in values]
    places = {(place, word) for row in words for place, word in enumerate(row)}
    return len(set(map(len, words))) == 1 and len(places) == len({word for _, word in places})


def _split(cell: str, separator: str) -> list[str]:
    parts = cell.split(None if separator == " " else separator) if separator else [cell]
    return [_number(one_spelling(part)) for part in parts if part.strip()]


def _one_spelling_of_booleans(tags: list[list[str]]) -> list[list[str]]:
    """TRUE, True and 1 are one class, spelt as the first row that has it spells it."""
    names = dict.fromkeys(tag for row in tags for tag in row)
    if len(names) <= 2 or not all(name.casefold() in _BOOLEANS for name in names):
        return tags
    first = {_BOOLEANS[name.casefold()]: name for name in reversed(names)}
    return [[first[_BOOLEANS[tag.casefold()]] for tag in row] for row in tags]


def _refuse_two_spellings(table: Table, tags: list[list[str]]) -> None:
    first: dict[str, str] = {}
    for row, names in enumerate(tags):
        for name in names:
            if name.isdecimal() and first.setdefault(f"#{int(name)}", name) != name:
                raise InputError(
                    f"{table.where(row)}: {name!r} and {first[f'#{int(name)}']!r} differ only in "
                    "leading zeros. Spell one class one way, or give two classes different names."
                )
            # Single letters are exempt: "a" and "A" are classes in character sets.
            if len(name) > 1 and first.setdefault(name.casefold(), name) != name:
                raise InputError(
                    f"{table.where(row)}: {name!r} and {first[name.casefold()]!r} differ only in "
                    "letter case. Spell one class one way, or give two classes different names."
                )
