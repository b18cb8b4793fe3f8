"""One reached node: requests to its agent, recorded as evidence."""

import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ringdoctor.collect.agent_client import AgentClient, Pending, Reply
from ringdoctor.collect.programs import payload, probe_argv
from ringdoctor.environment import FAST_SYNCH
from ringdoctor.evidence import Capture, Evidence
from ringdoctor.limits import MAX_OUTPUT_BYTES
from ringdoctor.text import byte_size

COMMAND_TIMEOUT_S = 8.0
_STARTED = time.monotonic()
_CUTS = {
    "timeout": "it did not finish in time",
    "flood": f"it printed more than {byte_size(MAX_OUTPUT_BYTES)}",
    "unkillable": "it did not finish and could not be killed",
    "lost": "the node was lost",
}


def clock_s() -> float:
    return round(time.monotonic() - _STARTED, 3)


def trouble(reply: Reply) -> str:
    if reply.errno == "ENOENT":
        return "it is not installed"
    return _CUTS.get(reply.cut) or reply.errno


@dataclass
class Asked:
    """A request whose answer becomes a capture. Ask several, then `record` them together."""

    source: str
    key: str
    command: str
    pending: Pending
    # Applied before anything is recorded, to keep secrets out.
    scrub: Callable[[str], str] = str


class Node:
    def __init__(self, host: str, agent: AgentClient, evidence: Evidence, *, sudo: bool) -> None:
        self.host = host
        self.agent = agent
        self.evidence = evidence
        self.sudo = sudo
        self.os = ""
        # The allow-listed variables of a non-interactive login, with the shell's name.
        self.env: dict[str, str] = {}
        self.agent_python = ""
        # The interpreter that has MLX, once it is found.
        self.python = ""

    @property
    def is_mac(self) -> bool:
        return self.os == "macos"

    def run(
        self,
        source: str,
        argv: Sequence[str],
        key: str = "",
        timeout_s: float = COMMAND_TIMEOUT_S,
        **options: object,
    ) -> Asked:
        pending = self.agent.request(
            "run", timeout_s + 2, None, argv=argv, timeout_s=timeout_s, **options
        )
        return Asked(source, key, shlex.join(argv), pending)

    def as_root(self, argv: Sequence[str]) -> list[str]:
        return ["sudo", "-n", *argv] if self.sudo else list(argv)

    def read(self, source: str, key: str = "", **options: object) -> Asked:
        return Asked(source, key, "", self.agent.request("read", 0, None, **options))

    def ask(
        self, source: str, op: str, key: str = "", wait_s: float = 0, **fields: object
    ) -> Asked:
        return Asked(source, key, "", self.agent.request(op, wait_s, None, **fields))

    def start_program(
        self,
        python: str,
        program: str,
        arguments: Sequence[object],
        timeout_s: float,
        env: Mapping[str, str | None] | None = None,
        on_lines: Callable[[str, str], None] | None = None,
    ) -> Pending:
        """Run a file of `ringdoctor.node`. Fast synch is off unless `env` turns it on."""
        return self.agent.request(
            "run",
            timeout_s + 2,
            on_lines,
            argv=probe_argv(python),
            input=payload(program, *arguments),
            env={FAST_SYNCH: None, "LC_ALL": None, **(env or {})},
            stream=on_lines is not None,
            timeout_s=timeout_s,
        )

    def which(self, names: Sequence[str], also: Sequence[str] = ()) -> dict[str, str]:
        return self.agent.request("which", names=names, also=also).reply().files

    def record(self, *asked: Asked) -> list[Capture]:
        captures = []
        for item in asked:
            reply = item.pending.reply()
            captures.append(
                self.keep(
                    item.source,
                    key=item.key,
                    command=item.command,
                    status=None if trouble(reply) else reply.status,
                    text=item.scrub(reply.text),
                    error=trouble(reply) or reply.error,
                    files={path: item.scrub(text) for path, text in reply.files.items()},
                )
            )
        return captures

    def keep(
        self,
        source: str,
        key: str = "",
        command: str = "",
        status: int | None = 0,
        text: str = "",
        error: str = "",
        files: dict[str, str] | None = None,
    ) -> Capture:
        capture = Capture(
            self.host, source, key, command, clock_s(), status, text, error, files or {}
        )
        self.evidence.captures.append(capture)
        return capture
