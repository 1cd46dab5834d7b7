"""What a report shows of a classification run."""

from collections.abc import Iterator

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from tfcomp import blend, nets
from tfcomp.core import files
from tfcomp.images import originals
from tfcomp.reporting.exhibits import Exhibit, Grid, Lines, Listing, Points
from tfcomp.runs.run import Run
from tfcomp.scoring.classification import log_loss_rows
from tfcomp.tasks.classify.ensembling import side_by_side
from tfcomp.tasks.classify.model import Model, Rows

_CURVE_ROWS = 2000
_CURVE_FEATURES = 1024
_CLASSES_SHOWN = 10


def explain(run: Run) -> list[Exhibit]:
    model, everything = Model(run), Rows.load(run)
    rows, (_, probabilities) = (
        everything[np.isin(everything.folds, model.folds)],
        run.read_frame("oof.parquet", keys=2),
    )
    chosen = model.choose(probabilities)
    found = [
        *_by_class(model, rows.truth, probabilities, chosen),
        _confusions(model, rows.truth, chosen),
    ]
    classes, suspects = (
        np.array(model.schema.classes, object),
        likely_wrong(rows.truth, probabilities, model.schema.multilabel),
    )
    lines = [
        [
            rows.ids[row],
            *(model.schema.separator.join(classes[which[row]]) for which in (rows.truth, chosen)),
            doubt,
        ]
        for row, doubt in zip(*(part.tolist() for part in suspects), strict=True)
    ]
    note = "Where models that never saw the row are sure of something else."
    found.append(
        Listing(
            "Likely wrong labels",
            note,
            ["id", "label", "predicted", "doubt"],
            lines,
            "wrong_labels.csv",
        )
    )

    if trained := _with_networks(model):
        losses = log_loss_rows(rows.truth, probabilities, model.schema.multilabel)
        worst = np.argsort(-losses, kind="stable")[:8]
        find = originals.finder(trained.run)
        if cases := [(row, image) for row in worst if (image := find(rows.ids[row]))]:
            nets.start()
            from tfcomp.tasks.classify import saliency

            found += saliency.pictures(trained, model.schema.classes, rows, probabilities, cases)
        else:
            found.append(Exhibit("Worst errors", originals.GONE))
    coded = next((one for one in (model, *_trials(run)) if one.has_codes), None)
    return [
        *found,
        *(
            _code_vectors(coded)
            if coded
            else [Exhibit("Code vectors", "This run keeps none; its members may.")]
        ),
    ]


def _trials(run: Run) -> list[Model]:
    trials = [Run(path.parent) for path in sorted(run.path.glob("trials/*/metrics.json"))]
    return list(map(Model, sorted(trials, key=lambda trial: trial.metrics["scores"]["log_loss"])))


def _with_networks(model: Model) -> Model | None:
    """The run itself or, of an ensemble, the trained member with the least loss."""
    if "members" not in model.description:
        return model
    members = [
        Model(Run(model.run.path / one["folder"]))
        for one in model.description["members"]
        if one["folder"]
    ]
    return min(
        filter(None, map(_with_networks, members)),
        key=lambda one: one.run.metrics["scores"]["log_loss"],
        default=None,
    )


