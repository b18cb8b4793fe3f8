"""Runs of node/ring_probe.py."""

from ringdoctor.parse.probes import parse_probe_run, parse_rank_output
from ringdoctor.sources.source import FIXED_FORMAT, Query, Source, from_text

PROBE_RUN = Source(
    "probes", any_os=Query("probe-run", from_text(parse_probe_run), FIXED_FORMAT), of_run=True
)
# Its key is the run's, a slash, and the rank's place in the run.
PROBE_OUTPUT = Source(
    "probes", any_os=Query("probe", from_text(parse_rank_output), FIXED_FORMAT), may_fail=True
)
# Names a process of ours that survived SIGKILL.
SURVIVOR = Source("probes", any_os=Query("unkillable", from_text(str)))
