"""Spending a time limit on ever stronger recipes and backbones, and on their ensemble."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tfcomp.core import machine
from tfcomp.images.settings import parse_size, spell_size
from tfcomp.inputs.findings import Finding
from tfcomp.nets import catalogue
from tfcomp.nets.hardware import Hardware
from tfcomp.runs.run import Run
from tfcomp.tasks.classify import defaults, pilot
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
    zoom: float = 1  # on the pilot's image size, unless the flags give one


# Three lines of attack, each with ever dearer steps. The pilot says which promise most.
_FINE_TUNES = (
    _Step("middle"),
    _Step("middle", zoom=1.33),
    _Step("full"),
    _Step("middle", "hf://timm/resnet50.tv_in1k", zoom=1.25),
    _Step("full", "hf://timm/resnet50.tv_in1k", zoom=1.25),
)
_SECOND_BACKBONE = (
    _Step("probe", catalogue.SECOND, zoom=1.33),
    _Step("probe", catalogue.SECOND, zoom=1.8),
    _Step("middle", catalogue.SECOND),
)
_FROZEN = (
    _Step("fast", zoom=1.5),
    _Step("fast", "hf://timm/resnet50.tv_in1k"),
    _Step("fast", "hf://timm/densenet121.ra_in1k"),
)
_COSTS = {"probe": 0, "fast": 0.6, "middle": 0.6, "full": 2}  # see `Trial.cost`
_SLOW_VIEWS = 2  # at most, for a transformer
_LONGER = 3  # than usual, a fine-tune of the middle; the clock shortens it if need be
_FINE_TUNE_SHARE = 0.7  # of the time that is left, for an early one
_SECONDS_FOR_PILOT = 45
_CORE_SECONDS_A_ROW = 0.2  # in bfloat16, to train the first trials well on all folds
_FLOAT32_SLOWNESS = 3
_LEAST_HELD_OUT = 2000  # rows, for one fold to be enough to weigh the trials and score them


def are_wanted(flags: ClassifySettings) -> bool:
    """Whether there is a time limit, and the flags neither name a recipe nor imply one."""
    if not flags.time_limit or not flags.finish:
        return False
    if flags.recipe != "auto" or flags.crop_size or flags.trained_stages or flags.learning_flags:
        return False
    return catalogue.choose(flags.backbone, flags.weights).pretrained


def _seconds_for_all_folds(rows: int, hardware: Hardware) -> float:
    """Not timed, so that the same command on the same machine plans the same folds."""
    if hardware.gpus:
        return 0
    slowness = _FLOAT32_SLOWNESS if hardware.precision == "float32" else 1
    return rows * _CORE_SECONDS_A_ROW * slowness / machine.CORES


class TrialsJob(ClassifyJob):
    """Its `config` is that of the default recipe, which the trials vary."""

    has_trials = True

    def __init__(self, flags: ClassifySettings, inputs: Inputs) -> None:
        super().__init__(flags, inputs)
        self.settings = flags  # what they leave open differs from trial to trial
        rows = len(self.data.ids)
        is_short = (flags.time_limit or 0) < _seconds_for_all_folds(rows, inputs.hardware)
        # Many rows and little time: that goes to one fine-tune, and not to frozen features.
        self.is_hurried = is_short and rows >= _LEAST_HELD_OUT * flags.folds
        if self.is_hurried:
            self.flags = flags.keeping({"second_backbone": "none"}, ["second_backbone"])
        if self.is_hurried and flags.only_folds in ((), (0,)):
            self.settings = replace(flags, only_folds=(0,))
            note = "only fold 0, since one well-trained network beats several starved ones"
            finding = Finding("Plan", note)
            self.findings = [*self.findings, finding]
            inputs.findings.append(finding)  # which the trials show

    def plan(self) -> str:
        return (
            f"ever stronger recipes for {self.flags.time_limit:,.0f} s, starting with "
            f"{self.config.network.backbone.name}, and then their ensemble; "
            f"scored by {self.config.scoring.metric.name}"
        )

    def trials(self) -> Sequence[Trial]:
        if (self.flags.time_limit or 0) < _SECONDS_FOR_PILOT:
            plans = [replace(self.flags, recipe=recipe) for recipe in ("probe", "fast")]
        else:
            first = self.piloted()
            if first.recipe == "auto":  # the images were too few for a pilot
                first = replace(first, recipe=self.config.network.recipe)
            plans = [first, *(self._flags_of(step, first) for step in self._steps_after(first))]
        trials = []
        for number, flags in enumerate(dict.fromkeys(plans)):
            name = f"{number}_{flags.recipe}_{flags.backbone.rpartition('/')[2]}"
            job = partial(self._trial_job, flags, number > 0)
            leaves_time = flags.recipe == "middle" and number in (1, 2) and not self.is_hurried
            share = _FINE_TUNE_SHARE if leaves_time else 1.0
            trials.append(Trial(name, _COSTS[flags.recipe], job, share))
        return trials

    def _steps_after(self, first: ClassifySettings) -> list[_Step]:
        """The lines take turns. One that the pilot did not favour starts later, or not at all."""
        favours_training = first.recipe != "fast"
        delays = {
            _FINE_TUNES: 0 if favours_training else 0.5,
            _FROZEN: 2 if favours_training else 1,
        }
        if catalogue.SECOND in (first.backbone, first.second_backbone):
            delays[_SECOND_BACKBONE] = -0.1
        turns = {step: delay + n for line, delay in delays.items() for n, step in enumerate(line)}
        steps = sorted(turns, key=turns.__getitem__)
        if self.inputs.hardware.gpus:  # where all are full, and the first has been trained
            return [step for step in steps if step[1:] != (catalogue.DEFAULT, 1)]
        can_train = pilot.can_train(self.flags, self.config)
        return [step for step in steps if can_train or step.recipe != "middle"]

    def _flags_of(self, step: _Step, first: ClassifySettings) -> ClassifySettings:
        recipe = "full" if self.inputs.hardware.gpus else step.recipe
        flags = replace(self.flags, recipe=recipe, image_size=first.image_size)
        flags = replace(flags, second_backbone="auto", second_size=None)
        if flags.backbone == catalogue.DEFAULT and flags.weights == "auto":
            flags = replace(flags, backbone=step.backbone)
        _, config = defaults.resolve(flags, self.data, self.inputs.hardware)
        if not self.flags.image_size:
            sides = config.records.image_size
            if flags.backbone == first.second_backbone and first.second_size:
                sides = parse_size("second_size", first.second_size)
            flags = replace(flags, image_size=spell_size(pilot.zoomed(sides, step.zoom)))
        if flags.backbone == catalogue.SECOND and not flags.orientations:
            most = 1 if recipe == "probe" else _SLOW_VIEWS
            flags = replace(flags, orientations=min(config.records.views, most))
        if recipe == "middle" and not (flags.epochs or flags.passes):
            longer = _LONGER * (2 if self.is_hurried else 1)
            passes = max(longer * config.training.epochs, 1)  # every view at least once
            flags = replace(flags, epochs=passes * config.records.views)
        if recipe == "middle" and flags.dropped_stages is None and first.recipe == "fast":
            flags = replace(flags, dropped_stages=0.5)  # the later stages were found useful
        return flags

    def _trial_job(
        self,
        flags: ClassifySettings,
        optional: bool,
        run: Run,
        folds: Sequence[int],
        budget: Budget,
    ) -> Job:
        flags = replace(flags, run=run.path, only_folds=tuple(folds))
        return TimedJob(flags, self.inputs, self.flags).within(run, budget, optional)

    def blender(self, trials: Sequence[Run]) -> Blender:
        from tfcomp.tasks.classify.ensembling import ClassBlender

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
