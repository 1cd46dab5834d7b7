"""The plan that follows from the data, and its use of a time limit."""

import numpy as np
import pytest

from tfcomp import api
from tfcomp.tasks.segment import fingerprint, rle
from tfcomp.tasks.segment.settings import SegmentSettings
from tfcomp.tasks.segment.training import SegmentJob


def lines(bench, width, count=6, clean=0, **flags):
    """The job for images that each have one line of this width."""
    masks = np.zeros_like(bench.draw(count, size=(48, 64), visible=False))
    masks[: count - clean, 4:44, 8 : 8 + width] = 1
    bench.from_files(masks)
    places = {name: bench.home / name for name in ("images", "masks")}
    return SegmentJob(SegmentSettings(**places, **flags))


def plan(job):
    return " ".join(finding.summary for finding in job.findings if finding.topic == "Plan")


@pytest.mark.parametrize("shape", [(3, 200), (200, 3), (9, 9)])
def test_a_width_is_twice_the_area_over_the_outline(shape):
    mask = np.pad(np.ones(shape, bool), 2)
    assert fingerprint.mask_width(rle.encode(mask), len(mask)) == np.prod(shape) / np.sum(shape)


@pytest.mark.parametrize(("width", "scale", "stride"), [(1, 1, 1), (4, 0.625, 2), (20, 0.5, 2)])
def test_hairlines_keep_every_pixel_and_wide_defects_shrink(bench, width, scale, stride):
    inference = lines(bench, width, clean=2).config.inference
    assert (inference.scale, inference.output_stride) == (scale, stride)


def test_where_every_image_has_a_defect_one_model_is_trained_without_a_gate(bench):
    job = lines(bench, 4, count=50)
    assert (job.settings.gate, job.settings.folds, job.settings.only_folds) == ("none", 10, (0,))
    assert "false alarms are unmeasured" in plan(job)
    places = {"images": job.settings.images, "masks": job.settings.masks}

    def changed(**flags):
        return SegmentJob(SegmentSettings(**places, **flags))

    assert SegmentJob(SegmentSettings(**job.settings.as_flags())).config == job.config
    given = changed(folds=5).settings
    assert (given.folds, given.only_folds) == (5, ())
    assert changed(only_folds=[1]).settings.folds == 5
    assert changed(gate_threshold=0.5).settings.gate == "cells"
    limited = changed(time_limit=600)
    assert limited.settings.only_folds == ()
    assert limited.config.training.epochs > job.config.training.epochs
    with pytest.raises(api.InputError, match="needs clean images"):
        changed(max_false_alarms=0.1)


def test_clean_images_bring_a_gate_and_a_rare_class_brings_all_folds(bench):
    job = lines(bench, 4, clean=2)
    assert (job.settings.gate, job.settings.folds, job.settings.only_folds) == ("cells", 5, ())
    assert "unmeasured" not in plan(job)
    job = lines(bench, 4)
    assert (job.settings.gate, job.settings.folds, job.settings.only_folds) == ("none", 5, ())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"metric": "auc"}, "expected one of dice, miou"),
        ({"folds": 1}, "--only_folds=0"),
        ({"min_recall": 95}, "at most 1"),
        ({"min_recall": 0.9, "max_false_alarms": 0.1}, "One decides the other"),
        ({"tile_size": 8}, "at least 32"),
        ({"whiten": True, "recipe": "full"}, "needs --recipe=fast"),
    ],
)
def test_bad_flags_are_refused(bench, flags, message):
    with pytest.raises(api.InputError, match=message):
        lines(bench, 4, **flags)
