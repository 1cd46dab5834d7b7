"""What a report shows of a classification run."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from tfcomp import blend, nets
from tfcomp.core import files
from tfcomp.images import originals
from tfcomp.reporting.exhibits import Exhibit, Grid, Lines, Listing, Pictures, Points
from tfcomp.runs.run import Run
from tfcomp.scoring.classification import log_loss_rows, masked
from tfcomp.tasks.classify import residuals
from tfcomp.tasks.classify.ensembling import side_by_side
from tfcomp.tasks.classify.model import ClassModel, Rows

_CURVE_ROWS = 2000
_CURVE_FEATURES = 1024
_TSNE_ROWS = 1000
_CLASSES_SHOWN = 10
_CONFUSED_CLASSES = 16
_WORST_ERRORS = 8
_LIKELY_WRONG = 0.98  # another answer is then about 50 times as likely as the label


def explain(run: Run) -> list[Exhibit]:
    model = ClassModel(run)
    all_rows = Rows.load(run)
    rows = all_rows[np.isin(all_rows.folds, model.folds)]
    _, probabilities = run.read_frame("oof.parquet", keys=2)
    if model.schema.scale:
        return [
            *residuals.exhibits(model.schema, rows, probabilities),
            *_worst_errors(model, rows, model.schema.to_outputs(probabilities)),
            *_code_vectors(model),
        ]
    _, chosen = masked(rows.truth, model.choose(probabilities))
    truth, probabilities = masked(rows.truth, probabilities)
    rows = replace(rows, truth=truth)
    return [
        _precision_and_recall(model, rows.truth, chosen),
        *_threshold_curves(model.schema.classes, rows.truth, probabilities),
        _confusions(model.schema.classes, rows.truth, chosen),
        _wrong_labels(model, rows, probabilities, chosen),
        *_worst_errors(model, rows, probabilities),
        *_code_vectors(model),
    ]


def _commonest_first(truth: np.ndarray) -> np.ndarray:
    return np.argsort(-truth.sum(0), kind="stable")


def _precision_and_recall(model: ClassModel, truth: np.ndarray, chosen: np.ndarray) -> Exhibit:
    hits = (truth & chosen).sum(0)
    labelled = truth.sum(0)
    predicted = chosen.sum(0)
    thresholds = model.run.metrics.get("thresholds", {})
    header = ["Class", "Rows", "Precision", "Recall"]
    if thresholds:
        header.append("Threshold")
    lines = []
    for k in _commonest_first(truth):
        name = model.schema.classes[k]
        precision = hits[k] / predicted[k] if predicted[k] else None
        recall = hits[k] / labelled[k] if labelled[k] else None
        line = [name, labelled[k], precision, recall]
        if thresholds:
            line.append(thresholds[name])
        lines.append(line)
    note = "Each class's out-of-fold results, with the decision rule that the submission uses."
    return Listing("Precision and recall", note, header, lines)


def _threshold_curves(
    classes: list[str], truth: np.ndarray, probabilities: np.ndarray
) -> list[Exhibit]:
    thresholds = np.arange(1, 50) / 50

    def count_above(values: np.ndarray) -> np.ndarray:
        return len(values) - np.searchsorted(np.sort(values), thresholds, "right")

    precision_recall = {}
    f1 = {}
    for k in _commonest_first(truth)[:_CLASSES_SHOWN]:
        labelled = truth[:, k].sum()
        hits = count_above(probabilities[truth[:, k], k])
        predicted = count_above(probabilities[:, k])
        defined = predicted > 0
        recall = hits[defined] / max(labelled, 1)
        precision = hits[defined] / predicted[defined]
        precision_recall[classes[k]] = (recall, precision)
        f1[classes[k]] = (thresholds, 2 * hits / np.maximum(predicted + labelled, 1))
    return [
        Lines(
            "Precision against recall",
            "How the commonest classes trade precision for recall as the threshold falls.",
            ("recall", "precision"),
            precision_recall,
        ),
        Lines(
            "Threshold curves",
            "The F1 score of the same classes at each threshold.",
            ("threshold", "F1"),
            f1,
        ),
    ]


def _confusions(classes: list[str], truth: np.ndarray, chosen: np.ndarray) -> Exhibit:
    missed = truth & ~chosen
    added = chosen & ~truth
    errors = missed.sum(0) + added.sum(0)
    worst = np.argsort(-errors, kind="stable")[:_CONFUSED_CLASSES]
    counts = missed[:, worst].T.astype(np.float32) @ added[:, worst]
    shares = counts / np.maximum(truth[:, worst].sum(0), 1)[:, None]
    names = [classes[k] for k in worst]
    note = (
        "Each cell is the share of a true class's rows in which that class was missed and another "
        "was predicted. The classes with the most errors are shown."
    )
    return Grid("Confusions", note, ("predicted", "true"), names, names, shares)


def likely_wrong(
    truth: np.ndarray, probabilities: np.ndarray, multilabel: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose labels the model is sure are wrong, surest first; and that confidence."""
    if multilabel:
        confidence = np.abs(truth - probabilities).max(1)
    else:
        of_label = (probabilities * truth).sum(1)
        of_best_other = np.where(truth, 0, probabilities).max(1)
        confidence = 1 - of_label / (of_label + of_best_other)
    rows = np.flatnonzero(confidence > _LIKELY_WRONG)
    rows = rows[np.argsort(-confidence[rows], kind="stable")]
    return rows, confidence[rows]


