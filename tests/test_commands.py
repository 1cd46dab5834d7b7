"""What holds for every command."""

import importlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tfcomp import __main__, api, cli, train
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
    text = text.replace("\\\n", " ").replace("--flagfile=job.flags", "")
    lines = re.findall(r"^(?:#\s+)?(tfcomp \w+ --.*)", text, re.MULTILINE)
    parsed = []
    for line in lines:
        monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
        __main__.main()
    assert len(parsed) == len(lines) > 20


@pytest.mark.parametrize("name", sorted(__main__.COMMANDS.keys() - {"check", "distil"}))
def test_the_page_of_flags_is_the_help(name, capsys):
    importlib.import_module(f"tfcomp.{name}").main(["--helpfull"])
    assert capsys.readouterr().out in (HOME / "docs/flags.md").read_text(), "run: make flags-page"


def test_the_short_help_has_only_the_common_flags(capsys):
    train.main(["--help"])
    assert 10 <= len(re.findall(r"^  --", capsys.readouterr().out, re.MULTILINE)) <= 16


def test_links_in_the_manual_lead_somewhere():
    for page in (HOME / "README.md", HOME / "WORKSPACE.md", *HOME.glob("docs/*.md")):
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]
                assert anchor in anchors, f"{page.name}: {target}#{anchor}"


def test_only_the_tasks_know_a_task():
    for path in (HOME / "tfcomp").glob("*/**/*.py"):
        imported = set(re.findall(r"tfcomp\.tasks\.?(\w*)", path.read_text()))
        if "tasks" not in path.relative_to(HOME).parts:
            assert not imported, path
        elif path.parent.name != "tasks":
            assert imported <= {path.parent.name}, path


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
