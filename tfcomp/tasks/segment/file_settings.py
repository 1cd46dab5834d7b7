"""The flags that say how masks are read, and which files a prediction is written to."""

from dataclasses import dataclass
from pathlib import Path

from tfcomp.core.options import option, place
from tfcomp.core.settings import ProbabilitySettings
from tfcomp.images.settings import ImageSettings, NewImageSettings
from tfcomp.inputs.settings import IdSettings, LabelFileSettings

TOOLS = {"coco": "COCO", "labelme": "LabelMe", "yolo": "YOLO"}


@dataclass(frozen=True, kw_only=True)
class MaskSettings(IdSettings, LabelFileSettings, ImageSettings):
    title = "masks"
    masks: Path | None = place(
        "A COCO JSON file, or a folder of mask images, YOLO text files or LabelMe files that are "
        "named like the images. It may be the folder of the images."
    )
    class_names: Path | None = place(
        "A file that names YOLO's classes or the values of mask images, if it is not found beside "
        "them: YAML, a name a line, a CSV of number and name, or CVAT's labelmap.txt."
    )
    mask_values: str = option(
        "auto",
        "What the pixels of mask files mean. binary: there is one kind of defect. classes: each "
        "value or colour other than the background is a class. indices: each palette index is a "
        "class, whatever its colour.",
        choices=("auto", "binary", "classes", "indices"),
        shapes_result=False,
    )
    background: str = option(
        "auto",
        "The value, colour or class that means no defect, such as 2 or white.",
        shapes_result=False,
    )
    unsure_value: str = option(
        "auto",
        "The value, colour or class of the pixels that the loss and the score ignore, or none.",
        shapes_result=False,
    )
    without_mask: str = option(
        "auto",
        "How to treat images that have no mask file or row. clean: they have no defect. "
        "leave_out: they are not annotated yet.",
        choices=("auto", "clean", "leave_out"),
        shapes_result=False,
    )
    without_image: str = option(
        "refuse",
        "How to treat mask files and annotations whose image is not in --images.",
        choices=("refuse", "leave_out"),
        shapes_result=False,
    )
    boxes: str = option(
        "auto",
        "How to treat COCO's, YOLO's and LabelMe's boxes that have no outline. fill: the whole box "
        "is a defect. unsure: the loss and the score ignore it.",
        choices=("auto", "fill", "unsure"),
        shapes_result=False,
    )
    line_width: int = option(
        10,
        "The width in pixels of LabelMe's lines and points.",
        least=1,
        below=1000,
        shapes_result=False,
    )
    mask_column: str = option(
        "", "The column of --labels that holds the masks.", shapes_result=False
    )
    class_column: str = option(
        "",
        "The column of --labels that holds each mask's class, or none if there is one class.",
        shapes_result=False,
    )
    mask_format: str = option(
        "auto",
        "What the numbers in --labels mean. runs: pairs of start and length. counts: alternating "
        "lengths of background and defect. polygons: x and y of each corner. boxes_xywh and "
        "boxes_xyxy: rectangles, which are filled. coco, labelme and yolo: the files to read, "
        "if a folder holds several kinds.",
        choices=("auto", "runs", "counts", "polygons", "boxes_xywh", "boxes_xyxy", *TOOLS),
        shapes_result=False,
    )
    run_order: str = option(
        "auto",
        "Whether run lengths go down the columns or along the rows.",
        choices=("auto", "columns", "rows"),
        shapes_result=False,
    )
    run_start: str = option(
        "auto",
        "Whether run lengths number the pixels from 0 or from 1.",
        choices=("auto", "0", "1"),
        shapes_result=False,
    )
    mask_folders: str = option(
        "auto",
        "Whether the subfolders of --masks are classes, or repeat the subfolders of --images.",
        choices=("auto", "classes", "nested"),
        shapes_result=False,
    )
    masks_fit: str = option(
        "auto",
        "For images with an EXIF orientation: whether the masks fit them as they are shown or as "
        "they are stored.",
        choices=("auto", "shown", "stored"),
        shapes_result=False,
    )

    @property
    def source(self) -> Path:
        """Where the masks are."""
        return self.labels or self.required("masks")


@dataclass(frozen=True, kw_only=True)
class SegmentPredictSettings(NewImageSettings, ProbabilitySettings):
    title = "masks"
    masks: Path | None = place(
        "A new folder for the masks as PNG files, with a subfolder for each class.", "output folder"
    )
    index_masks: Path | None = place(
        "A new folder for one PNG file for each image, whose pixels are class numbers.",
        "output folder",
    )
    defects: Path | None = place(
        "A CSV to write with a row for each defect: image, class, box, area, length and "
        "confidence.",
        "output file",
    )
    coco: Path | None = place("A COCO JSON file to write the defects to.", "output file")
    overlays: Path | None = place(
        "A new folder for the images with their predicted masks drawn on them.", "output folder"
    )