def likely_wrong(
    truth: np.ndarray, probabilities: np.ndarray, multilabel: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Rows whose labels are in doubt, the most doubtful first, and the doubt from 0 to 1."""
    if multilabel:
        doubt = np.abs(truth - probabilities).max(1)
    else:
        given = (probabilities * truth).sum(1)
        doubt = 1 - given / (given + np.where(truth, 0, probabilities).max(1))
    rows = np.flatnonzero(doubt > 0.98)  # something else is about 50 times as likely
    rows = rows[np.argsort(-doubt[rows], kind="stable")]
    return rows, doubt[rows]


def _by_class(
    model: Model, truth: np.ndarray, probabilities: np.ndarray, chosen: np.ndarray
) -> Iterator[Exhibit]:
    classes, hits, true, called = (
        model.schema.classes,
        (truth & chosen).sum(0),
        truth.sum(0),
        chosen.sum(0),
    )
    order, thresholds = np.argsort(-true, kind="stable"), model.run.metrics.get("thresholds", {})
    lines = [
        [
            classes[k],
            true[k],
            hits[k] / called[k] if called[k] else None,
            hits[k] / true[k] if true[k] else None,
        ]
        + [thresholds.get(classes[k])] * bool(thresholds)
        for k in order
    ]
    yield Listing(
        "Precision and recall",
        "With the run's final decisions.",
        ["Class", "Rows", "Precision", "Recall"] + ["Threshold"] * bool(thresholds),
        lines,
    )
    cuts = np.arange(1, 50) / 50
    curves, f1 = {}, {}
    for k in order[:_CLASSES_SHOWN]:
        found, wrong = (
            len(side) - np.searchsorted(np.sort(side), cuts, "right")
            for side in (probabilities[truth[:, k], k], probabilities[~truth[:, k], k])
        )
        some = found + wrong > 0
        curves[classes[k]] = found[some] / max(true[k], 1), found[some] / (found + wrong)[some]
        f1[classes[k]] = cuts, 2 * found / np.maximum(found + wrong + true[k], 1)
    yield Lines(
        "Precision against recall",
        "The commonest classes, over all thresholds.",
        ("recall", "precision"),
        curves,
    )
    yield Lines("Threshold curves", "The same classes' F1.", ("threshold", "F1"), f1)


def _confusions(model: Model, truth: np.ndarray, chosen: np.ndarray) -> Exhibit:
    missed = truth & ~chosen
    worst = np.argsort(-missed.sum(0) - (chosen & ~truth).sum(0), kind="stable")[:16]
    shares = (
        missed[:, worst].T.astype(np.float32)
        @ (chosen & ~truth)[:, worst]
        / np.maximum(truth[:, worst].sum(0), 1)[:, None]
    )
    names = [model.schema.classes[k] for k in worst]
    note = "The share of a class's rows where it was missed and another called instead, for the classes with most errors."
    return Grid("Confusions", note, ("called", "true"), names, names, shares)


def _code_vectors(model: Model) -> Iterator[Exhibit]:
    """On one fold, since the code vectors of different folds lie in different spaces."""
    rows, fold, schema, random = (
        Rows.load(model.run),
        model.folds[0],
        model.schema,
        np.random.default_rng(0),
    )
    train, held_out = (
        random.permutation(np.flatnonzero(which))[:_CURVE_ROWS]
        for which in (rows.folds != fold, rows.folds == fold)
    )
    stored = files.read_arrays(model.run.fold_path(fold) / "codes.npz")["codes"]
    stored = stored[np.append(train, held_out)][
        :, np.sort(random.permutation(stored.shape[1])[:_CURVE_FEATURES])
    ]
    codes, _ = side_by_side([stored], np.arange(len(stored)) < len(train))
    seen, unseen, truth = codes[: len(train)], codes[len(train) :], rows.truth[held_out]
    if min(len(train), len(held_out)) < 5 or not unseen.std(0).any():
        return
    some = PCA(min(30, *unseen[:1000].shape), random_state=0).fit_transform(unseen[:1000])
    spots = TSNE(
        perplexity=min(30, (len(some) - 1) / 3), max_iter=500, random_state=0
    ).fit_transform(some)
    common = np.argsort(-truth.sum(0), kind="stable")[: _CLASSES_SHOWN - 1]
    rarest = np.where(truth[: len(spots), common], np.arange(len(common)), -1).max(
        1
    )  # of its common classes
    series = {schema.classes[k]: tuple(spots[rarest == n].T) for n, k in enumerate(common)} | {
        "(others)": tuple(spots[rarest < 0].T)
    }
    yield Points(
        "t-SNE of code vectors",
        f"Fold {fold}'s held-out rows, in {model.run.path.name}.",
        ("", ""),
        series,
    )  # type: ignore[arg-type]

    def losses(fits: Iterator[np.ndarray]) -> list[float]:
        return [float(log_loss_rows(truth, one, schema.multilabel).mean()) for one in fits]

    labels, classes = (
        rows.truth[train] if schema.multilabel else rows.truth[train].argmax(1),
        len(schema.classes),
    )
    note = f"Held-out log loss on {codes.shape[1]} of the code vector's features, fitted to {len(train):,} rows."
    components = sorted({min(2**power, codes.shape[1]) for power in range(2, 11)})
    for title, name, values, classifier in (
        ("PCA", "components", components, blend.PCASoftmax(tolerance=1e-3)),
        (
            "Ridge",
            "penalty",
            (10.0 ** np.arange(0.5, -4.1, -0.5)).tolist(),
            blend.RidgeSoftmax(tolerance=1e-3),
        ),
    ):
        fits = classifier.sweep(seen, labels, name, values, classes)
        yield Lines(
            title,
            note,
            (name, "log loss"),
            {title: (values, losses(fit.predict_proba(unseen) for fit in fits))},
            log_x=True,
        )
    staged = losses(
        blend.RandomizedRidge(30).fit(seen, labels, classes).staged_predict_proba(unseen)
    )
    yield Lines(
        "Randomized Ridge", note, ("classifiers", "log loss"), {"loss": (np.arange(1, 31), staged)}
    )
