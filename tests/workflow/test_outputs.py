import pytest

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.workflow import outputs


def test_only_what_tfcomp_wrote_is_replaced(tmp_path):
    path = tmp_path / "submission.csv"
    path.write_text("id,label")
    with pytest.raises(InputError, match="--overwrite"):
        outputs.check(path, [], overwrite=False)
    outputs.check(path, [], overwrite=True)
    outputs.remember([path])
    outputs.check(path, [tmp_path], overwrite=False)
    path.write_text("id,label\ncorrected,by hand")
    with pytest.raises(InputError, match="changed since"):
        outputs.check(path, [], overwrite=False)


def test_inputs_are_never_replaced(tmp_path):
    (path := tmp_path / "orders.csv").write_text("id")
    (tmp_path / "link.csv").hardlink_to(path)
    for inputs in ([tmp_path], [path], [tmp_path / "link.csv"]):
        with pytest.raises(InputError, match="input"):
            outputs.check(path, inputs, overwrite=True)


def test_commands_keep_users_files(data, full_run, tmp_path):
    before = (data.home / "train.csv").read_text()
    for command, flags in (
        (api.report, {"runs": [full_run.path], "details": 0}),
        (api.predict, {"run": full_run.path, "images": data.home / "test"}),
    ):
        with pytest.raises(InputError, match="did not write it"):
            command(**flags, output=data.home / "train.csv")
        with pytest.raises(InputError, match="part of the input"):
            command(**flags, output=full_run.path / "metrics.json", overwrite=True)
        for _ in range(2):
            command(**flags, output=tmp_path / command.__name__)
    assert (data.home / "train.csv").read_text() == before
