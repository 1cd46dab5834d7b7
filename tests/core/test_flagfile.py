import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfcomp import cli
from tfcomp.core import flagfile
from tfcomp.core.errors import InputError
from tfcomp.tasks.classify.settings import ClassifySettings as Settings


def test_windows_comments_and_nesting(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "base.flags").write_text(
        "--folds=3\n--nocalibrate  # plain mean\n--label_column=\n"
    )
    text = "\ufeff--seed=4 # lucky\r\n\r\n# note\r\n--flagfile=base.flags\r\n--run my run#1\r\n"
    (tmp_path / "sub" / "a.flags").write_bytes(text.encode())
    given = cli.parse([Settings], ["--flagfile", str(tmp_path / "sub" / "a.flags"), "--folds=7"])
    assert given == {
        "seed": "4",
        "folds": "7",
        "calibrate": False,
        "run": "my run#1",
        "label_column": "",
    }


@given(st.text(" #\"'\\=aé/"))
def test_any_value_reads_back(tmp_path_factory, value):
    path = tmp_path_factory.mktemp("f") / "run.flags"
    path.write_text(flagfile.render({"run": value}))
    assert flagfile.expand([f"--flagfile={path}"]) == [f"--run={value}"]


@pytest.mark.parametrize("name", ["planet", "plankton.flags", "flags/plankton_best.flags"])
def test_bundled_flagfiles_work_anywhere(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Settings(**cli.parse([Settings], [f"--flagfile={name}"])).recipe != "auto"


def test_a_loop_is_refused(tmp_path):
    (tmp_path / "a.flags").write_text("--flagfile=a.flags")
    with pytest.raises(InputError, match="includes itself"):
        flagfile.expand([f"--flagfile={tmp_path}/a.flags"])
