"""What a report shows of all the runs on one leaderboard."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tfcomp.core import files
from tfcomp.reporting.exhibits import Bars, Exhibit, Grid, Listing, Points
from tfcomp.reporting.leaderboard import Entry, Leaderboard
from tfcomp.scoring import resampling

_CORRELATED_CELLS = 200_000
_ENSEMBLES_SHOWN = 4
_SOURCES = {
    "one image": "One image alone",
    "images": "Images alone",
    "columns": "Columns alone",
    "both": "Both",
}


def exhibits(
    board: Leaderboard, public_rows: int | None, private_rows: int | None
) -> Iterator[Exhibit]:
    yield _standings(board)
    yield from _sources(board)
    yield _folds(board)
    yield _shake_up(board, public_rows, private_rows)
    yield from _public_scores(board)
    if len(board.entries) > 1:
        yield _correlation(board)
    ensembles = [entry for entry in board.entries if "method" in entry.metrics]
    for entry in ensembles[:_ENSEMBLES_SHOWN]:
        yield from _methods(entry)
    yield from _settings([entry for entry in board.entries if "method" not in entry.metrics])


def _standings(board: Leaderboard) -> Listing:
    rows = []
    for place, entry in enumerate(board.entries):
        metrics = entry.metrics
        loss = None if board.metric == "log_loss" else metrics["scores"].get("log_loss")
        rows.append(
            {
                "Run": entry.name,
                board.metric: metrics["oof"],
                "95 % interval": "{:.4f} to {:.4f}".format(*metrics["interval"]),
                "Behind the best": board.gap(place) or None,
                "Verdict": board.verdict(place),
                "Loss": loss,
                "With / without test views": _gain_of_views(entry),
                "Public": entry.public,
                "Seconds": round(metrics["seconds"]),
            }
        )
    header = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    note = (
        f"Out-of-fold scores, where {'higher' if board.sign > 0 else 'lower'} is better. The "
        f"baseline is {board.entries[0].metrics['baseline']:.4f}. The gap to the best run is a "
        "95 % interval from a paired bootstrap. If it includes 0, the difference may be chance."
    )
    return Listing("Leaderboard", note, header, [[row[name] for name in header] for row in rows])


def _gain_of_views(entry: Entry) -> str | None:
    without = entry.metrics.get("scores_without_views", {})
    for name in without.keys() - {"log_loss"}:
        return f"{entry.metrics['scores'][name]:.4f} / {without[name]:.4f} {name}"
    return None


def _sources(board: Leaderboard) -> Iterator[Listing]:
    scores = {one.name: one.metrics["sources"] for one in board.entries if "sources" in one.metrics}
    if scores:
        names = [name for name in _SOURCES if any(name in own for own in scores.values())]
        rows = [[run, *map(own.get, names)] for run, own in scores.items()]
        note = (
            f"The out-of-fold {board.metric} from each part of the input. For an ensemble, a part "
            "alone has the score of the member that does best with it."
        )
        yield Listing("Images and columns", note, ["Run", *map(_SOURCES.__getitem__, names)], rows)


def _folds(board: Leaderboard) -> Listing:
    numbers = sorted({fold for entry in board.entries for fold in entry.metrics["fold_numbers"]})
    rows = []
    for entry in board.entries:
        scores = entry.metrics["folds"]
        by_fold = dict(zip(entry.metrics["fold_numbers"], scores, strict=True))
        rows.append([entry.name, *map(by_fold.get, numbers), np.mean(scores), np.std(scores)])
    header = ["Run", *(f"Fold {number}" for number in numbers), "Mean", "Standard deviation"]
    return Listing("Folds", f"The {board.metric} of each fold.", header, rows)


def _shake_up(board: Leaderboard, public_rows: int | None, private_rows: int | None) -> Listing:
    public_rows = public_rows or max(1, round(0.3 * len(board.groups)))
    private_rows = private_rows or max(1, round(0.7 * len(board.groups)))
    result = resampling.shake_up(board.scores, board.groups, board.sign, public_rows, private_rows)
    columns: dict[str, list[object]] = {
        "Run": [entry.name for entry in board.entries],
        "Public noise": list(result.public_noise),
        "Private noise": list(result.private_noise),
    }
    if len(board.entries) > 1:
        columns["Wins public"] = [f"{share:.0%}" for share in result.public_wins]
        columns["Wins private"] = [f"{share:.0%}" for share in result.private_wins]
        columns["Places moved"] = [f"{places:.1f}" for places in result.places_moved]
    note = (
        f"Simulated leaderboards of {public_rows:,} public and {private_rows:,} private rows, "
        "drawn from the out-of-fold rows. The noise is the standard deviation of a run's score. "
        "Two runs that are closer than that can change places on the private leaderboard."
    )
    return Listing("Shake-up", note, list(columns), list(zip(*columns.values(), strict=True)))


def _public_scores(board: Leaderboard) -> Iterator[Points]:
    series = {
        entry.name: ([entry.metrics["oof"]], [entry.public])
        for entry in board.entries
        if entry.public is not None
    }
    if series:
        note = "If the two scores rise together, the folds are a good guide to the leaderboard."
        yield Points("Public against local", note, (f"local {board.metric}", "public"), series)


def _correlation(board: Leaderboard) -> Grid:
    predictions = [values for values in map(_predictions, board.entries) if values is not None]
    comparable = len(predictions) == len(board.entries) and len(set(map(len, predictions))) == 1
    with np.errstate(invalid="ignore"):
        correlation = np.corrcoef(predictions if comparable else board.scores.T)
    note = (
        f"The correlation of the runs' {'predictions' if comparable else 'scores on each row'}. "
        "Runs with a low correlation gain most from an ensemble."
    )
    names = [entry.name for entry in board.entries]
    return Grid("Correlation", note, ("", ""), names, names, correlation)


def _predictions(entry: Entry) -> np.ndarray | None:
    """Some rows' out-of-fold predictions, each column less its mean. None for masks and angles."""
    table = files.read_parquet(entry.run.path / "oof.parquet").drop_columns(["id", "fold"])
    are_numbers = pa.types.is_floating(table.schema.types[0])
    if not (are_numbers and entry.metrics.get("linear_predictions", True)):
        return None
    rows = entry.order[:: 1 + len(entry.order) * table.num_columns // _CORRELATED_CELLS]
    values = np.column_stack([table[name].to_numpy()[rows] for name in sorted(table.column_names)])
    return (values - values.mean(0)).ravel()


def _methods(entry: Entry) -> Iterator[Exhibit]:
    metrics = entry.metrics
    if "weights" in metrics:
        note = f"Each member's weight in the method {metrics['method']}."
        yield Bars(f"Weights in {entry.name}", note, "weight", metrics["weights"])
    rows = []
    for name, standing in metrics["comparison"].items():
        label = f"{name} (kept)" if name == metrics["method"] else name
        rows.append([label, standing["score"], standing["behind"], standing["noise"]])
    rows += [[f"{name} alone", score, None, None] for name, score in metrics["members"].items()]
    note = (
        "Each fold is scored with the method fitted on the other folds. The noise is two standard "
        "errors of the gap to the top score."
    )
    header = ["Method", metrics["metric"], "Behind", "Noise"]
    yield Listing(f"Methods tried for {entry.name}", note, header, rows)


def _settings(trained: list[Entry]) -> Iterator[Listing]:
    settings = {entry.name: entry.run.identity["settings"] for entry in trained}
    flags = dict.fromkeys(flag for own in settings.values() for flag in own)
    varied = [flag for flag in flags if len({own.get(flag) for own in settings.values()}) > 1]
    if varied:
        rows = [[name, *map(own.get, varied)] for name, own in settings.items()]
        note = "Each run's full settings are at the foot of the page."
        yield Listing("Settings that differ", note, ["Run", *varied], rows)
