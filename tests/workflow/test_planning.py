import math

import pytest

from tfcomp.core.errors import InputError
from tfcomp.core.settings import TrainSettings
from tfcomp.workflow.planning import FoldCosts, training_seconds


@pytest.mark.parametrize(
    ("text", "seconds"),
    [(45, 45), ("90s", 90), ("30m", 1800), ("1h30m", 5400), ("1.5H", 5400), ("2 min", 120)],
)
def test_times_as_people_write_them(text, seconds):
    assert TrainSettings(time_limit=text).time_limit == seconds


@pytest.mark.parametrize("text", ["soon", "-5", "0", "inf", "m"])
def test_other_times_are_refused(text):
    with pytest.raises(InputError, match="--time_limit"):
        TrainSettings(time_limit=text)


def test_folds_share_the_time_and_go_when_it_is_short():
    costs = FoldCosts(held_out=2, test=3, closing=10, least_training=5)

    def seconds(left, waiting, done):
        return training_seconds(costs, left, waiting, done, seconds_so_far=0)

    assert [seconds(100, 3, 0), seconds(100, 1, 2), seconds(35, 3, 0)] == [25, 79, 7.5]
    assert seconds(20, 2, 1) is None
    assert seconds(1, 3, 0) < 0
    assert seconds(math.inf, 3, 0) == math.inf


def test_a_fold_that_comes_first_takes_what_it_needs():
    costs = FoldCosts(held_out=10, first_come=True)
    assert training_seconds(costs, 100, waiting=5, done=0, seconds_so_far=0) == 90
    assert training_seconds(costs, 60, waiting=4, done=1, seconds_so_far=40) == 50
    assert training_seconds(costs, 45, waiting=4, done=1, seconds_so_far=40) is None
