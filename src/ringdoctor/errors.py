"""The failures that are expected, as opposed to bugs."""


class InputError(Exception):
    """Bad usage or input. The message is shown as it is, and the exit status is 2."""


class ParseError(ValueError):
    """A tool's output is not in any layout that we know."""


class NodeError(Exception):
    """A node could not be reached, or was lost. `kind` picks the advice."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind
        self.detail = detail
