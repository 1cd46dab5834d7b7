"""From out-of-fold predictions to a run's score.

The combiner and the thresholds are tuned on out-of-fold predictions. So that this does not flatter
the score, each fold is scored with what was tuned on the other folds.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from sklearn.base import clone

from tfcomp import blend
from tfcomp.blend.base import Combiner, Decision
from tfcomp.blend.thresholds import Thresholds
from tfcomp.core.machine import one_blas_thread
from tfcomp.inputs.schema import Schema
from tfcomp.runs.run import Run
from tfcomp.scoring.catalogue import metric_for
from tfcomp.scoring.classification import ClassMetric, fbeta_rows, log_loss_rows
from tfcomp.scoring.confusion import QuadraticKappa
from tfcomp.scoring.folds import as_strata, tuning_parts
from tfcomp.tasks.classify.config import ScoringConfig
from tfcomp.tasks.classify.model import Rows
from tfcomp.workflow.results import Result


@dataclass(frozen=True)
class CrossFit:
    """Predictions that saw nothing of their own rows' labels."""

    probabilities: np.ndarray  # (rows, classes)
    scores: np.ndarray  # (rows,)
    combiners: Mapping[int, Combiner] = field(default_factory=dict)  # for each part of the rows
    first_view: np.ndarray | None = None  # the probabilities without flips and turns


def logistic_stack(metric: ClassMetric, across: str = "models") -> Combiner:
    """Cross-entropy and squared error both aim at the mean, but absolute error at the median."""
    stack = blend.MedianStack if metric.loss == "absolute_error" else blend.LogisticStack
    return stack(across)


def decision_rule(config: ScoringConfig) -> Decision | None:
    """None where nothing is tuned: for numbers, and for the likeliest class."""
    metric = config.metric
    if isinstance(metric, QuadraticKappa):
        return blend.CutPoints(metric.grades(len(metric.schema.classes)))
    if metric.decision == "class_weights":
        return blend.ClassWeights(metric)
    if metric.decision == "shared_threshold":
        return blend.SharedThreshold(metric)
    if metric.decision == "tag_thresholds":
        return blend.TagThresholds(metric.beta)
    if metric.decision == "none" or not metric.multilabel:
        return None
    beta = metric.beta
    flat = metric.flat_threshold
    rules = {
        "cautious": blend.CautiousThresholds(beta),
        "greedy": blend.GreedyThresholds(beta, flat, config.restarts),
        "greedy_mean": blend.GreedyThresholds(beta, flat, config.restarts, views="mean"),
        "count": blend.CountMatching(),
        "expected": blend.ExpectedFBeta(beta),
        "flat": blend.FlatThreshold(flat),
    }
    return rules[config.decision]


