"""What holds for every command."""

import importlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tfcomp import __main__, api, cli
from tfcomp.core.errors import InputError

HOME = Path(__file__).parent.parent


def test_the_flags_in_the_manual_and_the_flagfiles_exist(monkeypatch):
    monkeypatch.setattr(
        cli,
        "run",
        lambda name, action, kinds, arguments: parsed.append(cli.parse(kinds, arguments)),
    )
    text = "\n".join(
        path.read_text()
        for path in (HOME / "README.md", *HOME.glob("docs/*.md"), *HOME.glob("flags/*.flags"))
    )
    lines, parsed = (
        re.findall(
            r"^(?:#\s+)?(tfcomp \w+ --.*)", text.replace("--flagfile=job.flags", ""), re.MULTILINE
        ),
        [],
    )
    for line in lines:
        monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
        __main__.main()
    assert len(parsed) == len(lines) > 20


@pytest.mark.parametrize("name", __main__.COMMANDS)
def test_the_page_of_flags_is_the_help(name, capsys):
    importlib.import_module(f"tfcomp.{name}").main(["--help"])
    assert capsys.readouterr().out in (HOME / "docs/flags.md").read_text(), "run: make flags-page"


def test_help_loads_no_heavy_library():
    script = (
        "import importlib, sys; from tfcomp.__main__ import COMMANDS\n"
        "for name in COMMANDS: importlib.import_module('tfcomp.' + name).main(['--help'])\n"
        "assert not {'tensorflow', 'sklearn', 'polars', 'cv2', 'matplotlib'} & set(sys.modules)"
    )
    assert (
        "--time_limit"
        in subprocess.run(
            [sys.executable, "-c", script], check=True, capture_output=True, text=True
        ).stdout
    )


def test_a_missing_extra_names_its_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"pip install '.\[cluster\]'"):
        api.train(tables=tmp_path, run=tmp_path / "run", cluster="tcp://127.0.0.1:1")
