"""The ensemble job: compare methods cross-fitted, keep one, and write it as a run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from tfcomp import blend
from tfcomp.blend.averages import WeightedAverage
from tfcomp.blend.base import Combiner, Estimator
from tfcomp.blend.code_vectors import CodeClassifier
from tfcomp.core import ensembles, files
from tfcomp.core.budget import Budget
from tfcomp.core.errors import InputError
from tfcomp.core.metrics import Metric
from tfcomp.core.progress import counted
from tfcomp.core.run import Run
from tfcomp.core.settings import EnsembleSettings
from tfcomp.tasks.classify import submission
from tfcomp.tasks.classify.members import Members, lack_of_codes, read_codes, read_members, read_test_codes
from tfcomp.tasks.classify.model import Model, describe
from tfcomp.tasks.classify.prediction import write_test_results
from tfcomp.tasks.classify.scoring import CrossFit, Judge

# From the simplest to the most elaborate. "best" gets its weights once the members are scored.
METHODS: dict[str, Callable[[EnsembleSettings], Estimator]] = {
    "average": lambda s: blend.Average(),
    "best": lambda s: blend.Average(),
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


@dataclass(frozen=True)
class Trial:
    result: CrossFit
    combiner: Combiner  # unfitted
    inputs: np.ndarray  # what it combines: (models, rows, classes)
    by_fold: list[CodeClassifier]  # fitted, for the methods on code vectors


def ensemble(settings: EnsembleSettings) -> Run:
    ensembles.check_method(settings.method, METHODS, "classes")
    clock, members = Budget(), read_members(settings)
    first = next((model.description["metric"] for model in members.models if model), "auto")
    metric = Metric.named(first if settings.metric == "auto" else settings.metric.lower(), members.schema.multilabel)
    settings = replace(settings, metric=metric.name)
    methods = _methods(settings, members)
    if settings.sample_submission and not members.test_ids:
        raise InputError("--sample_submission needs test predictions from every member.")
    layout = submission.plan(
        members.schema, metric.name, members.test_ids, members.test_ids, settings.sample_submission
    )
    fingerprints = {
        "members": files.digest(*members.probabilities),
        "labels": files.digest(*vars(members.everything).values()),
        "test predictions": files.digest(members.test_probabilities, layout.header, layout.ids),
    }
    contest = partial(compete, settings, members, methods, layout)
    return ensembles.write("classify", settings, fingerprints, clock, settings.method, contest)


def compete(
    settings: EnsembleSettings, members: Members, methods: dict[str, Estimator], layout: submission.Layout, run: Run
) -> ensembles.Contest:
    metric = Metric(settings.metric, members.schema.multilabel)
    judge = Judge(members.everything[members.scored], members.schema, settings)
    alone = [float(judge.cross_fit(blend.Average(), one[None]).scores.mean()) for one in members.probabilities]
    best = int(np.argmax(metric.sign * np.array(alone)))
    if "best" in methods:
        methods["best"].set_params(weights=np.eye(len(alone))[best].tolist())
    trials = {
        name: _try(methods[name], members, judge) for name in counted("Comparing", methods, len(methods), "method")
    }
    return ensembles.Contest(
        dict(zip(members.names, alone, strict=True)),
        {name: trial.result.scores for name, trial in trials.items()},
        metric.sign,
        judge.rows.groups,
        lambda method: _keep(run, trials[method], members, judge, layout),
    )


def _methods(settings: EnsembleSettings, members: Members) -> dict[str, Estimator]:
    reason = lack_of_codes(members)
    if settings.method == "auto":
        if settings.penalty is not None:
            raise InputError("--penalty has a different scale in each method. Name one with --method.")
        methods = {name: make(settings) for name, make in METHODS.items()}
        return {name: method for name, method in methods.items() if not (reason and isinstance(method, CodeClassifier))}
    method = METHODS[settings.method](settings)
    if reason and isinstance(method, CodeClassifier):
        raise InputError(f"--method={settings.method} cannot be used: {reason}")
    if settings.penalty is not None:
        if "penalty" not in method.get_params():
            raise InputError(f"--method={settings.method} has no --penalty.")
        method.set_params(penalty=settings.penalty)
    return {"best": METHODS["best"](settings), settings.method: method}


def _try(estimator: Estimator, members: Members, judge: Judge) -> Trial:
    inputs, by_fold = members.probabilities, []
    if isinstance(estimator, CodeClassifier):
        inputs = np.empty_like(inputs[:1])
        everything = members.everything
        labels = everything.truth if members.schema.multilabel else everything.truth.argmax(1)
        for fold in np.unique(judge.rows.folds):
            train = everything.folds != fold
            codes, scale = side_by_side(read_codes(members, fold), train)
            fitted = clone(estimator).fit(codes[train], labels[train], everything.truth.shape[1])
            inputs[0, judge.rows.folds == fold] = fitted.predict_proba(codes[~train])
            fitted.coef_ *= scale[fitted.features_][..., None]  # from here on it takes the codes as they come
            fitted.mean_ /= scale
            by_fold.append(fitted)
    combiner = estimator if isinstance(estimator, Combiner) else blend.Average()
    result = judge.cross_fit(combiner, inputs)
    return Trial(result, combiner, inputs, by_fold)


def side_by_side(parts: list[np.ndarray], train: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members' code vectors joined, each scaled to a mean variance of 1 on the training rows; and the scales."""
    spreads = [np.sqrt(part[train].var(0, dtype=np.float32).mean()) or 1 for part in parts]
    scale = np.repeat(1 / np.array(spreads, np.float32), [part.shape[1] for part in parts])
    codes = np.concatenate(parts, axis=1, dtype=np.float32)
    codes *= scale
    return codes, scale


def _keep(run: Run, trial: Trial, members: Members, judge: Judge, layout: submission.Layout) -> dict[str, Any]:
    """Write the method as a model that stands on its own, with its test predictions."""
    combiner, decision = judge.fit(trial.combiner, trial.inputs)
    metrics = judge.record(run, trial.result, members.everything, decision)
    folds, used = metrics["fold_numbers"], np.arange(len(members.names))
    if trial.by_fold:
        for fold, fitted in zip(folds, trial.by_fold, strict=True):
            fitted.save(run.fold_path(fold) / "combiner.npz")
    else:
        if isinstance(combiner, WeightedAverage):
            metrics["weights"] = dict(zip(members.names, combiner.weights_.mean(1).tolist(), strict=True))
            used = used[combiner.weights_.any(1)]  # a member without weight need not be run
            combiner.weights_, combiner.n_models_ = combiner.weights_[used], len(used)
        combiner.save(run.path / "combiner.npz")

    runs = {name: model.run if model else None for name, model in zip(members.names, members.models, strict=True)}
    entries = run.adopt(runs, used.tolist())
    describe(run, members.schema, judge.metric.name, folds, members=entries, on_codes=bool(trial.by_fold))

    if members.test_ids:
        model = Model(run)
        blended = (
            model.from_codes(read_test_codes(members))
            if trial.by_fold
            else combiner.apply(members.test_probabilities[used])
        )
        write_test_results(model, layout, blended[layout.rows])
    return metrics
