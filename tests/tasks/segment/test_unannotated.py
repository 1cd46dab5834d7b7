"""An image without a mask is clean or is left out, on evidence or as the user says."""

import numpy as np
import pytest
from PIL import Image
from scipy.stats import rankdata, zscore
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from tfcomp.core.errors import InputError
from tfcomp.inputs.findings import as_text
from tfcomp.tasks.segment import likeness, rle, unannotated

HEADER = ["ImageId", "ClassId", "EncodedPixels"]
QUESTION = r"--without_mask=clean .* --without_mask=leave_out"


def runs(mask):
    return rle.spell(rle.encode(mask))


def test_images_that_show_defects_are_left_out(bench):
    truth = bench.draw(count=30)
    data = bench.from_files(truth[:12])
    assert data.names == bench.names[:12]
    assert (bench.painted(data) == truth[:12]).all()
    assert "p29.png" in as_text(data.findings, details=True)
    assert bench.from_rows(HEADER, bench.rows(runs)[:16]).names == bench.names[:12]


def test_images_that_show_none_are_clean(bench):
    truth = bench.draw(count=30, clean=18)
    assert (bench.painted(bench.from_files(truth[:12])) == truth).all()


def test_a_mixture_is_asked_about_in_any_layout(bench):
    truth = bench.draw(count=30, clean=9)
    with pytest.raises(InputError, match=QUESTION):
        bench.from_files(truth[:12])
    with pytest.raises(InputError, match=QUESTION):
        bench.from_rows(HEADER, bench.rows(runs)[:16])
    assert len(bench.from_files([], without_mask="clean").names) == 30
    assert len(bench.from_files([], without_mask="leave_out").names) == 12


def test_without_visible_defects_the_layout_decides(bench):
    truth = bench.draw(count=30, size=(48, 60), clean=18, visible=False)
    assert len(bench.from_rows(HEADER, bench.rows(runs)[1:]).names) == 30
    with pytest.raises(InputError, match=QUESTION):  # just the first twelve have rows
        bench.from_rows(HEADER, bench.rows(runs))
    with pytest.raises(InputError, match=QUESTION):
        bench.from_files(truth[:12])


def test_images_just_like_those_with_faint_defects_are_asked_about(bench, monkeypatch):
    monkeypatch.setattr(unannotated, "detect_defects", lambda *_: unannotated.Detections(0, 0))
    truth = bench.draw(count=240, visible=False)
    rows = [row for row in bench.rows(runs) if int(row[0][1:-4]) % 2]
    flags = {"run_order": "columns", "run_start": 1}
    with pytest.raises(InputError, match=f"look just like .*{QUESTION}"):
        bench.from_rows(HEADER, rows, **flags)
    for name, one in zip(bench.names[1::2], truth[1::2], strict=True):
        pixels = np.asarray(Image.open(bench.home / "images" / name))
        bench.save(f"images/{name}", pixels + 4 * one)
    assert len(bench.from_rows(HEADER, rows, **flags).names) == 240


def test_the_held_out_auc_is_that_of_refitting():
    features = np.random.default_rng(0).normal(size=(24, 3))
    first = np.arange(24) < 10
    features[first] += 0.5
    ridge = Ridge(20, fit_intercept=False)
    ranks = zscore(rankdata(features, axis=0))
    scores = cross_val_predict(ridge, ranks, first - first.mean(), cv=LeaveOneOut())
    auc = likeness.held_out_auc(features[first], features[~first])
    assert auc == pytest.approx(roc_auc_score(first, scores))


def test_empty_masks_show_that_clean_images_are_listed(bench):
    truth = bench.draw(count=30, size=(48, 60), clean=18, visible=False)
    assert len(bench.from_files(truth[:20]).names) == 20
    empty = [(name, "", "") for name in bench.names[12:20]]
    assert len(bench.from_rows(HEADER, bench.rows(runs) + empty).names) == 20


def test_a_folder_of_good_images_is_clean(bench):
    truth = bench.draw(visible=False)
    bench.save("images/good/other.png", truth[0] * 0)
    assert len(bench.from_files(truth).names) == 13
