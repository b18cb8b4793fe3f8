"""A launcher's last words."""

import msgspec

from ringdoctor.analysis import analyse
from ringdoctor.evidence import Capture
from ringdoctor.facts.examination import DiagnoseSettings
from tests.synthetic import Scene, evidence_of

CAUSE = "/bin/bash: line 1: /jobs/train.py: No such file or directory"
CLEAN_UP = """Exception in thread Thread-2 (_thread_fn):
Traceback (most recent call last):
  File "mlx/_distributed_utils/launch.py", line 228, in _thread_fn
    command.terminate()
  File "mlx/_distributed_utils/launch.py", line 97, in terminate
    c = run(
subprocess.CalledProcessError: Command '…' returned non-zero exit status 1.
"""


def test_neither_many_ranks_nor_a_failed_clean_up_hide_why_no_rank_started():
    exits = "".join(f"[WARN] Node with rank {rank} exited with code 127\n" for rank in range(8))
    settings = DiagnoseSettings(30, started_s=0, exit_status=0, by_identity=True, is_launcher=True)
    evidence = evidence_of(Scene(size=2))
    evidence.captures += [
        Capture("", "examination", text=msgspec.json.encode(settings).decode()),
        Capture("", "file", "the job's output", text=f"{CAUSE}\n{exits}{CLEAN_UP * 2}"),
    ]
    quoted = [quote.text for quote in analyse(evidence).findings[0].evidence]

    assert quoted[0] == CAUSE
    assert not any("CalledProcessError" in text for text in quoted)
