import pytest

from ringdoctor.command_lines.logs import harmless_log
from ringdoctor.evidence import Capture, Evidence
from ringdoctor.sources.logs import with_harmless_logs


@pytest.mark.parametrize(
    ("log", "shown"),
    [
        ("[INFO] Running /b/mpirun -x A=hush -- a", "[INFO] Running /b/mpirun -x … -- …"),
        ("[INFO] Running serve -k hush\r\nnext", "[INFO] Running serve -k …\r\nnext"),
        (
            "\x1b[32m[INFO] Running a.py 'two\nhush' \x1b[0m\nnext",
            "\x1b[32m[INFO] Running a.py … \x1b[0m\nnext",
        ),
        ("[INFO] Running /a.py 'two\nhush' \nit's next", "[INFO] Running /a.py …\nit's next"),
        ("[INFO] Running with TOKEN=hush", "[INFO] Running with TOKEN=…"),
        ("[INFO] Running the second epoch", "[INFO] Running the second epoch"),
        (
            "[WARN] 'A-B=hush' is an invalid environment variable",
            "[WARN] '…' is an invalid environment variable",
        ),
        (
            "subprocess.CalledProcessError: Command '['a', 'hush']' returned non-zero exit",
            "subprocess.CalledProcessError: Command '…' returned non-zero exit",
        ),
        ("Process 8: python a.py hush\nPython v3.12", "Process 8: python a.py …\nPython v3.12"),
    ],
)
def test_a_command_that_a_log_repeats_is_cut(log, shown):
    assert harmless_log(log) == shown


def test_a_ranks_stderr_is_cut_in_a_copy():
    line = "[INFO] Running a.py hush"
    evidence = Evidence("diagnose", captures=[Capture("a", "stderr", files={"/err": line})])
    assert with_harmless_logs(evidence).captures[0].files == {"/err": "[INFO] Running a.py …"}
    assert evidence.captures[0].files == {"/err": line}
