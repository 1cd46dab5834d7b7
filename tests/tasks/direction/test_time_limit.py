"""What a time limit keeps back from training, on a clock that only the network advances."""

from types import SimpleNamespace

import numpy as np
import pytest

from tfcomp import api
from tfcomp.tasks.direction import fitting, predictor
from tfcomp.tasks.direction.settings import DirectionSettings
from tfcomp.tasks.direction.simulate import simulate
from tfcomp.tasks.direction.training import DirectionJob
from tfcomp.workflow.planning import Budget


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    folder = tmp_path_factory.mktemp("more_events")
    simulate(folder, train=3000, test=10)
    return folder


@pytest.mark.parametrize("long_pulses", [0, 512])
def test_the_time_for_held_out_events_is_little_more_than_they_take(
    events, long_pulses, tmp_path, monkeypatch
):
    spent = []

    def encode(pulses):
        size, length, _ = pulses.shape
        spent.append(size * length * (1 + length / 200))
        return predictor.Encoded(*np.zeros((len(predictor.Encoded._fields), size, 1)))

    monkeypatch.setattr(predictor, "traced", lambda _: encode)
    monkeypatch.setattr(fitting, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    flags = DirectionSettings(events=events, folds=2, width=32, depth=1, long_pulses=long_pulses)
    fitter = DirectionJob(flags).start(api.Run(tmp_path), Budget(1000))

    spent.clear()
    for limit in filter(None, (fitter.config.max_pulses, long_pulses)):
        fitter._encode_held_out(0, limit)
    assert sum(spent) < fitter.costs.held_out < 1.6 * sum(spent)
