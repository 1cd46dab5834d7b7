"""The chains of relations that features follow from the main rows."""

from tfcomp.tasks.tables.features import Links
from tfcomp.tasks.tables.schema import MAIN, Link, last_table
from tfcomp.tasks.tables.statistics import Statistics

_MAX_PATHS = 60
_MAX_PATH_LENGTH = 3
_MAX_ONE_TO_MANY = 2  # steps in one path


def paths(statistics: Statistics) -> list[Links]:
    """They start with the shortest."""
    schema = statistics.database.schema
    named = {link.table for link in schema.links(MAIN) if not link.many}
    found: list[tuple[int, Links]] = [(0, ())]
    for length, path in found:  # a breadth-first search: the list grows during the loop
        tables = [link.table for link in path]
        if len(found) > 20 * _MAX_PATHS or len(set(tables)) < len(tables):
            continue
        for link in schema.links(last_table(path)):
            # Going on by the key that led to a table does not count towards the length.
            same_key = bool(path) and link.ours == path[-1].theirs
            repeats = any((link.table, link.theirs) == (step.table, step.theirs) for step in path)
            goes_back = same_key and link.table in tables and not link.many
            if repeats or goes_back or (same_key and path[-1].many):
                continue
            # The row's own airport says more than that of its airline's latest flight.
            is_detour = link.many and path[1:] and not path[-1].many and path[-1].table in named
            if is_detour or (same_key and _is_dead_end(statistics, path, link)):
                continue
            longer = (*path, link)
            new_length = length if same_key else length + 1
            steps_to_many = sum(step.many for step in longer)
            if new_length <= _MAX_PATH_LENGTH and steps_to_many <= _MAX_ONE_TO_MANY:
                found.append((new_length, longer))
    found.sort(key=lambda item: item[0])
    return [path for _, path in found[1:_MAX_PATHS]]


def _is_dead_end(statistics: Statistics, path: Links, link: Link) -> bool:
    """As from a flight's destination to the weather, if that is recorded only at the origins."""
    if len(link.ours) > 1:
        return False
    return not statistics.matches(last_table(path[:-1]), path[-1].ours[0], link)
