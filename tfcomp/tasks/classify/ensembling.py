"""Ensembles of class probabilities and of code vectors."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from tfcomp import blend
from tfcomp.blend.averages import WeightedAverage
from tfcomp.blend.base import Combiner, Estimator
from tfcomp.blend.code_vectors import CodeClassifier
from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.core.settings import EnsembleSettings
from tfcomp.runs.run import Run
from tfcomp.scoring.classification import Metric
from tfcomp.tasks.classify import submission
from tfcomp.tasks.classify.members import (
    lack_of_codes,
    read_codes,
    read_predictions,
    read_test_codes,
)
from tfcomp.tasks.classify.model import Model, describe
from tfcomp.tasks.classify.prediction import write_test_results
from tfcomp.tasks.classify.scoring import CrossFit, Judge
from tfcomp.workflow import ensembling
from tfcomp.workflow.choosing import BEST, Scored
from tfcomp.workflow.planning import Budget

# From the simplest to the most elaborate.
METHODS: dict[str, Callable[[EnsembleSettings], Estimator]] = {
    "average": lambda s: blend.Average(),
    BEST: lambda s: blend.Average(),
    "vote": lambda s: blend.Vote(s.metric),
    "selection": lambda s: blend.BaggedSelection(s.metric, random_state=s.seed),
    "attention": lambda s: blend.AttentionStack(s.metric, scheme=2),
    "attention_folds": lambda s: blend.AttentionStack(s.metric, scheme=1),
    "ridge_stack": lambda s: blend.RidgeStack("models"),
    "logistic_stack": lambda s: blend.LogisticStack("models"),
    "ridge_tags": lambda s: blend.RidgeStack("tags"),
    "logistic_tags": lambda s: blend.LogisticStack("tags"),
    "pca": lambda s: blend.PCASoftmax(s.components),
    "ridge": lambda s: blend.RidgeSoftmax(),
    "randomized_ridge": lambda s: blend.RandomizedRidge(s.classifiers, random_state=s.seed),
}


_ON_CODES = ("pca", "ridge", "randomized_ridge")


def ensemble(settings: EnsembleSettings) -> Run:
    budget = Budget()
    blender = ClassBlender(settings, ensembling.methods_to_try(settings.method, METHODS))
    return ensembling.write("classify", blender.settings, blender, budget)


class ClassBlender(ensembling.Blender):
    def __init__(self, settings: EnsembleSettings, methods: Sequence[str]) -> None:
        self.data = data = read_predictions(settings)
        self.members = data.members
        self.folds = data.rows.folds
        self.groups = data.rows.groups
        self.schema = submission.with_answers(data.schema, settings)
        usual = next((model.description["metric"] for model in data.models if model), "auto")
        metric = Metric.named(
            usual if settings.metric == "auto" else settings.metric.lower(), self.schema.multilabel
        )
        self.sign = metric.sign
        self.settings = replace(settings, metric=metric.name)
        self.methods = self._usable(methods)
        self.judge = Judge(data.rows, self.schema, self.settings)
        test_ids = [] if self.members.test_ids is None else self.members.test_ids.tolist()
        self.layout = submission.plan(
            self.schema,
            metric.name,
            test_ids,
            test_ids,
            settings.sample_submission,
            settings.id_column,
        )
        self.fingerprints = {
            "members": files.digest(*data.probabilities),
            "labels": files.digest(*vars(data.everything).values()),
            "test predictions": files.digest(
                data.test_probabilities, self.layout.header, self.layout.ids
            ),
        }
        self._on_codes: dict[str, tuple[np.ndarray, list[CodeClassifier]]] = {}

    def _usable(self, methods: Sequence[str]) -> list[str]:
        """The methods that these members allow. Flags that none of them would use are refused."""
        settings = self.settings
        if not self.schema.multilabel:
            settings.refuse(
                ("decision", "restarts"), "is for tags, and these rows have one class each"
            )
        if not settings.labels:
            settings.refuse(("label_column", "tag_separator", "problem"), "needs --labels")
        if settings.penalty is not None and settings.method == "auto":
            raise InputError(
                "--penalty has a different scale in each method. Name one with --method."
            )
        if (
            settings.penalty is not None
            and "penalty" not in METHODS[settings.method](settings).get_params()
        ):
            raise InputError(f"--method={settings.method} has no --penalty.")
        reason = lack_of_codes(self.data)
        if reason and settings.method in _ON_CODES:
            raise InputError(f"--method={settings.method} cannot be used: {reason}")
        usable = [name for name in methods if not (reason and name in _ON_CODES)]
        for flag, method in (("components", "pca"), ("classifiers", "randomized_ridge")):
            if method not in usable:
                settings.refuse([flag], f"is for the method {method}, which is not tried here")
        return usable

    def _estimator(self, method: str) -> Estimator:
        estimator = METHODS[method](self.settings)
        if self.settings.penalty is not None and method == self.settings.method:
            estimator.set_params(penalty=self.settings.penalty)
        return estimator

    def _scored(self, combiner: Combiner, probabilities: np.ndarray) -> Scored:
        result = self.judge.cross_fit(combiner, probabilities)
        return Scored(result.probabilities, result.scores)

    def alone(self, member: int) -> Scored:
        return self._scored(blend.Average(), self.data.probabilities[member][None])

    def cross_fit(self, method: str) -> Scored:
        estimator = self._estimator(method)
        if isinstance(estimator, Combiner):
            return self._scored(estimator, self.data.probabilities)
        assert isinstance(estimator, CodeClassifier)
        self._on_codes[method] = self._fit_codes(estimator)
        return self._scored(blend.Average(), self._on_codes[method][0])

    def scores_within(self, method: str, rows: np.ndarray) -> np.ndarray | None:
        estimator = self._estimator(method)
        if not isinstance(
            estimator, Combiner
        ):  # it is trained as the members were, on a fold's training rows
            return None
        judge = Judge(self.data.rows[rows], self.schema, self.settings)
        return judge.cross_fit(estimator, self.data.probabilities[:, rows]).scores

    def _fit_codes(self, estimator: CodeClassifier) -> tuple[np.ndarray, list[CodeClassifier]]:
        """Out-of-fold probabilities `(1, rows, classes)`, and each fold's classifier."""
        probabilities = np.empty_like(self.data.probabilities[:1])
        everything = self.data.everything
        labels = everything.truth if self.schema.multilabel else everything.truth.argmax(1)
        by_fold = []
        for fold in np.unique(self.folds):
            train = everything.folds != fold
            codes, scale = side_by_side(read_codes(self.data, fold), train)
            fitted = clone(estimator).fit(codes[train], labels[train], everything.truth.shape[1])
            probabilities[0, self.folds == fold] = fitted.predict_proba(codes[~train])
            fitted.coef_ *= scale[fitted.features_][
                ..., None
            ]  # from here on it takes the codes as they come
            fitted.mean_ /= scale
            by_fold.append(fitted)
        return probabilities, by_fold

    def keep(self, run: Run, method: str, used: list[int], scored: Scored) -> dict[str, Any]:
        data = self.data
        estimator = self._estimator(method)
        inputs, by_fold = self._on_codes.get(method) or (data.probabilities[used], [])
        combiner, decision = self.judge.fit(
            estimator if isinstance(estimator, Combiner) else blend.Average(), inputs
        )
        metrics = self.judge.record(
            run, CrossFit(scored.predictions, None, scored.scores), data.everything, decision
        )
        folds = metrics["fold_numbers"]
        for fold, fitted in zip(folds, by_fold, strict=False):
            fitted.save(run.fold_path(fold) / "combiner.npz")
        if not by_fold:
            if isinstance(combiner, WeightedAverage):
                weights = np.zeros(len(data.models))
                weights[used] = combiner.weights_.mean(1)
                metrics["weights"] = dict(zip(self.members.names, weights.tolist(), strict=True))
                used = np.flatnonzero(weights).tolist()  # a member without weight need not be run
                combiner.weights_ = combiner.weights_[combiner.weights_.any(1)]
                combiner.n_models_ = len(used)
            combiner.save(run.path / "combiner.npz")
        entries = ensembling.adopt(run, self.members, used)
        describe(
            run, self.schema, self.settings.metric, folds, members=entries, on_codes=bool(by_fold)
        )

        if self.members.test_ids is not None:
            model = Model(run)
            if by_fold:
                blended = model.from_codes(read_test_codes(data, folds))
            else:
                blended = combiner.apply(data.test_probabilities[used])
            write_test_results(model, self.layout, blended[self.layout.rows])
        return metrics


def side_by_side(parts: list[np.ndarray], train: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members' code vectors joined, each scaled to a mean variance of 1 on the training rows; and the scales."""
    spreads = [np.sqrt(part[train].var(0, dtype=np.float32).mean()) or 1 for part in parts]
    scale = np.repeat(1 / np.array(spreads, np.float32), [part.shape[1] for part in parts])
    codes = np.concatenate(parts, axis=1, dtype=np.float32)
    codes *= scale
    return codes, scale
