"""Which files hold the masks, in which format, and which image each belongs to."""

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfcomp.core import archives
from tfcomp.core.errors import InputError, listing
from tfcomp.images import decode
from tfcomp.inputs.findings import Finding, left_out
from tfcomp.inputs.ids import IdIndex, without_suffix
from tfcomp.inputs.reader import format_of
from tfcomp.tasks.segment.file_settings import TOOLS, MaskSettings

JSON = (".json", ".jsonl", ".geojson")
_YAML = (".yaml", ".yml")
_JPEG = (".jpg", ".jpeg", ".jpe", ".jfif")
_MASK_SUFFIX = re.compile(r"[_. -](mask|label|gt|seg|segmentation)$", re.IGNORECASE)
_MASK_PREFIX = re.compile(r"(?<![^/])(mask|label|gt)[_-](?=[^/]+$)", re.IGNORECASE)
_MASK_FOLDER = re.compile(
    r"(?<![^/])(masks?|labels?|gt|ground.?truth|annotations?|SegmentationClass)/", re.IGNORECASE
)
_IMAGE_FOLDER = re.compile(r"(?<![^/])(images?|imgs?|JPEGImages)/", re.IGNORECASE)
# In Pascal VOC's layout: masks of instances, and other renderings of SegmentationClass.
_OTHER_MASKS = re.compile(r"(?<![^/])Segmentation(Object\w*|Class\w+)/")
_YOLO_LINE = re.compile(r"\s*\d+(\.0*)?([ \t]+[-+.\deE]+){4}")
_FORMATS = "mask images, COCO JSON, YOLO text files or LabelMe JSON"


@dataclass(frozen=True)
class Source:
    kind: str  # "table", "pictures", or one of `TOOLS`
    folder: Path
    files: list[str]  # paths within the folder
    skipped: Sequence[str] = ()
    beside: bool = False  # whether the masks are pictures in the folder of the images

    @property
    def paths(self) -> list[Path]:
        return [self.folder / name for name in self.files]


def read_text(path: Path, errors: str = "strict") -> str:
    """A file, which may lie in a zip, in UTF-8 or in PowerShell's UTF-16."""
    try:
        data = archives.read_bytes(path)
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if is_wide else "utf-8-sig", errors)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def tool_of(path: Path) -> str | None:
    """The annotation tool whose format a file has."""
    suffix = path.suffix.lower()
    if suffix not in (".json", ".txt"):
        return None
    text = read_text(path, errors="replace")
    if suffix == ".txt":
        return "yolo" if _YOLO_LINE.match(text) else None
    if '"annotations"' in text and '"images"' in text:
        return "coco"
    return "labelme" if '"shapes"' in text else None


def _files_in(folder: Path) -> list[str]:
    names = []
    for parent, folders, files in archives.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        prefix = "".join(f"{part}/" for part in parent.relative_to(folder).parts)
        names += [prefix + name for name in files if not name.startswith(".")]
    return sorted(names)


def is_export(labels: Path) -> bool:
    """Whether `--labels` names an annotation tool's files, and not a table."""
    if labels.is_dir():
        return any(tool_of(labels / name) for name in _files_in(labels))
    return format_of(labels) in (*JSON, *_YAML)


def without_roles(name: str) -> str:
    """A path without folders such as `images` and `labels`, which tell what a file is."""
    return _IMAGE_FOLDER.sub("", _MASK_FOLDER.sub("", name))


def masks_among(names: Sequence[str]) -> set[str]:
    """The masks in a folder that holds images too."""
    for mark in (_MASK_FOLDER, _MASK_SUFFIX, _MASK_PREFIX):
        marked = {name for name in names if mark.search(without_suffix(name))}
        if 0 < len(marked) < len(names):
            return marked
    stems = Counter(map(without_suffix, names))
    twins = [name for name in names if stems[without_suffix(name)] == 2]
    photos = {without_suffix(name) for name in twins if name.lower().endswith(_JPEG)}

    def is_mask(name: str) -> bool:
        if without_suffix(name) in photos:
            return not name.lower().endswith(_JPEG)
        return name.lower().endswith(".png")

    return set(filter(is_mask, twins))


