"""TensorBoard files, written without TensorFlow."""

import io
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import metadata, plugin_data_pb2

from tfcomp.core import files, tfrecord
from tfcomp.runs.run import Run


class Board:
    """One of TensorBoard's runs. TensorBoard's own writers would load TensorFlow."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._events = folder / f"events.out.tfevents.{time.time_ns()}.tfcomp"

    @classmethod
    def summary(cls, run: Run, metrics: Mapping[str, Any]) -> Board:
        """The board of a whole run, with its settings and scores."""
        board = cls(run.path / "tensorboard" / "summary")
        files.remove(board.folder)  # an earlier summary may cover fewer folds
        board.settings(run.identity["settings"])
        metric = metrics["metric"]
        scores = metrics["scores"] | {metric: metrics["oof"]}
        board.scalars(0, {f"oof/{name}": value for name, value in scores.items()})
        methods = metrics.get("comparison", {})
        board.scalars(0, {f"methods/{name}": row["score"] for name, row in methods.items()})
        for fold, score in zip(metrics["fold_numbers"], metrics["folds"], strict=True):
            board.scalars(fold, {f"by_fold/{metric}": score})
        return board

    def _add(self, summary: Summary, step: int = 0) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        event = Event(wall_time=time.time(), step=step, summary=summary)
        with self._events.open("ab") as file:
            file.write(tfrecord.frame(event.SerializeToString()))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        entries = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._add(Summary(value=entries), step)

    def settings(self, flags: Mapping[str, str]) -> None:
        start = plugin_data_pb2.HParamsPluginData()
        for name, text in flags.items():
            start.session_start_info.hparams[name].string_value = text
        value = Summary.Value(
            tag=metadata.SESSION_START_INFO_TAG,
            metadata=metadata.create_summary_metadata(start),
            tensor=metadata.NULL_TENSOR,
        )
        self._add(Summary(value=[value]))

    def image(self, tag: str, pixels: np.ndarray) -> None:
        """uint8 `(height, width, 3)`."""
        png = io.BytesIO()
        Image.fromarray(pixels).save(png, "PNG", compress_level=1)
        height, width, _ = pixels.shape
        image = Summary.Image(
            height=height, width=width, colorspace=3, encoded_image_string=png.getvalue()
        )
        self._add(Summary(value=[Summary.Value(tag=tag, image=image)]))

    def projector(self, vectors: np.ndarray, notes: Mapping[str, Sequence[str]]) -> None:
        """Vectors `(rows, width)`, with two or more columns of notes on them."""
        lines = [list(notes), *zip(*notes.values(), strict=True)]
        cells = ["\t".join(" ".join(cell.split()) or "-" for cell in line) + "\n" for line in lines]
        files.write_text(self.folder / "metadata.tsv", "".join(cells))
        with files.atomic(self.folder / "code_vectors.bytes") as partial:
            vectors.astype("<f4").tofile(partial)
        files.write_text(
            self.folder / "projector_config.pbtxt",
            'embeddings { tensor_name: "code_vectors" tensor_path: "code_vectors.bytes" '
            'metadata_path: "metadata.tsv" '
            f"tensor_shape: {len(vectors)} tensor_shape: {vectors.shape[1]} }}\n",
        )
