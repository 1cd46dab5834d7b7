"""A folder of images to predict."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tfcomp.images import decode, levels, thumbnails
from tfcomp.images.bands import Bands
from tfcomp.inputs.findings import Finding, left_out
from tfcomp.inputs.ids import without_suffix


@dataclass(frozen=True)
class NewImages:
    """List the folder, match `names` with the submission's rows, and then `read` those."""

    folder: Path
    names: list[str]  # paths within the folder
    skipped: list[str]

    @classmethod
    def list_folder(cls, folder: Path) -> NewImages:
        """One image's file counts as a folder that holds only that."""
        if folder.is_file() and without_suffix(folder.name) != folder.name:
            return cls(folder.parent, [folder.name], [])
        return cls(folder, *decode.scan_folder(folder))

    def read(self, rows: Iterable[int], bands: Bands, for_folds: bool) -> list[decode.ImageFile]:
        """The files at these positions in `names`. Each is decoded once, to be sure of it.

        `for_folds` keeps the thumbnails, by which test images shape the folds.
        """
        paths = [self.folder / self.names[row] for row in rows]
        levels.check_fit(paths, bands)
        return (thumbnails if for_folds else decode).check_all(paths, bands)

    def findings(self, rows: Iterable[int], table: str = "the sample submission") -> list[Finding]:
        used = set(map(int, rows))
        unlisted = [name for row, name in enumerate(self.names) if row not in used]
        return [
            Finding("Files", f"{self.folder.name}: {len(used):,} images to predict"),
            *left_out(self.skipped, f"file(s) in {self.folder.name} are hidden or not images"),
            *left_out(unlisted, f"image(s) to predict have no row in {table}"),
        ]
