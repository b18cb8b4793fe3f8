"""What each finding id means, and what to do about it."""

from dataclasses import dataclass
from enum import Enum


class Proof(str, Enum):
    """The best evidence that the tests hold for a kind of finding."""

    FAULT = "a real fault, caused on Linux"
    CAPTURE = "real output or a message from a public report"
    STAND_IN = "a stand-in for the hardware"
    WORDING = "text written for the tests"


@dataclass(frozen=True)
class Kind:
    id: str
    title: str
    meaning: str
    fix: str
    proof: Proof
    # What is known not to help, or to do harm.
    avoid: str = ""
    # Ids that it can be the cause of. It leads them even when it is only a warning.
    explains: tuple[str, ...] = ()