def _wrong_labels(
    model: ClassModel, rows: Rows, probabilities: np.ndarray, chosen: np.ndarray
) -> Exhibit:
    classes = np.array(model.schema.classes, object)
    wrong, confidences = likely_wrong(rows.truth, probabilities, model.schema.multilabel)
    lines = []
    for row, confidence in zip(wrong.tolist(), confidences.tolist(), strict=True):
        label = model.schema.separator.join(classes[rows.truth[row]])
        predicted = model.schema.separator.join(classes[chosen[row]])
        lines.append([rows.ids[row], label, predicted, confidence])
    note = (
        "Rows for which a model that never trained on them is confident of another answer. "
        "The last column is its confidence, from 0 to 1, that the label is wrong."
    )
    header = ["id", "label", "predicted", "doubt"]
    return Listing("Likely wrong labels", note, header, lines, "wrong_labels.csv")


def _worst_errors(model: ClassModel, rows: Rows, probabilities: np.ndarray) -> list[Exhibit]:
    trained = _best_trained(model)
    if trained is None or trained.columns.image_columns:  # such a row has no one picture
        return []
    schema = model.schema
    if schema.scale:
        losses = np.nanmax(np.abs(rows.truth - probabilities), axis=1)
    else:
        losses = log_loss_rows(rows.truth, probabilities, schema.multilabel)
    worst = np.argsort(-losses, kind="stable")[:_WORST_ERRORS]
    find = originals.finder(trained.run)
    cases = [(row, image) for row in worst if (image := find(rows.ids[row]))]
    if not cases:
        return [Exhibit("Worst errors", originals.GONE)]
    nets.start()
    from tfcomp.tasks.classify import saliency

    filled = replace(rows, truth=np.where(np.isnan(rows.truth), probabilities, rows.truth))
    exhibits = saliency.pictures(trained, schema.classes, filled, probabilities, cases)
    if schema.scale and isinstance(exhibits[0], Pictures):
        captioned = [
            (residuals.caption(schema, rows, probabilities, row), picture)
            for (row, _), (_, picture) in zip(cases, exhibits[0].captioned, strict=True)
        ]
        exhibits[0] = Pictures(exhibits[0].title, residuals.PICTURES_NOTE, captioned)
    return exhibits


def _loss(model: ClassModel) -> float:
    return model.run.metrics["scores"]["rmse" if model.schema.scale else "log_loss"]


def _best_trained(model: ClassModel) -> ClassModel | None:
    """The run itself or, of an ensemble, the trained member with the least loss.

    `Model.members` would refuse an ensemble that includes another tool's table.
    """
    if not model.is_ensemble:
        return model
    folders = [entry["folder"] for entry in model.description["members"] if entry["folder"]]
    members = [_best_trained(ClassModel(Run(model.run.path / folder))) for folder in folders]
    return min(filter(None, members), key=_loss, default=None)


