"""What -vv prints: each request to a node, with the time that it took."""

import logging
import shlex
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from ringdoctor.text import clip, plain

LOGGER = logging.getLogger("ringdoctor.remote")


def log_when_done(host: str, op: str, fields: Mapping[str, Any], future: "Future[Any]") -> None:
    if LOGGER.isEnabledFor(logging.DEBUG):
        started, what = time.monotonic(), plain(clip(_describe(op, fields), 200))
        future.add_done_callback(
            lambda _: LOGGER.debug("%s %7.3f s  %s", host, time.monotonic() - started, what)
        )


def _describe(op: str, fields: Mapping[str, Any]) -> str:
    """Never a request's input or environment, which may hold the job's secrets."""
    if fields.get("argv"):
        return str(fields.get("label") or shlex.join(fields["argv"]))
    words = [*fields.get("files", ()), *fields.get("links", ()), *fields.get("names", ())]
    if "address" in fields:
        words.append(f"{fields['address']}:{fields['port']}")
    return " ".join([f"({op})", *words])
