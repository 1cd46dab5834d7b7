"""What LightGBM minimises for each metric, and how the models of two objectives are mixed."""

from collections.abc import Callable

import numpy as np

from tfcomp.scoring.regression import Quantile, Tweedie, tweedie_deviances
from tfcomp.tasks.tables.target import Target

# The squared error, with a linear model in each leaf. A constant leaf cannot follow the few
# largest customers, who make most of the squared error.
LINEAR = "linear"
DESCRIPTIONS = {
    "binary": "the log loss",
    "multiclass": "the log loss",
    "regression": "the squared error",
    LINEAR: "the squared error with linear leaves",
    "regression_l1": "the absolute error",
    "quantile": "the pinball loss",
    "tweedie": "the Tweedie deviance",
}
_BY_LOSS = {"absolute_error": "regression_l1", "quantile": "quantile", "tweedie": "tweedie"}
_MAX_LINEAR_ROWS = 200_000  # linear leaves need the values as well as their bins, and one thread
_POWER = 1.3  # of Tweedie's variance, where the metric names none
_SHARE_PRIOR = 0.3  # how far from an even mix the best one is expected to be
type Link = Callable[[np.ndarray], np.ndarray]


def to_try(target: Target) -> list[str]:
    """One objective, or two whose models are mixed. Features are chosen by the first."""
    metric = target.metric.inner
    if target.classes:
        return [target.problem]
    if metric.loss in _BY_LOSS:
        return [_BY_LOSS[metric.loss]]
    if metric.logarithmic:
        return ["regression"]
    first = "tweedie" if target.long_tailed else "regression"
    second = LINEAR if target.rows <= _MAX_LINEAR_ROWS else "regression"
    return list(dict.fromkeys([first, second]))


def _power(target: Target) -> float:
    metric = target.metric.inner
    return metric.power if isinstance(metric, Tweedie) else _POWER


def parameters(objective: str, target: Target, y: np.ndarray, penalty: float) -> dict[str, object]:
    """LightGBM's, for a model of these labels. `penalty` shrinks a leaf as so many rows would."""
    metric = target.metric.inner
    if objective == LINEAR:
        return {"objective": "regression", "lambda_l2": penalty, "linear_lambda": 1 + len(y) / 500}
    if objective == "tweedie" and not y.any():  # LightGBM would refuse
        objective = "regression"
    found: dict[str, object] = {"objective": objective, "lambda_l2": penalty}
    if objective == "tweedie":
        # A row's weight in a leaf grows with the target's unit. These keep the unit from mattering.
        weight = y.mean() ** (2 - _power(target))
        found["tweedie_variance_power"] = _power(target)
        found["lambda_l2"] = 0.1 * penalty * weight
        found["min_sum_hessian_in_leaf"] = 1e-3 * weight
    if isinstance(metric, Quantile):
        found["alpha"] = metric.share
    return found


def labels(target: Target, y: np.ndarray) -> np.ndarray:
    """As the models learn them."""
    return np.log1p(y) if target.metric.inner.logarithmic else y


def identity(raw: np.ndarray) -> np.ndarray:
    return raw


def sigmoid(raw: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-raw))


def softmax(raw: np.ndarray) -> np.ndarray:
    odds = np.exp(raw - raw.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def link(objective: str, target: Target) -> Link:
    """From the sums of a model's trees to its outputs, both `(rows, outputs)`."""
    if target.metric.inner.logarithmic:
        return np.expm1
    links: dict[str, Link] = {"binary": sigmoid, "multiclass": softmax, "tweedie": np.exp}
    return links.get(objective, identity)


def loss(objective: str, target: Target, y: np.ndarray, outputs: np.ndarray) -> float:
    """What the objective minimises. On a few rows, it is steadier than the metric."""
    if target.classes:
        return target.log_loss(y, outputs)
    if objective == "tweedie":
        return float(tweedie_deviances(y, outputs[:, 0], _power(target)).mean())
    if objective in ("regression", LINEAR):
        return float(((labels(target, y) - labels(target, outputs[:, 0])) ** 2).mean())
    return target.metric.score(y[:, None], outputs)


def first_share(errors: np.ndarray, gaps: np.ndarray) -> float:
    """The share of the models that the first objective should have, in quarters.

    `errors` are the labels less an even mix's predictions, and `gaps` are the first objective's
    predictions less the second's. The least-squares share is shrunk towards a half by its standard
    error, which is large if a few rows decide it. It is never less, since linear leaves can
    extrapolate wildly on rows unlike any that were held out.
    """
    spread = (gaps**2).sum()
    if not spread:
        return 0.5
    shift = (gaps * errors).sum() / spread
    variance = ((gaps * (errors - shift * gaps)) ** 2).sum() / spread**2
    share = 0.5 + shift * _SHARE_PRIOR**2 / (_SHARE_PRIOR**2 + variance)
    return float(np.clip(round(4 * share) / 4, 0.5, 1))
