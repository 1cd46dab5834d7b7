"""The sample submission and the files of predictions."""

import numpy as np
import pandas as pd
import pytest

from tfcomp.core.errors import InputError
from tfcomp.tasks.direction.submission import rows_in_sample

IDS = np.array([2**53, 2**53 + 1, 7, 2**63 - 1])


@pytest.mark.parametrize("name", ["sample.csv", "sample.csv.gz", "sample.tsv", "sample.pq"])
def test_a_sample_in_any_format_keeps_every_digit_of_its_ids(tmp_path, name):
    sample = pd.DataFrame({"Event_ID": IDS[[1, 3, 0]], "azimuth": 1.0, "zenith": 1.0})
    if name.endswith(".pq"):
        sample[["Event_ID"]].to_parquet(tmp_path / name)
    else:
        sample.to_csv(tmp_path / name, index=False, sep="\t" if name.endswith(".tsv") else ",")
    assert rows_in_sample(tmp_path / name, IDS).tolist() == [1, 3, 0]


def test_small_ids_may_be_spelt_as_decimals(tmp_path):
    (tmp_path / "sample.csv").write_text(f"event_id,zenith\n7.0,1\n{2**53 + 1},1\n0.7e1,1\n")
    assert rows_in_sample(tmp_path / "sample.csv", IDS).tolist() == [2, 1, 2]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("7,1\n7.5,1\n", "line 3: '7.5'.* not a whole number"),
        ("7,1\n9.007199254740993e15,1\n", "line 3.* in plain digits"),
        ("7,1\n,1\n", "line 3.* not a whole number"),
        (f"{2**53 + 2},1\n", f"not among the test events:\n  {2**53 + 2}"),
        ("", "has no rows"),
    ],
)
def test_a_faulty_sample_is_refused(tmp_path, rows, message):
    (tmp_path / "sample.csv").write_text(f"event_id,zenith\n{rows}")
    with pytest.raises(InputError, match=message):
        rows_in_sample(tmp_path / "sample.csv", IDS)
