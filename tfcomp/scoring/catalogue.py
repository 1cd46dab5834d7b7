"""The metrics that `--metric` names. A new one is a `ClassMetric`, and one entry in `METRICS`."""

from collections.abc import Sequence

from tfcomp.core.errors import InputError
from tfcomp.inputs.schema import Kind, Schema
from tfcomp.scoring import classification, confusion, ranking, regression
from tfcomp.scoring.classification import ClassMetric
from tfcomp.scoring.custom import CustomMetric

METRICS: list[type[ClassMetric]] = [
    classification.FBeta,
    classification.Accuracy,
    classification.LogLoss,
    confusion.BinaryFBeta,
    confusion.MacroFBeta,
    confusion.MicroFBeta,
    confusion.BalancedAccuracy,
    confusion.Matthews,
    confusion.QuadraticKappa,
    ranking.MeanAuc,
    ranking.AveragePrecision,
    ranking.MapAtK,
    ranking.TopK,
    regression.Rmse,
    regression.Mse,
    regression.Mae,
    regression.Rmsle,
    regression.R2,
    CustomMetric,
]
# LightGBM has objectives for these, and the networks have none.
TABLE_METRICS: list[type[ClassMetric]] = [*METRICS, regression.Quantile, regression.Tweedie]
_DEFAULTS: dict[Kind, str] = {"classes": "log_loss", "tags": "f2", "numbers": "rmse"}
_DESCRIPTIONS: dict[Kind, str] = {
    "classes": "one class a row",
    "tags": "multi-label data",
    "numbers": "numbers",
}
_ALIASES = {
    "logloss": "log_loss",
    "roc_auc": "auc",
    "mean_column_auc": "auc",
    "matthews": "mcc",
    "quadratic_weighted_kappa": "qwk",
    "mcrmse": "rmse",
    "mean_squared_error": "mse",
}


def _spelt(name: str) -> str:
    return name if CustomMetric.has_name(name) else _ALIASES.get(name.lower(), name.lower())


def metric_class(name: str, among: Sequence[type[ClassMetric]] = ()) -> type[ClassMetric] | None:
    """What a name says before the labels are read. None for auto."""
    name = _spelt(name)
    among = among or METRICS
    found = next((metric for metric in among if metric.has_name(name)), None)
    if found is None and name != "auto":
        choices = ", ".join(metric.spelling for metric in among)
        raise InputError(f"--metric={name} is unknown. Expected one of {choices}.")
    return found


def metric_for(name: str, schema: Schema, among: Sequence[type[ClassMetric]] = ()) -> ClassMetric:
    """The metric that `--metric` names, if it fits the target."""
    name = _spelt(name)
    among = among or METRICS
    if name == "auto":
        name = _DEFAULTS[schema.kind]
    fitting = [metric for metric in among if metric.fits(schema)]
    for metric in fitting:
        if metric.has_name(name):
            return metric(name, schema)
    choices = ", ".join(metric.spelling for metric in fitting)
    raise InputError(f"--metric={name} does not fit {_DESCRIPTIONS[schema.kind]}: use {choices}.")


def metric_named(metric: str | ClassMetric, multilabel: bool) -> ClassMetric:
    """For plain arrays, whose classes have no names."""
    return metric_for(metric, Schema([], multilabel)) if isinstance(metric, str) else metric
