"""What a task supplies. The rest of this package does everything else, the same way for all tasks.

Task.prepare  -> Job -> split -> FoldFitter, once a fold -> Result    `training.py`
Task.blender  -> Blender -> Result                                    `ensembling.py`
Task.open     -> Model -> Prediction, or an exported folder           `using.py`
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from tfcomp.core.options import Settings
from tfcomp.core.settings import EnsembleSettings, PredictSettings, TrainSettings
from tfcomp.inputs.findings import Finding
from tfcomp.runs.run import Run
from tfcomp.workflow.planning import Budget, FoldCosts

if TYPE_CHECKING:  # a command's help needs only the settings
    from tfcomp.reporting.exhibits import Exhibit
    from tfcomp.workflow.ensembling import Blender
    from tfcomp.workflow.model import Model
    from tfcomp.workflow.results import Result


class FoldFitter(ABC):
    """Builds what the folds share once, and then fits one fold after another."""

    costs: FoldCosts = FoldCosts()

    @abstractmethod
    def fit(self, fold: int, seconds: float) -> Mapping[str, ArrayLike] | None:
        """Train for at most `seconds`, which may be infinite, and store the fold's model.

        Returns the arrays that `Run.fold_result` is to give back, or None if this fold and those
        after it are not worth training.
        """


@dataclass(frozen=True)
class Trial:
    """One of several recipes to spend a time limit on. Those that finish are ensembled."""

    name: str
    cost: float  # the time that must be left for it, in multiples of the average trial so far
    # From the trial's folder, its folds and its budget. InputError means that it does not fit.
    job: Callable[[Run, Sequence[int], Budget], Job]
    share: float = 1.0  # the most that it may take of the time that is left


class Job(ABC):
    """A training job whose input has been read and checked. Nothing has been written yet."""

    settings: TrainSettings  # as run.flags will record them, with nothing left open
    fingerprints: Mapping[str, str]  # of the inputs, each named by a plural noun
    findings: Sequence[Finding]  # how the input was read, and the plan
    has_trials = False  # whether it spends its time limit on several recipes

    def folds(self) -> Sequence[int]:
        """All the folds that the run can have, in the order in which to train them."""
        return range(self.settings.folds)

    def split(self, run: Run | None) -> Sequence[Finding]:
        """Settle each row's fold, if that takes work. A run keeps its split; `check` has no run."""
        return ()

    def within(self, run: Run, budget: Budget) -> Job:
        """This job, made smaller if the time limit needs it."""
        return self

    def trials(self) -> Sequence[Trial]:
        """Recipes to train in this job's place, if it `has_trials`. Choosing them may take work."""
        raise NotImplementedError

    def blender(self, trials: Sequence[Run]) -> Blender:
        """The ensemble of the trials that finished."""
        raise NotImplementedError

    @abstractmethod
    def start(self, run: Run, budget: Budget) -> FoldFitter:
        """Called only if some fold is still to be trained."""

    @abstractmethod
    def finish(self, run: Run, budget: Budget) -> Result:
        """Fit what comes after the folds, such as thresholds, and score the held-out rows."""

    @abstractmethod
    def write_test(self, run: Run) -> None:
        """Predict the test rows, if there are any, and write the submission.

        The run's `Model` can be opened by now.
        """


class Task[Train: TrainSettings, Predict: PredictSettings, Ensemble: EnsembleSettings](ABC):
    """One kind of problem. Its module loads at every start, so its methods import what they use."""

    name: str
    train_settings: type[Train]
    predict_settings: type[Predict]
    ensemble_settings: type[Ensemble]
    shard_settings: type[Settings] | None = None
    blends_tables = False  # whether an ensemble's members can be other tools' predictions

    @abstractmethod
    def accepts(self, flags: Mapping[str, object]) -> bool:
        """Whether the flags given to `train` describe this task's input."""

    @abstractmethod
    def prepare(self, settings: Train) -> Job:
        """Read and check the input, and resolve the settings. It does not load TensorFlow."""

    @abstractmethod
    def open(self, run: Run) -> Model[Predict]: ...

    @abstractmethod
    def blender(self, settings: Ensemble) -> Blender: ...

    def explain(self, run: Run) -> list[Exhibit]:
        """What a report shows of one run, beside what it shows of all."""
        return []

    def shard(self, settings: Any) -> Path:
        """Write records ahead of training. `settings` are of the type `shard_settings`."""
        raise NotImplementedError


type AnyTask = Task[Any, Any, Any]
