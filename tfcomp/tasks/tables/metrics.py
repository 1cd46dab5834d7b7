"""The catalogue's metrics on a table model's outputs, and the decisions that serve them."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from tfcomp.core.arrays import Array
from tfcomp.inputs.schema import Scale, Schema
from tfcomp.scoring.catalogue import TABLE_METRICS, metric_for
from tfcomp.scoring.confusion import QuadraticKappa
from tfcomp.scoring.custom import CustomMetric
from tfcomp.scoring.metric import Metric
from tfcomp.scoring.ranking import likeliest

DEFAULTS = {"binary": "auc", "multiclass": "log_loss", "regression": "mean_squared_error"}
_SIMULATED_ROWS = 10_000
_MAX_TUNING_ROWS = 200_000


class Unscaled(Scale):
    """Trees learn numbers in their own units."""

    def to_outputs(self, numbers: Array, xp: ModuleType = np) -> Array:
        return numbers

    def to_units(self, outputs: Array, xp: ModuleType = np) -> Array:
        return outputs


class TableMetric(Metric):
    """The truth and the predictions are `(rows, outputs)`, as `Target` describes them.

    A decision is a list of class weights or of cut points, and is empty if none is tuned.
    """

    def __init__(self, name: str, schema: Schema, forward: bool) -> None:
        self.inner = metric_for(name, schema, TABLE_METRICS)
        self.name = name if name in DEFAULTS.values() else self.inner.name
        self.schema = schema
        self.forward = forward  # whether the folds run forward in time
        self.is_custom = isinstance(self.inner, CustomMetric)

    @property
    def greater_is_better(self) -> bool:  # type: ignore[override]
        return self.inner.greater_is_better

    def _by_class(self, outputs: np.ndarray) -> np.ndarray:
        return np.hstack([1 - outputs, outputs]) if self.schema.is_binary else outputs

    def _truth(self, truth: np.ndarray) -> np.ndarray:
        return truth if self.schema.scale else self._by_class(truth) == 1

    def score(self, truth: np.ndarray, predictions: np.ndarray) -> float:
        return self.inner.score(self._truth(truth), self.inner.answers(self._by_class(predictions)))

    def tuning_rows(self, folds: np.ndarray, fold: int) -> np.ndarray:
        """A fold is scored as tuned on the others or, forward in time, on the earlier ones."""
        return folds < fold if self.forward else folds != fold

    def row_scores(
        self, truth: np.ndarray, predictions: np.ndarray, folds: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        answers = self._by_class(predictions)
        if not self.inner.judges_probabilities:
            answers = np.empty(answers.shape, bool)
            for fold in np.unique(folds):
                own = folds == fold
                others = self.tuning_rows(folds, fold)
                if others.any():
                    decision = self.tune(truth[others], predictions[others])
                else:
                    decision = self._tune_without_labels(predictions[own])
                answers[own] = self.chosen(predictions[own], decision)
        return self.inner.row_scores(self._truth(truth), answers, folds, groups)

    def tune(self, truth: np.ndarray, outputs: np.ndarray) -> list[float]:
        some = slice(None, None, 1 + len(truth) // _MAX_TUNING_ROWS)
        return self._tune(self._truth(truth[some]), self._by_class(outputs[some]))

    def _tune_without_labels(self, outputs: np.ndarray) -> list[float]:
        """On labels that are drawn from the probabilities, as if those were exactly right."""
        random = np.random.default_rng(0)
        probabilities = random.choice(self._by_class(outputs), _SIMULATED_ROWS)
        return self._tune(random.multinomial(1, probabilities) == 1, probabilities)

    def _tune(self, truth: np.ndarray, probabilities: np.ndarray) -> list[float]:
        if self.inner.decision in ("usual", "none"):
            return []
        from tfcomp import blend  # scikit-learn is slow to load

        probabilities = probabilities.clip(0, 1)  # a weighted mean may pass 1 by a rounding error
        if isinstance(self.inner, QuadraticKappa):
            grades = self.inner.grades(truth.shape[1])
            return blend.CutPoints(grades).fit(probabilities, truth).cuts_.tolist()
        return blend.ClassWeights(self.inner).fit(probabilities, truth).weights_.tolist()

    def chosen(self, outputs: np.ndarray, decision: Sequence[float]) -> np.ndarray:
        """Booleans `(rows, classes)`."""
        probabilities = self._by_class(outputs)
        if isinstance(self.inner, QuadraticKappa):
            grades = self.inner.grades(probabilities.shape[1])
            return np.searchsorted(decision, probabilities @ grades)[:, None] == grades
        return self.inner.decide(probabilities * (decision or 1))

    def labels(self, outputs: np.ndarray, decision: Sequence[float]) -> np.ndarray:
        """Each row's class or, for a metric of the k likeliest, those with spaces between."""
        classes = np.array(self.schema.classes)
        if self.inner.top_k:
            ranked = likeliest(self._by_class(outputs), self.inner.top_k)
            return np.array([" ".join(row) for row in classes[ranked]])
        return classes[self.chosen(outputs, decision).argmax(1)]

    def describe(self, decision: Sequence[float]) -> dict[str, object]:
        """For metrics.json."""
        if not decision:
            return {}
        if isinstance(self.inner, QuadraticKappa):
            return {"cut_points": decision}
        return {"decision_weights": dict(zip(self.schema.classes, decision, strict=True))}

    def prior(self, truth: np.ndarray) -> np.ndarray:
        """`(outputs,)`: the classes' shares, or the best constant number."""
        return self.inner.constant_answer(truth) if self.schema.scale else truth.mean(0)

    def baseline(self, truth: np.ndarray, priors: np.ndarray, folds: np.ndarray) -> float:
        """The score of each row's prior or, for a metric of labels, of the best constant label."""
        truth = self._truth(truth)
        answers = self._by_class(priors)
        if not self.inner.judges_probabilities:
            answers = np.broadcast_to(self.inner.constant_answer(truth), truth.shape)
        return float(self.inner.row_scores(truth, answers, folds, folds).mean())
