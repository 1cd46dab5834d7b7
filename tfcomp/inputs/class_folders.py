"""Labels from the folders that images lie in, told apart from folders that split or batch them."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tfcomp.core.errors import InputError, listing

_ROLES = {
    "train": r"train(ing)?",
    "validation": r"val(id(ation)?)?|dev|eval(uation)?",
    "test": r"test(ing)?|pred(ict(ion)?)?|holdout|unlabell?ed",
}
_BATCH = re.compile(r"(fold|batch|part|split|shard|chunk|set|images?)[ _-]?\d+", re.IGNORECASE)


def read_class_folders(folder: Path, names: Sequence[str], level: int | None) -> list[str | None]:
    """Each image's class, or None in a folder of test images. `level` counts folders from 1."""
    paths: dict[int, list[str]] = {row: name.split("/")[:-1] for row, name in enumerate(names)}
    depth = 0 if level is None else level - 1
    while level is None and not _names_classes(folder, paths, depth):
        paths = _without_tests(paths, depth)
        depth += 1
    if loose := [names[row] for row, path in paths.items() if len(path) <= depth]:
        raise InputError(
            f"Without --labels, each image in {folder} must be in its class's folder. These are "
            f"not:{listing(loose, 3)}"
        )
    if level is None:
        paths = _without_tests(paths, depth + 1)
    classes = {path[depth] for path in paths.values()}
    if len(classes) < 2:
        raise InputError(
            f"{folder} holds {', '.join(classes)}, and not one folder a class. Pass --labels."
        )
    spellings = Counter(name.casefold() for name in classes)
    if twice := sorted(
        name for name in classes if len(name) > 1 and spellings[name.casefold()] > 1
    ):
        raise InputError(
            f"In {folder}, these folders differ only in letter case. Rename one:{listing(twice)}"
        )
    return [paths[row][depth] if row in paths else None for row in range(len(names))]


def _role(name: str) -> str | None:
    words = re.findall(
        r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])|(set|data)$", r" \g<0>", name).lower()
    )
    return next(
        (role for role, pattern in _ROLES.items() for word in words if re.fullmatch(pattern, word)),
        None,
    )


def _folders_at(paths: dict[int, list[str]], depth: int) -> set[str]:
    return {path[depth] for path in paths.values() if len(path) > depth}


def _are_splits(folders: set[str]) -> bool:
    """A train beside a car and a ship is a class; beside a test, and little else, it is not."""
    roles = list(map(_role, folders))
    return len(set(roles) - {None}) > 1 and roles.count(None) <= len(roles) / 2


def _without_tests(paths: dict[int, list[str]], depth: int) -> dict[int, list[str]]:
    folders = _folders_at(paths, depth)
    tests = {name for name in folders if _role(name) == "test"} if _are_splits(folders) else set()
    return {
        row: path for row, path in paths.items() if not tests.intersection(path[depth : depth + 1])
    }


def _names_classes(folder: Path, paths: dict[int, list[str]], depth: int) -> bool:
    """Whether the folders at this depth are the classes, or only hold the folders that are."""
    folders = _folders_at(paths, depth)
    inside = {name: set[str]() for name in folders}
    for path in paths.values():
        if len(path) > depth + 1:
            inside[path[depth]].add(path[depth + 1])
    nested = any(inside.values())
    if _are_splits(folders) or (len(folders) > 1 and all(map(_BATCH.fullmatch, folders))):
        if nested:
            return False
        raise InputError(
            f"{folder} holds {', '.join(sorted(folders)[:5])}, which look like splits and not "
            f"like classes. Pass --labels; or, if they are the classes, --class_level={depth + 1}."
        )
    if len(folders) < 2:
        return not nested
    shared = set.intersection(*inside.values())
    if len(shared) > 1 and not _are_splits(shared) and not all(map(_BATCH.fullmatch, shared)):
        raise InputError(
            f"In {folder}, each of {', '.join(sorted(folders)[:3])} holds "
            f"{', '.join(sorted(shared)[:3])}. Which are the classes? Pass "
            f"--class_level={depth + 1} for the former, or --class_level={depth + 2} for the "
            "latter."
        )
    return True
