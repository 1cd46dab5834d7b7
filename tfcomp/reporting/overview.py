"""What a report shows of all the runs on one leaderboard."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tfcomp.core import files
from tfcomp.core.settings import ReportSettings
from tfcomp.reporting.exhibits import Bars, Exhibit, Grid, Listing, Points
from tfcomp.reporting.leaderboard import Board, Entry
from tfcomp.scoring import resampling

_CORRELATED_CELLS = 200_000


def standings(board: Board) -> Listing:
    columns: dict[str, list] = {}
    for place, entry in enumerate(board.entries):
        metrics, plain = entry.metrics, entry.metrics.get("scores_without_views", {})
        compared = next((name for name in plain if name != "log_loss"), "")
        cells = {
            "Run": entry.name,
            board.metric: metrics["oof"],
            "95 % interval": "{:.4f} to {:.4f}".format(*metrics["interval"]),
            "Behind the best": "{:.4f} to {:.4f}".format(*board.gaps[place]) if place else None,
            "Verdict": board.verdict(place),
            "Loss": metrics["scores"].get("log_loss") if board.metric != "log_loss" else None,
            "With / without test views": plain
            and f"{metrics['scores'][compared]:.4f} / {plain[compared]:.4f} {compared}",
            "Public": entry.public,
            "Seconds": round(metrics["seconds"]),
        }
        for name, cell in cells.items():
            columns.setdefault(name, []).append(None if cell == {} else cell)
    columns = {
        name: cells for name, cells in columns.items() if any(cell is not None for cell in cells)
    }
    note = (
        f"Out-of-fold scores; {'lower' if board.sign < 0 else 'higher'} is better, and the baseline is "
        f"{board.entries[0].metrics['baseline']:.4f}. The gap to the best is a paired bootstrap: "
        "where it includes 0, it may be luck."
    )
    return Listing("Leaderboard", note, list(columns), list(zip(*columns.values(), strict=True)))


def _predictions(entry: Entry) -> np.ndarray | None:
    """Some rows' out-of-fold predictions, each column about its own mean."""
    table = files.read_parquet(entry.run.path / "oof.parquet").drop_columns(["id", "fold"])
    if entry.metrics["task"] == "direction" or not pa.types.is_floating(table.schema.types[0]):
        return None
    rows = entry.order[:: 1 + len(entry.order) * table.num_columns // _CORRELATED_CELLS]
    values = np.column_stack([table[name].to_numpy()[rows] for name in sorted(table.column_names)])
    return (values - values.mean(0)).ravel()


def exhibits(board: Board, settings: ReportSettings) -> Iterator[Exhibit]:
    entries, names = board.entries, [entry.name for entry in board.entries]
    yield standings(board)
    numbers = sorted({fold for entry in entries for fold in entry.metrics["fold_numbers"]})
    rows = [
        [
            entry.name,
            *map(dict(zip(m["fold_numbers"], m["folds"], strict=True)).get, numbers),
            np.mean(m["folds"]),
            np.std(m["folds"]),
        ]
        for entry in entries
        for m in [entry.metrics]
    ]
    yield Listing(
        "Folds",
        f"Each fold's {board.metric}.",
        ["Run", *(f"Fold {n}" for n in numbers), "Mean", "Spread"],
        rows,
    )

    public, private = (
        settings.public_rows or max(1, round(0.3 * len(board.groups))),
        settings.private_rows or max(1, round(0.7 * len(board.groups))),
    )
    shaken = resampling.shake_up(board.scores, board.groups, board.sign, public, private)
    shaken = {
        name: values for name, values in shaken.items() if len(entries) > 1 or "noise" in name
    }
    cells = [
        [
            f"{value:.0%}" if "tops" in name else f"{value:.1f}" if "moved" in name else value
            for value in values
        ]
        for name, values in shaken.items()
    ]
    note = f"Simulated on {public:,} public and {private:,} private rows like ours. Gaps below the noise can turn."
    yield Listing(
        "Shake-up",
        note,
        ["Run", *map(str.capitalize, shaken)],
        list(zip(names, *cells, strict=True)),
    )

    if scored := [entry for entry in entries if entry.public is not None]:
        series = {entry.name: ([entry.metrics["oof"]], [entry.public]) for entry in scored}
        yield Points(
            "Public against local",
            "If they rise together, trust the folds.",
            (f"local {board.metric}", "public"),
            series,
        )
    if len(entries) > 1:
        predictions = [values for values in map(_predictions, entries) if values is not None]
        usable = len(predictions) == len(entries) and len(set(map(len, predictions))) == 1
        with np.errstate(invalid="ignore"):
            correlation = np.corrcoef(predictions if usable else board.scores.T)
        note = f"Of the runs' {'predictions' if usable else 'scores, row by row'}. Runs that differ ensemble best."
        yield Grid("Correlation", note, ("", ""), names, names, correlation)
    for entry in [entry for entry in entries if "method" in entry.metrics][:4]:
        metrics = entry.metrics
        if "weights" in metrics:
            yield Bars(
                f"Weights in {entry.name}",
                f"Method: {metrics['method']}.",
                "weight",
                metrics["weights"],
            )
        rows = [
            [
                name + " (kept)" * (name == metrics["method"]),
                row["score"],
                row["behind"],
                row["noise"],
            ]
            for name, row in metrics["comparison"].items()
        ]
        rows += [[f"{name} alone", score, None, None] for name, score in metrics["members"].items()]
        yield Listing(
            f"Methods tried for {entry.name}",
            "Each is cross-fitted.",
            ["Method", board.metric, "Behind", "Noise"],
            rows,
        )

    flags = [entry.run.identity["settings"] for entry in entries if "method" not in entry.metrics]
    trained = [entry.name for entry in entries if "method" not in entry.metrics]
    if varied := [
        name
        for name in dict.fromkeys(key for one in flags for key in one)
        if len({one.get(name) for one in flags}) > 1
    ]:
        rows = [[name, *map(one.get, varied)] for name, one in zip(trained, flags, strict=True)]
        yield Listing(
            "Settings that differ",
            "The others are at the foot of the page.",
            ["Run", *varied],
            rows,
        )
