"""A folder of images to predict, and what `predict` returns for it."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tfcomp.images.bands import Bands
from tfcomp.images.decode import ImageFile
from tfcomp.images.new_images import NewImages
from tfcomp.inputs.findings import Finding
from tfcomp.inputs.ids import ids_for
from tfcomp.inputs.schema import Schema
from tfcomp.scoring.classification import ClassMetric
from tfcomp.tasks.classify import submission
from tfcomp.tasks.classify.columns import TableLines
from tfcomp.tasks.classify.new_rows import RowSource
from tfcomp.tasks.classify.settings import ClassifyPredictSettings


@dataclass(frozen=True)
class ImagesToPredict:
    layout: submission.Layout
    images: list[ImageFile]  # in the order of the submission's rows
    findings: list[Finding]
    firsts: np.ndarray  # each row's first image
    source: TableLines | None = None  # if the rows come from a table


def read_images_to_predict(
    folder: Path,
    schema: Schema,
    metric: ClassMetric,
    bands: Bands,
    sample: Path | None,
    id_column: str,
    rows: RowSource,
    for_folds: bool = False,
) -> ImagesToPredict:
    listed = NewImages.list_folder(folder)
    found = rows.read(listed, schema, id_column)
    if found is None:
        ids = ids_for(listed.names, schema.suffixed_ids)
        layout = submission.plan(schema, metric, listed.names, ids, sample, id_column)
        images = listed.read(layout.rows, bands, for_folds)
        return ImagesToPredict(layout, images, listed.findings(layout.rows), np.arange(len(images)))

    table, matched = found
    layout = submission.plan(schema, metric, matched.ids, matched.ids, sample, id_column)
    place_of_row = np.full(len(matched.ids), -1)
    place_of_row[layout.rows] = np.arange(len(layout.rows))
    places = place_of_row[matched.rows]
    order = np.argsort(places, kind="stable")[(places < 0).sum() :]
    firsts = np.unique(places[order], return_index=True)[1]
    used = matched.images[order]
    findings = listed.findings(used, "the sample submission" if sample else table.path.name)
    if rows.path:
        findings.append(Finding("Files", f"{table.path.name}: {len(firsts):,} rows to predict"))
    source = TableLines(table, matched.lines[order])
    return ImagesToPredict(layout, listed.read(used, bands, for_folds), findings, firsts, source)


@dataclass(frozen=True)
class ClassPrediction:
    probabilities: np.ndarray  # (images, classes); for numbers, the numbers in their units
    chosen: np.ndarray  # booleans (images, classes)
    schema: Schema
    layout: submission.Layout = field(repr=False)

    @property
    def ids(self) -> list[str]:
        return self.layout.ids

    @property
    def classes(self) -> list[str]:
        return self.schema.classes

    @property
    def values(self) -> np.ndarray:
        """The better name for `probabilities`, where the targets are numbers."""
        return self.probabilities

    def __len__(self) -> int:
        return len(self.ids)

    def write(self, settings: ClassifyPredictSettings) -> None:
        if settings.output:
            self.layout.write(settings.output, self.schema, self.probabilities, self.chosen)
        if settings.probabilities:
            id_heading = self.layout.header[0]
            table = submission.by_class(self.schema, self.ids, id_heading, probabilities=True)
            table.write(settings.probabilities, self.schema, self.probabilities, self.chosen)
