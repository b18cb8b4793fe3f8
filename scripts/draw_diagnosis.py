"""Draws the README's picture: a real hang in the lab, as `diagnose` reports it."""

import io
import re
from pathlib import Path

import msgspec
from rich.console import Console

from ringdoctor.report import terminal
from ringdoctor.report.model import Report
from tests.lab import faults
from tests.lab.cluster import Lab
from tests.lab.jobs import start_job

PICTURE = Path(__file__).parents[1] / "docs/diagnosis.svg"


def main() -> None:
    with Lab(mlx="0.32.0") as lab:
        job = start_job(lab)
        faults.drop_link(lab, 1, 2)
        result = lab.doctor("diagnose", "--hostfile", job.hostfile, "--stall-seconds", 5)
    report = msgspec.convert(result.report, Report)
    # The paths are those of whoever runs this.
    for row in (*report.processes, *report.stacks):
        msgspec.structs.force_setattr(row, "python_line", row.python_line.rpartition("/")[2])
    console = Console(file=io.StringIO(), record=True, width=104, force_terminal=True)
    terminal.show(report, console, verbose=False)
    picture = console.export_svg(title="ringdoctor diagnose --hostfile hosts.json")
    # rich links to a web font.
    PICTURE.write_text(re.sub(r"(?s)@font-face \{.*?\}", "", picture))


if __name__ == "__main__":
    main()
