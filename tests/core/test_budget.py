import math

import pytest

from tfcomp.core import budget
from tfcomp.core.errors import InputError
from tfcomp.core.settings import TrainSettings


@pytest.mark.parametrize(
    ("text", "seconds"), [(45, 45), ("90s", 90), ("30m", 1800), ("1h30m", 5400), ("1.5H", 5400), ("2 min", 120)]
)
def test_times_as_people_write_them(text, seconds):
    assert TrainSettings(time_limit=text).time_limit == seconds


@pytest.mark.parametrize("text", ["soon", "-5", "0", "inf", "m"])
def test_other_times_are_refused(text):
    with pytest.raises(InputError, match="--time_limit"):
        TrainSettings(time_limit=text)


def test_folds_share_the_time_and_go_when_it_is_short(monkeypatch):
    monkeypatch.setattr(budget.time, "perf_counter", lambda: 0)

    def seconds(limit, fold, done):
        return budget.FoldClock(
            budget.Budget().part(limit), [0, 1, 2], each=2, later=3, closing=10, least=5
        ).training_seconds(fold, done)

    assert [seconds(100, 0, 0), seconds(100, 2, 2), seconds(35, 0, 0)] == [25, 79, 7.5]
    assert seconds(20, 1, 1) is None and seconds(1, 0, 0) < 0
    assert budget.FoldClock(budget.Budget(), [0]).training_seconds(0, 0) == math.inf
