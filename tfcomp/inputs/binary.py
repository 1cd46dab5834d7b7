"""Which of two classes a single score is for."""

import re
from collections.abc import Sequence

from tfcomp.core.errors import InputError

_YES = {"1", "true", "t", "yes", "y", "positive", "pos", "present"}
_NO = {"0", "-1", "false", "f", "no", "n", "negative", "neg", "absent"}
_NEGATION = re.compile(r"(not|non|no|un)[ _-]?")


def evident_positive(classes: Sequence[str]) -> int | None:
    """The position of the class that means yes, if the other means no."""
    for position in (1, 0):
        if classes[position].casefold() in _YES and classes[1 - position].casefold() in _NO:
            return position
    return None


def positive_class(classes: Sequence[str], given: str = "", heading: str = "") -> int | None:
    """By the flag, the classes' names, or a heading such as is_fraud. None if it stays open."""
    names = [name.casefold() for name in classes]
    if given:
        if given not in classes and given.casefold() not in names:
            raise InputError(
                f"--positive_class={given}: the classes are {classes[0]!r} and {classes[1]!r}."
            )
        return classes.index(given) if given in classes else names.index(given.casefold())
    if (evident := evident_positive(classes)) is not None:
        return evident
    words = f" {_words(heading)} "
    if named := [position for position, name in enumerate(names) if f" {_words(name)} " in words]:
        return max(named, key=lambda position: len(names[position]))
    for position in (1, 0):
        other = names[1 - position]
        if other.endswith(names[position]) and _NEGATION.fullmatch(
            other.removesuffix(names[position])
        ):
            return position
    if all(re.fullmatch(r"-?\d+", name) for name in names):
        return int(int(names[1]) > int(names[0]))
    return None


def score_heading(target: str, classes: Sequence[str], positive: int) -> str:
    """A heading that says what the score is the probability of."""
    return target if evident_positive(classes) == positive else f"{target}_{classes[positive]}"


def ask_positive_class(place: str, classes: Sequence[str]) -> InputError:
    return InputError(
        f"{place} takes one score for two classes. Pass --positive_class={classes[0]} or "
        f"--positive_class={classes[1]} to say whose probability it is."
    )


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))
