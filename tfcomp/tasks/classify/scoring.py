"""Honest scores: whatever is tuned on out-of-fold predictions is scored on rows that it was not tuned on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from tfcomp import blend
from tfcomp.blend.base import Combiner, Decision
from tfcomp.blend.thresholds import Thresholds
from tfcomp.core.settings import ScoreSettings
from tfcomp.inputs.labels import Schema
from tfcomp.runs.run import Run
from tfcomp.scoring.classification import (
    Metric,
    fbeta_from_counts,
    fbeta_rows,
    log_loss_rows,
    summarise,
)
from tfcomp.scoring.folds import tuning_parts
from tfcomp.tasks.classify.model import Rows


@dataclass(frozen=True)
class CrossFit:
    """Predictions that saw nothing of their own rows' labels."""

    probabilities: np.ndarray  # (rows, classes)
    views: np.ndarray | None  # (views, rows, classes)
    scores: np.ndarray  # (rows,)


class Judge:
    """Cross-fits combiners and decisions on the rows that have out-of-fold predictions."""

    def __init__(self, rows: Rows, schema: Schema, settings: ScoreSettings) -> None:
        self.rows, self.schema = rows, schema
        self.metric = Metric(settings.metric, schema.multilabel)
        self.labels = rows.truth if schema.multilabel else rows.truth.argmax(1)
        beta = self.metric.beta
        self.rule: Decision = {
            "cautious": blend.CautiousThresholds(beta),
            "greedy": blend.GreedyThresholds(beta, self.metric.flat_threshold, settings.restarts),
            "greedy_mean": blend.GreedyThresholds(
                beta, self.metric.flat_threshold, settings.restarts, "mean"
            ),
            "count": blend.CountMatching(),
            "expected": blend.ExpectedFBeta(beta),
            "flat": blend.FlatThreshold(self.metric.flat_threshold),
        }[settings.decision]
        self.parts = tuning_parts(rows.ids.tolist(), rows.truth, rows.folds, rows.groups)

    def _splits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for part in np.unique(self.parts):
            if (self.parts != part).any():
                yield self.parts != part, self.parts == part

    def fit(
        self,
        combiner: Combiner,
        x: np.ndarray,
        views: np.ndarray | None = None,
        on: Any = slice(None),
    ) -> tuple[Combiner, Decision | None]:
        """A combiner and a decision fitted to some rows of `(models, rows, classes)`, the mean of any `views`."""
        combiner = clone(combiner)
        blended = combiner.fit_transform(x[:, on], self.labels[on], self.parts[on])
        if not self.schema.multilabel:
            return combiner, None
        if views is not None and self.rule.get_params().get("views") == "stack":
            blended = np.stack([combiner.apply(view[:, on]) for view in views])
        return combiner, clone(self.rule).fit(blended, self.rows.truth[on])

    def cross_fit(
        self, combiner: Combiner, x: np.ndarray, views: np.ndarray | None = None
    ) -> CrossFit:
        # These plain means stay only where there is nothing to tune on.
        probabilities, by_view = x.mean(0), None if views is None else views.mean(1)
        chosen = probabilities > self.metric.flat_threshold
        for tune, score in self._splits():
            fitted, decision = self.fit(combiner, x, views, tune)
            probabilities[score] = fitted.apply(x[:, score])
            if decision:
                chosen[score] = decision.apply(probabilities[score])
            if views is not None and by_view is not None:
                by_view[:, score] = [fitted.apply(view[:, score]) for view in views]
        return CrossFit(
            probabilities, by_view, self.metric.rows(self.rows.truth, probabilities, chosen)
        )

    def baseline(self, everything: Rows) -> float:
        """The score of the best answer that ignores the image, taken from the other folds."""
        scores = []
        for fold in np.unique(self.rows.folds):
            known, truth = (
                everything.truth[everything.folds != fold],
                everything.truth[everything.folds == fold],
            )
            prior = (known.sum(0) + 0.5) / (len(known) + 1)
            chosen = None
            if self.metric.is_fbeta:
                order = np.argsort(-prior)[:100]
                hits = np.pad(known[:, order].cumsum(1), ((0, 0), (1, 0)))
                totals = fbeta_from_counts(
                    hits, known.sum(1)[:, None], np.arange(hits.shape[1]), self.metric.beta
                ).sum(0)
                chosen = np.isin(np.arange(len(prior)), order[: totals.argmax()])
            scores.append(self.metric.rows(truth, np.broadcast_to(prior, truth.shape), chosen))
        return float(np.concatenate(scores).mean())

    def _plain_scores(self, probabilities: np.ndarray) -> dict[str, float]:
        """Scores that involve no tuned threshold."""
        truth, flat = self.rows.truth, self.metric.flat_threshold
        scores = {"log_loss": log_loss_rows(truth, probabilities, self.schema.multilabel)}
        if self.schema.multilabel:
            scores[f"f{self.metric.beta:g}_at_{flat:.2g}"] = fbeta_rows(
                truth, probabilities > flat, self.metric.beta
            )
        else:
            scores["accuracy"] = probabilities.argmax(1) == self.labels
        return {name: float(values.mean()) for name, values in scores.items()}

    def record(
        self, run: Run, result: CrossFit, everything: Rows, decision: Decision | None
    ) -> dict[str, Any]:
        """Write the rows, their out-of-fold predictions and the decision. Returns what `metrics.json` says of them."""
        everything.save(run)
        run.write_frame(
            "oof.parquet",
            {"id": self.rows.ids, "fold": self.rows.folds},
            self.schema.classes,
            result.probabilities,
        )
        folds = [self.rows.folds == fold for fold in np.unique(self.rows.folds)]
        losses = log_loss_rows(self.rows.truth, result.probabilities, self.schema.multilabel)
        rows = self.rows
        metrics = summarise(
            run, self.metric.name, rows.ids, result.scores, rows.folds, rows.groups, rows.truth
        ) | {
            "baseline": self.baseline(everything),
            "fold_losses": [float(losses[fold].mean()) for fold in folds],
            "scores": self._plain_scores(result.probabilities),
        }
        if result.views is not None:
            metrics["scores_without_views"] = self._plain_scores(result.views[0])
        if decision:
            decision.save(run.path / "decision.npz")
        if isinstance(decision, Thresholds):
            metrics["thresholds"] = dict(
                zip(self.schema.classes, decision.thresholds_.tolist(), strict=True)
            )
        return metrics
