import math

import numpy as np
from sklearn.metrics import roc_auc_score

from tfcomp.tasks.tables.boosting import Learner, predict
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.target import Target


def test_tuning_that_runs_out_of_time_does_not_leave_the_final_model_half_trained():
    random = np.random.default_rng(0)
    x = random.normal(size=(9000, 25)).astype(np.float32)
    y = (x.sum(axis=1) + random.logistic(size=len(x)) > 0).astype(float)
    features = [Feature("value", column=f"x{number}") for number in range(x.shape[1])]
    target = Target("y", "binary", ["0", "1"], timed=False)
    learner = Learner(features, x, y, target, seed=0)
    train, validation, test = np.split(np.arange(len(x)), 3)

    (hurried,) = learner.tune(train, validation, seconds=0)
    booster = learner.fit(train, hurried, 0, math.inf).booster
    assert roc_auc_score(y[test], predict([booster], target, x, test, 1)[:, 0]) > 0.91
