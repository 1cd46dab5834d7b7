"""Tables that end long before the rows to predict. Training rows are then kept as far from them."""

import numpy as np

from tfcomp.inputs.findings import Finding
from tfcomp.tasks.tables.as_of import NEVER
from tfcomp.tasks.tables.database import Database
from tfcomp.tasks.tables.features import duration
from tfcomp.tasks.tables.schema import MAIN

_USUAL_GAP = 0.95  # the quantile of the training rows' distances to a table's latest row
_FAR = 2  # times the usual gap
_MIN_FAR_ROWS = 0.25  # the share of the rows to predict


def _distances(database: Database, labelled: int, new_rows: np.ndarray) -> dict[str, np.ndarray]:
    """For each stale table of events, how far past its end each of the new main rows lies."""
    found: dict[str, np.ndarray] = {}
    if not len(new_rows):
        return found
    training_times = database.times[MAIN][:labelled]
    new_times = database.times[MAIN][new_rows]
    for name, times in database.times.items():
        if name == MAIN or name not in database.dated or database.schema.is_dimension(name):
            continue
        times = times[times < NEVER]
        if not len(times) or times.max() >= new_times.max():
            continue
        times = np.unique(times)
        during = training_times[(training_times > times[0]) & (training_times <= times[-1])]
        if not len(during):
            continue
        since_latest = during - times[np.searchsorted(times, during) - 1]
        # Rows that are always asked just after an event say nothing of how often events come.
        usual = max(np.quantile(gaps, _USUAL_GAP) for gaps in (since_latest, np.diff(times)))
        past_the_end = np.maximum(new_times - times[-1], 0)
        if np.mean(past_the_end > _FAR * usual) >= _MIN_FAR_ROWS:
            found[name] = past_the_end
    return found


def as_stale_as(database: Database, labelled: int, new_rows: np.ndarray) -> Database:
    """Each training row sees stale tables, and labels, from as far back as some new row does."""
    stale = _distances(database, labelled, new_rows) if database.schema.version >= 4 else {}
    if not stale:
        return database
    main_times = database.times[MAIN]
    stale[MAIN] = np.maximum(main_times[new_rows] - main_times[:labelled].max(), 0)
    # The draw does not depend on the seed, so that runs which differ in it have the same features.
    in_order = np.argsort(main_times[new_rows], kind="stable")
    drawn = in_order[np.random.default_rng(0).integers(len(new_rows), size=len(main_times))]
    lags = {}
    for name, past_the_end in stale.items():
        # An early row keeps half of its past, or a long distance would leave nothing to learn from.
        half_of_past = np.maximum(main_times - database.times[name].min(), 0) // 2
        lags[name] = np.minimum(past_the_end[drawn], half_of_past)
        lags[name][new_rows] = 0
    return database.with_lags(lags)


def _describe(stale: dict[str, np.ndarray], counts_time: bool) -> str:
    """The tables, and how far the rows lie past their end."""
    seconds = max(int(one.max()) for one in stale.values()) / 1e6
    distance = f"{seconds:g}" if counts_time else duration(seconds, roughly=True)
    return f"up to {distance} past the end of {', '.join(stale)}"


def findings(database: Database, labelled: int, new_rows: np.ndarray) -> list[Finding]:
    if not database.lags:
        return []
    where = _describe(_distances(database, labelled, new_rows), database.schema.counts_time)
    summary = f"The test rows lie {where}, so the models are trained and scored at such distances"
    return [Finding("Folds", summary)]


def changes(database: Database, labelled: int, new_rows: np.ndarray) -> list[str]:
    """Warnings for prediction, if the tables are not as stale or as fresh as in training."""
    stale = _distances(database, labelled, new_rows)
    in_training = [name for name, table in database.schema.tables.items() if table.stale]
    if unexpected := {name: stale[name] for name in stale if name not in in_training}:
        return [
            f"The rows lie {_describe(unexpected, database.schema.counts_time)}. The model was "
            "trained on fresh tables: update them, or train with these rows as --test_rows."
        ]
    if in_training and not stale:
        return ["The model was trained for stale tables, and these are fresh. Train it again."]
    return []