def _code_vectors(model: ClassModel) -> list[Exhibit]:
    """Of the run or its best trial. One fold is shown, since each has a space of its own."""
    finished = sorted(model.run.path.glob("trials/*/metrics.json"))
    trials = sorted((ClassModel(Run(path.parent)) for path in finished), key=_loss)
    source = next((one for one in (model, *trials) if one.has_codes), None)
    if source is None:
        note = "This run keeps no code vectors. If it is an ensemble, its members may."
        return [Exhibit("Code vectors", note)]

    rows = Rows.load(source.run)
    fold = source.folds[0]
    random = np.random.default_rng(0)
    train = random.permutation(np.flatnonzero(rows.folds != fold))[:_CURVE_ROWS]
    held_out = random.permutation(np.flatnonzero(rows.folds == fold))[:_CURVE_ROWS]
    stored = files.read_arrays(source.run.fold_path(fold) / "codes.npz")["codes"]
    features = np.sort(random.permutation(stored.shape[1])[:_CURVE_FEATURES])
    sample = stored[np.append(train, held_out)][:, features]
    codes, _ = side_by_side([sample], np.arange(len(sample)) < len(train))
    train_codes, held_out_codes = np.split(codes, [len(train)])
    if min(len(train), len(held_out)) < 5 or not held_out_codes.std(0).any():
        return []

    multilabel = source.schema.multilabel
    truth = rows.truth[held_out]
    note = (
        f"The held-out rows of fold {fold} in {source.run.path.name}. Images that the network "
        "finds alike lie close together."
    )
    labels = rows[train].labels(multilabel)
    names, colours = source.schema.classes, truth == 1
    if source.schema.scale:
        names, colours = residuals.fifths(source.schema, truth)
    return [
        _tsne(names, held_out_codes[:_TSNE_ROWS], colours[:_TSNE_ROWS], note),
        *_classifier_curves(train_codes, labels, held_out_codes, truth, multilabel),
    ]


def _tsne(classes: list[str], codes: np.ndarray, truth: np.ndarray, note: str) -> Exhibit:
    reduced = PCA(min(30, *codes.shape), random_state=0).fit_transform(codes)
    perplexity = min(30, (len(codes) - 1) / 3)
    x, y = TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(reduced).T
    shown = _commonest_first(truth)[: _CLASSES_SHOWN - 1]
    # A row is drawn as the rarest of its classes among those shown; -1 if it has none of them.
    drawn_as = np.where(truth[:, shown], np.arange(len(shown)), -1).max(1)
    names = {place: classes[k] for place, k in enumerate(shown)} | {-1: "(others)"}
    series = {name: (x[drawn_as == place], y[drawn_as == place]) for place, name in names.items()}
    return Points("t-SNE of code vectors", note, ("", ""), series)


def _classifier_curves(
    codes: np.ndarray,
    labels: np.ndarray,
    held_out_codes: np.ndarray,
    held_out_truth: np.ndarray,
    multilabel: bool,
) -> Iterator[Exhibit]:
    """How the loss of each code-vector method depends on its main parameter."""
    classes = held_out_truth.shape[1]
    note = (
        f"The held-out log loss of this ensemble method, fitted to {len(codes):,} rows and "
        f"{codes.shape[1]:,} features of the code vector."
    )

    def losses(predictions: Iterable[np.ndarray]) -> list[float]:
        return [float(log_loss_rows(held_out_truth, one, multilabel).mean()) for one in predictions]

    components = sorted({min(2**power, codes.shape[1]) for power in range(2, 11)})
    penalties = (10.0 ** np.arange(0.5, -4.1, -0.5)).tolist()
    for title, classifier, parameter, values in (
        ("PCA", blend.PCASoftmax(tolerance=1e-3), "components", components),
        ("Ridge", blend.RidgeSoftmax(tolerance=1e-3), "penalty", penalties),
    ):
        fits = classifier.sweep(codes, labels, parameter, values, classes)
        curve = (values, losses(fit.predict_proba(held_out_codes) for fit in fits))
        yield Lines(title, note, (parameter, "log loss"), {title: curve}, log_x=True)

    bagged = blend.RandomizedRidge(classifiers=30).fit(codes, labels, classes)
    staged = losses(bagged.staged_predict_proba(held_out_codes))
    series = {"loss": (np.arange(1, len(staged) + 1), staged)}
    yield Lines("Randomized Ridge", note, ("classifiers", "log loss"), series)
