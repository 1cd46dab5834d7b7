"""An image without a mask is clean or is left out, on evidence or as the user says."""

import pytest

from tfcomp.core.errors import InputError
from tfcomp.inputs.findings import as_text
from tfcomp.tasks.segment import rle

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


def test_empty_masks_show_that_clean_images_are_listed(bench):
    truth = bench.draw(count=30, size=(48, 60), clean=18, visible=False)
    assert len(bench.from_files(truth[:20]).names) == 20
    empty = [(name, "", "") for name in bench.names[12:20]]
    assert len(bench.from_rows(HEADER, bench.rows(runs) + empty).names) == 20


def test_a_folder_of_good_images_is_clean(bench):
    truth = bench.draw(visible=False)
    bench.save("images/good/other.png", truth[0] * 0)
    assert len(bench.from_files(truth).names) == 13
