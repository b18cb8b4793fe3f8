import importlib
import pkgutil

import pytest

from ringdoctor import parse
from ringdoctor.errors import ParseError
from tests.parse.support import CASES, seen_as

GOOD = [case for case in CASES if "expected" in case.header]
PASTED = [case for case in GOOD if case.parser.startswith(("stacks.", "log."))]
PASTES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "colour": lambda text: "\x1b[33m" + text.replace("\n", "\x1b(B\x1b[0m\n\x1b[1;33m"),
}
PREFIXES = ("> ", "    ", "2026-03-02T09:00:00Z node0 | ")


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_case_gives_what_it_expects(case):
    assert case.header["origin"] in ("synthetic", "recorded on Linux")
    if "error" in case.header:
        with pytest.raises(ParseError, match=case.header["error"]):
            case.parse()
    else:
        assert seen_as(case.parse(), case.header["expected"]) == case.header["expected"]


def test_every_parser_has_a_case():
    parsers = {
        f"{module.name}.{name}"
        for module in pkgutil.iter_modules(parse.__path__)
        for name, value in vars(importlib.import_module(f"{parse.__name__}.{module.name}")).items()
        if name.startswith("parse_") and value.__module__.endswith(f"parse.{module.name}")
    }
    used_by_others = {"probes.parse_probe_event", "system.parse_os"}
    assert parsers - used_by_others == {case.parser for case in CASES}


@pytest.mark.parametrize("paste", PASTES)
def test_a_paste_changes_nothing(paste):
    for case in PASTED:
        assert case.parse(PASTES[paste]) == case.parse(), case


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_prefix_on_every_line_changes_no_stack(prefix):
    def doings(dumps):
        return [[thread.doing for thread in dump.threads] for dump in dumps]

    for case in PASTED:
        if case.parser.startswith("stacks."):
            prefixed = case.parse(lambda text: prefix + text.replace("\n", f"\n{prefix}"))
            assert doings(prefixed) == doings(case.parse()), case
