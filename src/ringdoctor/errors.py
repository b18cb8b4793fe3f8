"""The failures that are expected, as opposed to bugs."""

from ringdoctor.strenum import StrEnum


class InputError(Exception):
    """Bad usage or input. The message is shown as it is, and the exit status is 2."""


class ParseError(ValueError):
    """A tool's output is not in any layout that we know."""


class SshFailure(StrEnum):
    UNKNOWN_HOST_KEY = "unknown-host-key"
    CHANGED_HOST_KEY = "changed-host-key"
    LOGIN_REFUSED = "login-refused"
    LOCKED = "locked"
    LOGIN_SCRIPT = "login-script"
    JUMP_HOST = "jump-host"
    NO_ROUTE = "no-route"
    UNKNOWN_NAME = "unknown-name"
    TIMEOUT = "timeout"
    UNREACHABLE = "unreachable"
    TURNED_AWAY = "turned-away"
    NO_SSH = "no-ssh"
    NO_PYTHON = "no-python"
    LOST = "lost"
    OTHER = "other"


class NodeError(Exception):
    """A node could not be reached, or was lost. `kind` picks the advice."""

    def __init__(self, kind: SshFailure, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind
        self.detail = detail


def describe_bug(error: BaseException) -> str:
    """One line that tells a maintainer what was raised, and where."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    ours = [
        f"{frame.filename.rpartition('/ringdoctor/')[2]}:{frame.lineno}"
        for frame in frames
        if "/ringdoctor/" in frame.filename
    ]
    where = f" at {ours[-1]}" if ours else ""
    return f"a bug in ringdoctor ({type(error).__name__}: {str(error)[:200]}{where})"
