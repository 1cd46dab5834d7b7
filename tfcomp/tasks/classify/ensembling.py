"""Ensembles of class probabilities and of code vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from tfcomp import blend
from tfcomp.blend.averages import WeightedAverage
from tfcomp.blend.base import Combiner, Decision
from tfcomp.blend.code_vectors import CodeClassifier
from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.runs.run import Run
from tfcomp.scoring.catalogue import metric_for
from tfcomp.scoring.classification import ClassMetric
from tfcomp.scoring.custom import CustomMetric
from tfcomp.tasks.classify import submission
from tfcomp.tasks.classify.config import ScoringConfig
from tfcomp.tasks.classify.members import MemberData, read_members
from tfcomp.tasks.classify.model import ClassModel
from tfcomp.tasks.classify.preparation import refuse_unused_decision
from tfcomp.tasks.classify.scoring import CrossFit, Tuner, logistic_stack, store_result
from tfcomp.tasks.classify.settings import ClassifyEnsembleSettings
from tfcomp.workflow.choosing import BEST, Scored
from tfcomp.workflow.ensembling import Blender
from tfcomp.workflow.results import Result


@dataclass(frozen=True)
class MethodConfig:
    metric: ClassMetric
    seed: int
    components: int
    classifiers: int


# From the simplest to the most elaborate.
METHODS: dict[str, Callable[[MethodConfig], Combiner | CodeClassifier]] = {
    "average": lambda _: blend.Average(),
    BEST: lambda _: blend.Average(),
    "vote": lambda config: blend.Vote(config.metric),
    "selection": lambda config: blend.BaggedSelection(config.metric, random_state=config.seed),
    "attention": lambda config: blend.AttentionStack(config.metric, scheme=2),
    "attention_folds": lambda config: blend.AttentionStack(config.metric, scheme=1),
    "ridge_stack": lambda _: blend.RidgeStack("models"),
    "logistic_stack": lambda config: logistic_stack(config.metric, "models"),
    "ridge_tags": lambda _: blend.RidgeStack("tags"),
    "logistic_tags": lambda config: logistic_stack(config.metric, "tags"),
    "pca": lambda config: blend.PCASoftmax(config.components),
    "ridge": lambda _: blend.RidgeSoftmax(),
    "randomized_ridge": lambda config: blend.RandomizedRidge(
        config.classifiers, random_state=config.seed
    ),
}


@dataclass(frozen=True)
class _CodeFit:
    classifiers: dict[int, CodeClassifier]  # by fold
    probabilities: np.ndarray  # out of fold: (1, rows, classes)


class ClassBlender(Blender):
    # What `fit` leaves for `result` and `write_test`.
    _used: list[int]
    _on_codes: bool
    _decision: Decision | None

    def __init__(self, flags: ClassifyEnsembleSettings, methods: Sequence[str]) -> None:
        self.data = data = read_members(flags)
        self.members = data.members
        self.folds = data.rows.folds
        self.groups = data.rows.groups
        self.schema = submission.with_answers(data.schema, flags.answers, flags.positive_class)
        inherits = flags.metric.lower() == "auto" and data.models
        metric = metric_for(data.models[0].metric.name if inherits else flags.metric, self.schema)
        if inherits and isinstance(metric, CustomMetric):  # opening a run must not run its code
            raise InputError(
                f"{data.models[0].run.path} was scored by the function {metric.name}. "
                f"To run that function here, pass --metric={metric.name}."
            )
        metric.check()
        if not (flags.run and Run(flags.run).started):  # a run resumes with the flags that it has
            refuse_unused_decision(flags, metric)
        self.metric = metric
        self.settings = replace(flags, metric=metric.name)

        config = MethodConfig(metric, flags.seed, flags.components, flags.classifiers)
        self.estimators = _usable({name: METHODS[name](config) for name in methods}, data, flags)
        self.methods = list(self.estimators)
        self.scoring = ScoringConfig(metric, flags.decision, flags.restarts)
        self.tuner = Tuner(data.rows, self.scoring)
        test_ids = [] if self.members.test_ids is None else self.members.test_ids.tolist()
        self.layout = layout = submission.plan(
            self.schema, metric, test_ids, test_ids, flags.sample_submission, flags.id_column
        )
        rows = data.all_rows
        self.fingerprints = {
            "members": files.digest(*data.probabilities),
            "labels": files.digest(rows.ids, rows.truth, rows.folds, rows.groups),
            "test predictions": files.digest(data.test_probabilities, layout.header, layout.ids),
        }
        self._code_fits: dict[str, _CodeFit] = {}

    def _scored(self, combiner: Combiner, probabilities: np.ndarray) -> Scored:
        result = self.tuner.cross_fit(combiner, probabilities)
        return Scored(result.probabilities, result.scores)

    def alone(self, member: int) -> Scored:
        return self._scored(blend.Average(), self.data.probabilities[member][None])

    def cross_fit(self, method: str) -> Scored:
        estimator = self.estimators[method]
        if isinstance(estimator, Combiner):
            return self._scored(estimator, self.data.probabilities)
        self._code_fits[method] = _fit_codes(estimator, self.data)
        return self._scored(blend.Average(), self._code_fits[method].probabilities)

    def scores_within(self, method: str, rows: np.ndarray) -> np.ndarray | None:
        estimator = self.estimators[method]
        if isinstance(estimator, CodeClassifier):
            return None  # it is trained as the members were, on each fold's training rows
        tuner = Tuner(self.data.rows[rows], self.scoring)
        return tuner.cross_fit(estimator, self.data.probabilities[:, rows]).scores

    def fit(self, run: Run, method: str, used: Sequence[int]) -> np.ndarray | None:
        estimator = self.estimators[method]
        self._used = list(used)
        self._on_codes = isinstance(estimator, CodeClassifier)
        if isinstance(estimator, CodeClassifier):
            code_fit = self._code_fits[method]
            _, self._decision = self.tuner.fit(blend.Average(), code_fit.probabilities)
            for fold, classifier in code_fit.classifiers.items():
                classifier.save(run.fold_path(fold) / "combiner.npz")
            return None

        combiner, self._decision = self.tuner.fit(estimator, self.data.probabilities[self._used])
        weights = None
        if isinstance(combiner, WeightedAverage):
            weights = combiner.weights_.mean(1)
            self._used = [used[position] for position in combiner.drop_unused_models()]
        combiner.save(run.path / "combiner.npz")
        return weights

    def result(self, run: Run, scored: Scored) -> Result:
        cross_fit = CrossFit(scored.predictions, scored.scores)
        model = {"on_codes": self._on_codes}
        result = store_result(
            run, self.schema, self.tuner, self.data.all_rows, cross_fit, self._decision, model
        )
        if sources := self._sources(float(scored.scores.mean())):
            return replace(result, details={**result.details, "sources": sources})
        return result

    def _sources(self, score: float) -> dict[str, float]:
        """The ensemble's `score`, and the best that any member has from a part of the input."""
        metrics = [model.run.metrics for model in self.data.models]
        known = [own.get("sources", {}) for own in metrics if own["metric"] == self.metric.name]
        best = max if self.metric.greater_is_better else min
        names = dict.fromkeys(name for own in known for name in own)
        sources = {name: best(own[name] for own in known if name in own) for name in names}
        return sources and sources | {"both" if "both" in sources else "images": score}

    def write_test(self, run: Run) -> None:
        model = ClassModel(run)
        if self._on_codes:
            blended = model.classify_codes(self.data.test_codes(model.folds))
        else:
            blended = model.combiner.apply(self.data.test_probabilities[self._used])
        model.store_test(self.layout, blended[self.layout.rows])


