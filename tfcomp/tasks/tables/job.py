"""The training job, from the flags to the result that the workflow records."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tfcomp.core import files
from tfcomp.core.options import Seconds
from tfcomp.inputs.findings import Finding
from tfcomp.runs.run import Run
from tfcomp.scoring.splits import Given, Split
from tfcomp.tasks.tables import (
    checking,
    label_delay,
    memory,
    model,
    objectives,
    reading,
    submission,
    untimed,
)
from tfcomp.tasks.tables.data import Inputs, read_inputs
from tfcomp.tasks.tables.dealing import Deal
from tfcomp.tasks.tables.held_out import HeldOut
from tfcomp.tasks.tables.reasons import Explained
from tfcomp.tasks.tables.rows import TrainingRows
from tfcomp.tasks.tables.settings import Config, TableSettings
from tfcomp.workflow.planning import Budget
from tfcomp.workflow.results import Result
from tfcomp.workflow.task import Job

if TYPE_CHECKING:
    from tfcomp.tasks.tables.fitting import Trainer


def prepare(settings: TableSettings) -> TableJob:
    """Read the input, ask about whatever it leaves ambiguous, and resolve the settings."""
    inputs = read_inputs(settings)
    deal = None
    if not inputs.target.timed:
        untimed.require_features(inputs.rows, inputs.schema, inputs.main.path)
        deal = Deal.of(inputs, settings)
        settings = Given(deal.groups, Split(deal.folds, deal.groups)).with_fold_count(settings)
    delay = Seconds(0) if deal else _label_delay(settings, inputs)
    time_limit = settings.time_limit or inputs.time_budget
    config = Config(
        folds=settings.folds,
        label_delay=delay,
        dates=settings.dates,
        decimal_mark=settings.decimal_mark,
        look_ahead=settings.look_ahead,
        memory_limit=memory.limit_of(settings.memory_limit),
        max_features=settings.max_features,
        max_models=settings.max_models,
        seed=settings.seed if settings.model_seed is None else settings.model_seed,
    )
    time_column = untimed.as_flag(inputs.schema.time_column)
    recorded = replace(
        settings,
        target=inputs.target.name,
        time_column=inputs.question.time_column if inputs.question else time_column,
        problem=inputs.target.problem,
        metric=inputs.target.metric.name,
        label_delay=delay,
        time_limit=time_limit,
        model_seed=config.seed,
    )
    data = TrainingRows(inputs, config, deal)
    return TableJob(recorded, config, data, checking.describe(inputs, data, config, time_limit))


def _label_delay(settings: TableSettings, inputs: Inputs) -> Seconds:
    if settings.label_delay is not None:
        return settings.label_delay
    if settings.horizon:
        return settings.horizon
    if inputs.schema.version == 1:  # runs of that version had no delay unless it was given
        return Seconds(0)
    in_name = label_delay.in_name(inputs.target.name)
    if in_name and not inputs.schema.counts_time:
        return in_name
    if settings.labels:  # in the KDD Cup's layout, the rules say that labels are known at once
        label_delay.ask_if_labels_overlap(inputs)
    return Seconds(0)


class TableJob(Job):
    settings: TableSettings

    def __init__(
        self,
        settings: TableSettings,
        config: Config,
        data: TrainingRows,
        findings: Sequence[Finding],
    ) -> None:
        self.settings = settings
        self.config = config
        self.data = data
        self.findings = findings
        self.fingerprints = data.fingerprints
        self._trainer: Trainer | None = None
        self._test_predictions = np.empty(0)
        self._explained: list[Explained] = []

    def folds(self) -> Sequence[int]:
        """The latest fold is most like new data, so a time limit drops the earliest ones."""
        return range(self.config.folds)[::-1]

    def start(self, run: Run, budget: Budget) -> Trainer:
        from tfcomp.tasks.tables.fitting import Trainer  # LightGBM is slow to load

        if not (run.path / "schema.json").exists():
            files.write_json(run.path / "schema.json", self.data.database.schema.as_json())
        if self.data.made_labels is not None:
            reading.write(run.path / "labels.csv", self.data.made_labels)
        self._trainer = Trainer(run, self.config, self.data, budget)
        return self._trainer

    def finish(self, run: Run, budget: Budget) -> Result:
        """New rows are predicted by models trained on all rows, and not by the folds' models."""
        trainer = self._trainer or self.start(run, budget)
        held_out, first_share = self._held_out(run)
        plan, bag = trainer.fit_all_rows(first_share)
        if self.settings.reasons:
            x = trainer.learner.x[len(trainer.rows) :].copy()
            schema = self.data.database.schema
            self._explained = [Explained(bag.boosters, bag.target, schema, plan.features, x)]
        self._trainer = None  # this frees the matrix of features
        self._test_predictions = bag.predictions
        description = model.save(run, self.config, self.data, plan, bag.boosters)
        details = {
            "features": len(plan.features),
            "models": len(bag.boosters),
            "objectives": bag.counts,
            "feature_stages": plan.stages,
            "seconds_by_step": {step: round(spent, 2) for step, spent in trainer.spent.items()},
        }
        held_out.save(run)
        result = held_out.result(bag.target, description)
        return replace(result, details={**result.details, **details})

    def _held_out(self, run: Run) -> tuple[HeldOut, float]:
        """Also returns the first objective's share of the final models."""
        data = self.data
        results = [run.fold_result(fold) for fold in run.done_folds()]
        rows = np.concatenate([result["rows"] for result in results])
        folds = data.split.folds[rows]
        priors = [
            data.target.metric.prior(data.target.truth(data.y[data.split.training_rows(fold)]))
            for fold in range(self.config.folds)
        ]
        predictions = np.concatenate([result["predictions"] for result in results])
        gaps = np.concatenate([one.get("gaps", 0 * one["predictions"]) for one in results])
        errors = data.target.truth(data.y[rows]) - predictions
        for fold in np.unique(folds):
            others = data.target.metric.tuning_rows(folds, fold)
            shift = objectives.first_share(errors[others], gaps[others]) - 0.5
            predictions[folds == fold] += shift * gaps[folds == fold]
        held_out = HeldOut(
            id=data.order[rows],
            fold=folds,
            group=data.groups[rows],
            time=data.split.times[rows],
            y=data.y[rows],
            predictions=predictions,
            prior=np.array(priors)[folds],
        )
        return held_out.take(np.argsort(held_out.id)), objectives.first_share(errors, gaps)

    def write_test(self, run: Run) -> None:
        if self.data.layout:
            submission.save_test(
                self.data.layout,
                run,
                self._test_predictions,
                self._explained,
                self.settings.reasons,
            )
