"""How a job's input was read.

`check` prints this, `train` prints its short form, and the report opens with it.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, get_args

from tfcomp.core import files

Topic = Literal["Files", "Columns", "Left out", "Classes", "Copies", "Folds", "Pilot", "Plan"]
_FILE = "check.json"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finding:
    topic: Topic
    summary: str  # one line
    details: Sequence[str] = ()  # a line for each file, column or class


def left_out(names: Sequence[object], what: str) -> list[Finding]:
    """A finding if there are any `names`. `what` follows their count: "files are not images"."""
    if not names:
        return []
    examples = ", ".join(map(str, names[:3])) + (", ..." if names[3:] else "")
    return [
        Finding(
            "Left out",
            f"{len(names):,} {what}: {examples}",
            list(map(str, names)) if names[3:] else (),
        )
    ]


def class_counts(counts: Mapping[str, int], kind: str = "classes") -> Finding:
    ranked = sorted(counts.items(), key=lambda pair: -pair[1])
    spelt = [f"{name} ({count:,})" for name, count in ranked]
    if len(ranked) <= 6:
        return Finding("Classes", f"{len(ranked)} {kind}: {', '.join(spelt)}")
    return Finding("Classes", f"{len(ranked):,} {kind}, from {spelt[0]} to {spelt[-1]}", spelt)


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: get_args(Topic).index(finding.topic))


def as_text(findings: Iterable[Finding], details: bool) -> str:
    lines = []
    topic = ""
    for finding in in_order(findings):
        lines.append(f"{'' if finding.topic == topic else finding.topic:<10}{finding.summary}")
        lines += [f"{'':<12}{line}" for line in finding.details if details]
        topic = finding.topic
    return "\n".join(lines)


def show(findings: Iterable[Finding]) -> None:
    """Log the short form."""
    log.info("%s", as_text(findings, details=False))


def save(folder: Path, findings: Iterable[Finding]) -> None:
    files.write_json(
        folder / _FILE, {"findings": [asdict(finding) for finding in in_order(findings)]}
    )


def load(folder: Path) -> list[Finding]:
    if not (folder / _FILE).exists():
        return []
    return [Finding(**finding) for finding in files.read_json(folder / _FILE)["findings"]]
