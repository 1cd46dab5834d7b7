"""Spending a time limit on ever stronger recipes and backbones, and on their ensemble."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tfcomp.images.settings import MAX_SIDE, spell_size
from tfcomp.nets import catalogue
from tfcomp.runs.run import Run
from tfcomp.tasks.classify.job import ClassifyJob
from tfcomp.tasks.classify.pacing import TimedJob
from tfcomp.tasks.classify.preparation import Inputs
from tfcomp.tasks.classify.settings import ClassifyEnsembleSettings, ClassifySettings
from tfcomp.workflow.choosing import BEST
from tfcomp.workflow.ensembling import Blender
from tfcomp.workflow.planning import Budget
from tfcomp.workflow.task import Job, Trial


class _Step(NamedTuple):
    recipe: str
    backbone: str = catalogue.DEFAULT  # unless the flags name a backbone or weights
    zoom: float = 1  # on the usual image size, unless the flags give one


_LADDER = (
    _Step("probe"),
    _Step("fast"),
    _Step("fast", zoom=1.5),
    _Step("fast", "hf://timm/resnet50.tv_in1k"),
    _Step("fast", "hf://timm/densenet121.ra_in1k"),
    _Step("full"),
    _Step("fast", "hf://timm/resnet34.a1_in1k", zoom=1.5),
    _Step("full", zoom=1.5),
    _Step("full", "hf://timm/resnet34.a1_in1k"),
    _Step("full", "hf://timm/resnet50.tv_in1k", zoom=1.5),
)
_COSTS = {"probe": 0, "fast": 1, "full": 4}  # see `Trial.cost`
# The probe makes sure of a result, and must leave time for better models, if there is any.
_PROBE_SHARE = 0.35
_SECONDS_FOR_SEVERAL = 45


def are_wanted(flags: ClassifySettings) -> bool:
    """Whether there is a time limit, and the flags neither name a recipe nor imply one."""
    if not flags.time_limit or not flags.finish:
        return False
    if flags.recipe != "auto" or flags.crop_size or flags.trained_stages or flags.learning_flags:
        return False
    return catalogue.choose(flags.backbone, flags.weights).pretrained


class TrialsJob(ClassifyJob):
    """Its `config` is that of the default recipe, which the trials vary."""

    def __init__(self, flags: ClassifySettings, inputs: Inputs) -> None:
        self.flags = flags
        super().__init__(flags, inputs)
        self.settings = flags  # what they leave open differs from trial to trial

    def plan(self) -> str:
        return (
            f"ever stronger recipes for {self.flags.time_limit:,.0f} s, starting with a probe of "
            f"{self.config.network.backbone.name}, and then their ensemble; "
            f"scored by {self.config.scoring.metric.name}"
        )

    def trials(self) -> Sequence[Trial]:
        trials = []
        seen = set()
        for number, step in enumerate(_LADDER):
            if self.inputs.hardware.gpus and number > 1:
                step = step._replace(recipe="full")
            flags = self._flags_of(step)
            if flags not in seen:
                seen.add(flags)
                name = f"{number}_{step.recipe}_{flags.backbone.rpartition('/')[2]}"
                job = partial(self._trial_job, flags, number == 0)
                trials.append(Trial(name, _COSTS[step.recipe], job))
        return trials

    def _flags_of(self, step: _Step) -> ClassifySettings:
        flags = replace(self.flags, recipe=step.recipe)
        if flags.backbone == catalogue.DEFAULT and flags.weights == "auto":
            flags = replace(flags, backbone=step.backbone)
        if step.zoom != 1 and not flags.image_size:
            sides = self.config.records.image_size
            height, width = (min(int(side * step.zoom) // 8 * 8, MAX_SIDE) for side in sides)
            flags = replace(flags, image_size=spell_size((height, width)))
        return flags

    def _trial_job(
        self,
        flags: ClassifySettings,
        is_first: bool,
        run: Run,
        folds: Sequence[int],
        budget: Budget,
    ) -> Job:
        job = TimedJob(replace(flags, run=run.path, only_folds=tuple(folds)), self.inputs)
        if not is_first:
            return job.within(run, budget, optional=True)
        share = _PROBE_SHARE if budget.left > _SECONDS_FOR_SEVERAL else 1.0
        return job.within(run, budget, share)

    def blender(self, trials: Sequence[Run]) -> Blender:
        from tfcomp.tasks.classify.ensembling import ClassBlender

        if len(trials) > 2:
            trials = trials[1:]  # beside two better models, the probe only dilutes the average
        flags = ClassifyEnsembleSettings(
            members=tuple(trial.path for trial in trials),
            run=self.flags.run,
            metric=self.config.scoring.metric.name,
            seed=self.flags.seed,
            sample_submission=self.flags.sample_submission,
            id_column=self.flags.id_column,
            decision=self.config.scoring.decision,
            restarts=self.config.scoring.restarts,
        )
        methods = ("average", "logistic_stack", BEST) if len(trials) > 1 else (BEST,)
        return ClassBlender(flags, methods)