def _one_file(path: Path) -> Source:
    if (tool := tool_of(path)) in ("coco", "labelme"):
        return Source(tool, path.parent, [path.name])
    if format_of(path) in _YAML:
        raise InputError(
            f"{path} holds no masks. Pass YOLO's folder of text files, as in --masks=train/labels. "
            "The names of the classes are then taken from its data.yaml, or from --class_names."
        )
    if format_of(path) in JSON:
        raise InputError(
            f'{path} is neither COCO JSON, which has "images" and "annotations", nor LabelMe '
            f'JSON, which has "shapes", or it is cut short. Export the masks as {_FORMATS}.'
        )
    raise InputError(f"--masks={path}: expected {_FORMATS}. A table of masks goes in --labels.")


def _pictures(folder: Path, images: Path, names: Sequence[str], files: list[str]) -> Source | None:
    if folder == images:
        others = set(filter(_OTHER_MASKS.search, names))
        masks = sorted(masks_among([name for name in names if name not in others]))
        return Source("pictures", folder, masks, sorted(others), beside=True) if masks else None
    if any(name.startswith("SegmentationClass/") for name in files):  # Pascal VOC's and CVAT's
        folder /= "SegmentationClass"
    elif all(without_suffix(name) == name for name in files):
        return None
    found, skipped = decode.scan_folder(folder)
    if images.is_relative_to(folder):
        found = [name for name in found if not (folder / name).is_relative_to(images)]
    return Source("pictures", folder, found, skipped) if found else None


def find(settings: MaskSettings, names: Sequence[str]) -> Source:
    """`names` are the pictures in `--images`."""
    if settings.labels and not is_export(settings.labels):
        return Source("table", settings.labels.parent, [settings.labels.name])
    path = settings.source
    if not archives.is_folder(path):
        return _one_file(path)
    files = _files_in(path)
    tools = {name: tool_of(path / name) for name in files}
    kinds = sorted(set(filter(None, tools.values())))
    if settings.mask_format in TOOLS:
        if settings.mask_format not in kinds:
            raise InputError(f"{path} holds no {TOOLS[settings.mask_format]} files.")
        kinds = [settings.mask_format]
    elif pictures := _pictures(path, settings.required("images"), names, files):
        are_photos = all(name.lower().endswith(_JPEG) for name in pictures.files)
        if not (kinds and are_photos):
            return pictures
    if not kinds:
        problem = f"{path} holds no {_FORMATS}."
        if path == settings.images:
            problem += " The mask of a.jpg may be called a_mask.png or a.png."
        raise InputError(problem)
    if len(kinds) > 1:
        flags = " or ".join(f"--mask_format={kind}" for kind in kinds)
        raise InputError(f"{path} holds masks in several formats. Pass {flags}.")
    # A damaged file may show no format, and must not pass for an image without defects.
    suffix = ".txt" if kinds == ["yolo"] else ".json"
    unknown = [name for name in files if name.lower().endswith(suffix) and not tools[name]]
    finder = ImageFinder(names)
    own = [name for name in unknown if kinds != ["coco"] and finder.of_file(name) >= 0]
    own += [name for name in files if tools[name] == kinds[0]]
    return Source(kinds[0], path, sorted(own), sorted(set(unknown) - set(own)))


class ImageFinder:
    def __init__(self, names: Sequence[str]) -> None:
        self._index = IdIndex(names)
        self._without_roles = IdIndex(list(map(without_roles, names)))

    def named(self, *spellings: str) -> int:
        """The image that the first of these names fits, or -1."""
        rows = [self._index.position(name) for name in spellings]
        rows += [self._without_roles.position(without_roles(name)) for name in spellings]
        return next((row for row in rows if row is not None), -1)

    def of_mask(self, *spellings: str) -> int:
        """The same for a picture, whose name may have a mark such as `_mask`."""
        stems = list(map(without_suffix, spellings))
        unmarked = [mark.sub("", stem) for mark in (_MASK_SUFFIX, _MASK_PREFIX) for stem in stems]
        return self.named(*spellings, *unmarked)

    def of_file(self, name: str) -> int:
        """The same for a text or JSON file."""
        return self.named(name.rpartition(".")[0])


def without_image(strays: Sequence[str], settings: MaskSettings) -> list[Finding]:
    """Refuse masks that fit no image, unless they are to be left out."""
    if strays and settings.without_image == "refuse":
        raise InputError(
            f"These masks in {settings.source} do not match exactly one image in "
            f"{settings.images} by name. Rename them, or pass --without_image=leave_out if their "
            f"images are not meant to be there:{listing(strays)}"
        )
    return left_out(strays, "masks have no image")