class Tuner:
    """Fits combiners, and the metric's decision, to the out-of-fold predictions of some rows.

    `x` is probabilities `(models, rows, classes)`. If there are `views`, which have one more axis
    in front, `x` is their mean.
    """

    def __init__(self, rows: Rows, config: ScoringConfig) -> None:
        self.rows = rows
        self.metric = config.metric
        self.rule = decision_rule(config)
        self.labels = rows.labels(self.metric.multilabel)
        strata = as_strata(rows.truth)
        self.parts = tuning_parts(rows.ids.tolist(), strata, rows.folds, rows.groups)

    @property
    def needs_views(self) -> bool:
        return self.rule is not None and self.rule.get_params().get("views") == "stack"

    def fit(
        self,
        combiner: Combiner,
        x: np.ndarray,
        views: np.ndarray | None = None,
        rows: np.ndarray | slice = slice(None),
    ) -> tuple[Combiner, Decision | None]:
        combiner = clone(combiner)
        with one_blas_thread():
            blended = combiner.fit_transform(x[:, rows], self.labels[rows], self.parts[rows])
        if self.rule is None:
            return combiner, None
        if views is not None:
            blended = np.stack([combiner.apply(view[:, rows]) for view in views])
        return combiner, clone(self.rule).fit(blended, self.rows.truth[rows])

    def cross_fit(
        self, combiner: Combiner, x: np.ndarray, views: np.ndarray | None = None
    ) -> CrossFit:
        # These plain means stay only if there are no other rows to tune on.
        probabilities = x.mean(0)
        combiners = {}
        chosen = self.metric.decide(probabilities) if self.rule else None
        for part in np.unique(self.parts):
            own = self.parts == part
            if own.all():
                break
            fitted, decision = self.fit(combiner, x, views, ~own)
            probabilities[own] = fitted.apply(x[:, own])
            if decision and chosen is not None:
                chosen[own] = decision.apply(probabilities[own])
            combiners[part] = fitted
        rows = self.rows
        answers = self.metric.answers(probabilities, chosen)
        scores = self.metric.row_scores(rows.truth, answers, rows.folds, rows.groups)
        return CrossFit(probabilities, scores, combiners)

    def combine_views(self, cross_fit: CrossFit, views: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """`(views, rows, classes)` for some rows, each by the combiner that has not seen it."""
        combined = views.mean(1)
        for part, combiner in cross_fit.combiners.items():
            if (own := self.parts[rows] == part).any():
                combined[:, own] = [combiner.apply(view[:, own]) for view in views]
        return combined


def store_result(
    run: Run,
    schema: Schema,
    tuner: Tuner,
    all_rows: Rows,
    cross_fit: CrossFit,
    decision: Decision | None,
    model: Mapping[str, object],
) -> Result:
    """Store the rows and the decision, and return the rest for the workflow to record.

    `all_rows` includes the folds that were not trained. `model` is added to `model.json`.
    """
    rows = tuner.rows
    metric = tuner.metric
    all_rows.save(run)
    if decision:
        decision.save(run.path / "decision.npz")

    folds = np.unique(rows.folds)
    losses = log_loss_rows(rows.truth, cross_fit.probabilities, schema.multilabel)
    details: dict[str, object] = {
        "fold_losses": [float(losses[rows.folds == fold].mean()) for fold in folds]
    }
    if cross_fit.first_view is not None:
        details["scores_without_views"] = _untuned_scores(metric, rows.truth, cross_fit.first_view)
    if isinstance(decision, blend.CutPoints):
        details["cut_points"] = decision.cuts_.tolist()
    if isinstance(decision, blend.ClassWeights):
        weights = decision.weights_.tolist()
        details["decision_weights"] = dict(zip(schema.classes, weights, strict=True))
    if isinstance(decision, Thresholds):
        thresholds = decision.thresholds_.tolist()
        details["thresholds"] = dict(zip(schema.classes, thresholds, strict=True))
    return Result(
        metric=metric,
        ids=rows.ids,
        folds=rows.folds,
        groups=rows.groups,
        truth=rows.truth,
        columns=schema.classes,
        predictions=schema.to_units(cross_fit.probabilities),
        scores=cross_fit.scores,
        baseline=_baseline(metric, all_rows, folds),
        model={"schema": schema.as_json(), "metric": metric.name, **model},
        other_scores=_untuned_scores(metric, rows.truth, cross_fit.probabilities),
        details=details,
    )


def _baseline(metric: ClassMetric, all_rows: Rows, folds: np.ndarray) -> float:
    """The score of the best answer that ignores the image. Each fold takes it from the others."""
    scores = []
    for fold in folds:
        own = all_rows[all_rows.folds == fold]
        answer = metric.constant_answer(all_rows.truth[all_rows.folds != fold])
        answers = np.broadcast_to(answer, own.truth.shape)
        scores.append(metric.row_scores(own.truth, answers, own.folds, own.groups))
    return float(np.concatenate(scores).mean())


def _untuned_scores(
    metric: ClassMetric, truth: np.ndarray, probabilities: np.ndarray
) -> dict[str, float]:
    """The scores that every run reports beside its metric. They involve no tuned threshold."""
    if metric.schema.scale:
        others = [metric_for(name, metric.schema) for name in ("rmse", "mae", "r2")]
        return {other.name: other.score(truth, probabilities) for other in others}
    scores = {"log_loss": log_loss_rows(truth, probabilities, metric.multilabel)}
    if metric.multilabel:
        name = f"f{metric.beta:g}_at_{metric.flat_threshold:.2g}"
        scores[name] = fbeta_rows(truth, probabilities > metric.flat_threshold, metric.beta)
    else:
        scores["accuracy"] = probabilities.argmax(1) == truth.argmax(1)
    return {name: float(values.mean()) for name, values in scores.items()}