def _usable(
    estimators: dict[str, Combiner | CodeClassifier],
    data: MemberData,
    flags: ClassifyEnsembleSettings,
) -> dict[str, Combiner | CodeClassifier]:
    """Those that the members allow, with `--penalty` set. Flags that none would use are refused."""
    if data.schema.scale:
        if flags.method == "vote":
            raise InputError("--method=vote is for classes and tags, and not for numbers.")
        estimators.pop("vote", None)
    if not flags.labels:
        flags.refuse(["target", "label_column", "tag_separator", "problem"], "needs --labels")
    if flags.penalty is not None:
        if flags.method == "auto":
            raise InputError(
                "--penalty has a different scale in each method. Name one with --method."
            )
        if "penalty" not in estimators[flags.method].get_params():
            raise InputError(f"--method={flags.method} has no --penalty.")
        estimators[flags.method].set_params(penalty=flags.penalty)

    if lacking := data.without_codes():
        if isinstance(estimators.get(flags.method), CodeClassifier):
            raise InputError(
                f"--method={flags.method} cannot be used: {lacking[0]} has no code vectors. "
                "Only trained runs keep them, within --code_limit, and they leave out features and "
                "pooling."
            )
        estimators = {name: one for name, one in estimators.items() if isinstance(one, Combiner)}
    for flag, method in (("components", "pca"), ("classifiers", "randomized_ridge")):
        if method not in estimators:
            flags.refuse([flag], f"is for the method {method}, which is not tried here")
    return estimators


def _fit_codes(estimator: CodeClassifier, data: MemberData) -> _CodeFit:
    """Each fold has its own classifier, since its models' code vectors lie in their own space."""
    labels = data.all_rows.labels(data.schema.multilabel)
    probabilities = np.empty_like(data.probabilities[:1])
    classifiers = {}
    for fold in np.unique(data.rows.folds).tolist():
        train = data.all_rows.folds != fold
        codes, scale = side_by_side(data.codes(fold), train)
        fitted = clone(estimator).fit(codes[train], labels[train], len(data.schema.classes))
        probabilities[0, data.rows.folds == fold] = fitted.predict_proba(codes[~train])
        # Fold the scale into the classifier, so that it takes the codes as the networks give them.
        fitted.coef_ *= scale[fitted.features_][..., None]
        fitted.mean_ /= scale
        classifiers[fold] = fitted
    return _CodeFit(classifiers, probabilities)


def side_by_side(parts: list[np.ndarray], train: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members' code vectors joined, and the scale that each feature got.

    Each member's are scaled to a mean variance of 1 on the training rows.
    """
    spreads = [np.sqrt(part[train].var(0, dtype=np.float32).mean()) or 1 for part in parts]
    scale = np.repeat(1 / np.array(spreads, np.float32), [part.shape[1] for part in parts])
    codes = np.concatenate(parts, axis=1, dtype=np.float32)
    codes *= scale
    return codes, scale
