"""Stored command lines, cut again: a bundle of an earlier release holds most of their words."""

from msgspec.structs import replace

from ringdoctor.command_lines.arguments import harmless_joined, harmless_quoted
from ringdoctor.command_lines.listings import PS_ROW, PY_SPY_THREADS, outline
from ringdoctor.command_lines.logs import with_harmless_logs
from ringdoctor.evidence import Capture, Evidence


def with_harmless_commands(evidence: Evidence) -> Evidence:
    return replace(
        evidence,
        invocation=harmless_quoted(evidence.invocation),
        captures=list(map(_harmless, with_harmless_logs(evidence).captures)),
    )


def _harmless(capture: Capture) -> Capture:
    if capture.source == "proc":
        files = {
            path: harmless_joined(text.replace("\0", " ")) if path.endswith("cmdline") else text
            for path, text in capture.files.items()
        }
        return replace(capture, files=files)
    if capture.source == "ps":
        rows = [start + harmless_joined(rest) for start, _, rest in PS_ROW.findall(capture.text)]
        return replace(capture, text="\n".join(rows) or outline(capture.text))
    # pystack's Python lines go by this source too, and have no title.
    if capture.source == "py-spy" and (threads := PY_SPY_THREADS.search(capture.text)):
        return replace(capture, text=threads[0])
    return capture
