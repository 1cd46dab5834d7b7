"""The tasks. A new one is a package with a `workflow.task.Task`, and one entry in `TASKS`."""

from collections.abc import Mapping

from tfcomp.core.errors import InputError
from tfcomp.tasks.classify.task import Classification
from tfcomp.tasks.direction.task import Direction
from tfcomp.tasks.segment.task import Segmentation
from tfcomp.tasks.tables.task import Tables
from tfcomp.workflow.task import AnyTask

# From the most general to the most particular. The last that accepts an input gets it.
TASKS: list[AnyTask] = [Classification(), Segmentation(), Direction(), Tables()]


def named(name: str) -> AnyTask:
    for task in TASKS:
        if task.name == name:
            return task
    raise InputError(f"This tfcomp has no task {name!r}. Upgrade it to use that run.")


def for_input(flags: Mapping[str, object]) -> AnyTask:
    for task in reversed(TASKS):
        if task.accepts(flags):
            return task
    raise InputError("There is nothing to train on. Pass --images, --events or --tables.")
