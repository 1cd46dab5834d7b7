"""The result of a run that reads columns: its score, and what images and columns give alone."""

from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np

from tfcomp import blend
from tfcomp.blend.columns import ColumnStack
from tfcomp.inputs import findings
from tfcomp.inputs.findings import Finding
from tfcomp.runs.run import Run
from tfcomp.scoring.folds import link
from tfcomp.tasks.classify import stage
from tfcomp.tasks.classify.columns import RowInputs, TrainingColumns
from tfcomp.tasks.classify.config import ScoringConfig
from tfcomp.tasks.classify.model import Rows
from tfcomp.tasks.classify.scoring import CrossFit, Tuner, store_result
from tfcomp.workflow.results import Result


def store(
    run: Run,
    source: TrainingColumns,
    all_images: Rows,
    of_images: CrossFit,
    config: ScoringConfig,
    model: Mapping[str, object],
) -> Result:
    """Fit the stage to the images of the folds that were trained, and then the decision."""
    metric = config.metric
    held_out = np.isin(all_images.folds, run.done_folds())
    features, pools = source.read()
    pools = link(int(held_out.sum()), pools[held_out].tolist())
    all_rows = all_images
    firsts = np.arange(len(pools))
    if source.columns.image_columns:
        all_rows = _one_for_each_key(all_images, source)
        firsts = np.unique(pools)

    tuner = Tuner(all_rows[np.isin(all_rows.folds, run.done_folds())], config)
    stack = ColumnStack(metric.multilabel, median=metric.loss == "absolute_error")
    inputs = RowInputs(features[held_out], pools)
    truth = tuner.rows.truth
    fitted = stage.fit(
        stack, source.columns, of_images.probabilities, inputs, firsts, truth, tuner.parts
    )
    if fitted.columns:
        fitted.stack.save(run.path / "columns.npz")
        model = {**model, "columns": asdict(fitted.columns)}

    def scored(probabilities: np.ndarray) -> CrossFit:
        return tuner.cross_fit(blend.Average(), probabilities[None])

    cross_fit = scored(fitted.probabilities)
    sources = {"one image": float(of_images.scores.mean())} if source.columns.key else {}
    sources |= {name: float(scored(own).scores.mean()) for name, own in fitted.sources.items()}
    if source.columns.features:
        sources["both"] = float(cross_fit.scores.mean())
    if source.columns.key and not source.columns.image_columns:
        _note_pooling(run, source.columns.key, is_kept=bool(fitted.columns.key))

    _, decision = tuner.fit(blend.Average(), fitted.probabilities[None])
    result = store_result(run, metric.schema, tuner, all_rows, cross_fit, decision, model)
    return replace(result, details={**result.details, "sources": sources})


def _one_for_each_key(images: Rows, source: TrainingColumns) -> Rows:
    firsts = np.unique(source.pools())
    rows = images[firsts]
    return replace(rows, ids=source.keys()[firsts], groups=link(len(firsts), rows.groups.tolist()))


def _note_pooling(run: Run, key: str, is_kept: bool) -> None:
    verdict = "helps, so each answer uses them all" if is_kept else "does not help, and is left out"
    finding = Finding("Columns", f"out of fold, pooling the images of a {key!r} {verdict}")
    findings.show([finding])
    findings.save(run.path, [*findings.load(run.path), finding])
