"""What belongs to the run and to no node: the user's files, keyed by name, and our own notes."""

import msgspec

from ringdoctor import evidence
from ringdoctor.cluster.hostfile import ring_of
from ringdoctor.cluster.model import Cluster
from ringdoctor.command_lines.logs import with_harmless_log
from ringdoctor.sources.processes import RING_ENTRY
from ringdoctor.sources.source import KeyHolds, Query, Redaction, Source, from_text

# The name of the log that holds what the watched command printed.
OUTPUT_NAME = "the job's output"

USER_FILE = Source(
    "files",
    any_os=Query(
        "file", from_text(str), Redaction(key=KeyHolds.LOG_NAME, cut_secrets=with_harmless_log)
    ),
    of_run=True,
)
USER_HOSTFILE = Source(
    "files",
    any_os=Query(
        "hostfile",
        from_text(lambda text: msgspec.json.decode(text, type=Cluster)),
        Redaction(key=KeyHolds.PATH),
    ),
    of_run=True,
)
# What MLX_HOSTFILE held for some rank.
USER_RING_FILE = Source(
    "files",
    any_os=Query("ring-file", from_text(ring_of), Redaction(key=KeyHolds.PATH, hosts=RING_ENTRY)),
    of_run=True,
)

SKIPS = Source("run", any_os=Query(evidence.SKIP, from_text(str)))
VITAL_SKIPS = Source("run", any_os=Query(evidence.VITAL_SKIP, from_text(str)))
NOTES = Source("run", any_os=Query(evidence.NOTE, from_text(str)))
