"""Splitting images into folds that keep groups, copies and bursts whole."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tfcomp.images import decode, thumbnails
from tfcomp.images.thumbnails import Thumbnails
from tfcomp.inputs.findings import Finding
from tfcomp.runs.run import Run
from tfcomp.scoring import splits
from tfcomp.scoring.folds import link, make_folds
from tfcomp.scoring.splits import Given, Split

_ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.\w{16,}\.\w+")
_WHAT_TESTS_SHOW = {
    "few": "the test images are too few to shape the folds",
    "shifted": "the test images look different as a whole, as from another camera, so they do not "
    "shape the folds, and may score lower",
    "near": "held-out images lie as far from the training images as the test images do",
    "far": "the test images lie further from the training images than random held-out ones would",
}


@dataclass(frozen=True)
class Splitter:
    """All that the folds depend on. No setting of the model is among it."""

    ids: list[str]
    images: Sequence[decode.ImageFile]
    strata: np.ndarray  # booleans (rows, classes)
    tests: Sequence[decode.ImageFile]
    given: Given
    count: int
    seed: int

    def for_run(self, run: Run, read: Callable[[], Thumbnails]) -> Split:
        """The split that a claimed run started with, or else a new one, which it then keeps.

        `read` gives the thumbnails, and is called only if they are needed.
        """
        # Looked at first: a job beside this one stores its split before it starts a fold.
        started = any(run.path.glob("fold_*/*"))
        if stored := splits.load(run, self.given):
            return stored
        if not started:
            return splits.store(run, self.ids, self.split(read()))
        # Runs that store no split were made when only identical pixels were joined.
        groups = link(len(self.ids), self.given.groups.tolist(), read().digests)
        split = self._deal(groups, [Finding("Folds", "as when the run was started")])
        splits.check_same(run, split, self.given)
        return splits.store(run, self.ids, split)

    def split(self, small: Thumbnails) -> Split:
        from tfcomp.images.bursts import find_bursts  # SciPy is slow to load

        rows = len(self.ids)
        small_tests = thumbnails.read(self.tests)
        pictures = self._pictures(small, small_tests)
        copies = pictures[:rows]
        found = self._describe_copies(pictures)
        if self.given.split:
            return self._keep(self.given.split, copies, found)

        groups = link(rows, self.given.groups.tolist(), copies.tolist(), self._named_originals())
        if self.given.has_groups:
            found.append(Finding("Folds", _joined(self.given.groups, "given groups")))
        bursts = find_bursts(
            small.pixels,
            small_tests.pixels[pictures[rows:] >= rows],  # copies say nothing about new data
            self.strata,
            groups,
            largest=rows // self.count,
            join_evident=not self.given.has_groups,
        )
        if bursts.tests in _WHAT_TESTS_SHOW:
            found.append(Finding("Folds", _WHAT_TESTS_SHOW[bursts.tests]))
        if (bursts.groups != groups).any():
            summary = _joined(bursts.groups, "bursts of similar shots")
            found.append(Finding("Folds", summary, _sets(bursts.groups, self.ids)))
        return self._deal(link(rows, bursts.groups.tolist()), found)

    def _named_originals(self) -> list[str | None]:
        """Roboflow's copies are turned and cropped, so only their names show their original."""
        matches = (_ROBOFLOW_COPY.fullmatch(str(image.path)) for image in self.images)
        originals = [match[1] if match else None for match in matches]
        # A name that fills more than a fold, such as "image_jpg", belongs to many pictures.
        counts = Counter(originals)
        return [one if counts[one] <= len(originals) // self.count else None for one in originals]

    def _pictures(self, small: Thumbnails, small_tests: Thumbnails) -> np.ndarray:
        """For each training image and then each test image, the first of its copies."""
        from tfcomp.images.copies import find_copies

        rows = len(self.ids)
        sizes = np.array([(one.height, one.width) for one in (*self.images, *self.tests)])
        largest = min(rows // self.count, max(64, rows // 20))
        # Alone first, so that test images change nothing about the training images' copies.
        own = find_copies(small.pixels, small.digests, sizes[:rows], largest)
        if not self.tests:
            return own
        pixels = np.concatenate([small.pixels, small_tests.pixels])
        both = find_copies(pixels, small.digests + small_tests.digests, sizes, 2 * largest)
        # A test image takes the number of its training image, where it has one.
        numbers = np.concatenate([own, np.arange(rows, len(both))])
        return np.concatenate([own, numbers[both[rows:]]])

    def _describe_copies(self, pictures: np.ndarray) -> list[Finding]:
        copies, tests = np.split(pictures, [len(self.ids)])
        found = []
        if sets := _sets(copies, self.ids):
            extra = len(copies) - len(np.unique(copies))
            summary = f"{extra:,} training image(s) are copies of others, such as {sets[0]}"
            found.append(Finding("Copies", summary, sets))
        differ = (self.strata != self.strata[copies]).any(1)
        if pairs := [f"{self.ids[copies[row]]}, {self.ids[row]}" for row in np.flatnonzero(differ)]:
            summary = f"{len(pairs):,} of them have other labels than their original: {pairs[0]}"
            found.append(Finding("Copies", summary, pairs))
        if shared := [
            f"{image.path.name} of {self.ids[row]}"
            for image, row in zip(self.tests, tests.tolist(), strict=True)
            if row < len(copies)
        ]:
            share = f"{len(shared):,} of {len(tests):,} test images"
            summary = f"{share} are copies of training images, such as {shared[0]}"
            found.append(Finding("Copies", summary, shared))
        return found or [Finding("Copies", "none")]

    def _keep(self, split: Split, copies: np.ndarray, found: list[Finding]) -> Split:
        """Given folds are not changed, since other runs and tools rely on them."""
        parted = splits.in_several_folds(copies, split.folds)
        if parted.any():
            summary = (
                f"the given folds part {parted.sum():,} images from their copies, which flatters "
                "the score; folds that tfcomp makes keep copies together"
            )
            names = [self.ids[row] for row in np.flatnonzero(parted)]
            found = [*found, Finding("Copies", summary, names)]
        within_folds = list(zip(copies.tolist(), split.folds.tolist(), strict=True))
        groups = link(len(copies), split.groups.tolist(), within_folds)
        return Split(split.folds, groups, [_sizes(split.folds), *split.findings, *found])

    def _deal(self, groups: np.ndarray, found: list[Finding]) -> Split:
        folds = make_folds(self.ids, self.strata, self.count, self.seed, groups)
        return Split(folds, groups, [_sizes(folds), *found])


def _sizes(folds: np.ndarray) -> Finding:
    sizes = np.bincount(folds[folds != splits.NEVER_HELD_OUT])
    spread = f"{sizes.min():,} to {sizes.max():,}" if np.ptp(sizes) else f"{sizes.max():,}"
    return Finding("Folds", f"{len(sizes)} folds of {spread} images")


def _joined(groups: np.ndarray, kind: str) -> str:
    sizes = np.bincount(groups)
    sizes = sizes[sizes > 1]
    held = f"{sizes.sum():,} images, at most {sizes.max():,} each"
    return f"{len(sizes):,} {kind} stay in one fold each; they hold {held}"


def _sets(groups: np.ndarray, ids: Sequence[str]) -> list[str]:
    """A line for each group of several rows."""
    members: dict[int, list[str]] = {}
    for name, group in zip(ids, groups.tolist(), strict=True):
        members.setdefault(group, []).append(name)
    return [
        ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if names[5:] else "")
        for names in members.values()
        if names[1:]
    ]
