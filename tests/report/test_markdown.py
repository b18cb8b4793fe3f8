import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ringdoctor.report import markdown
from ringdoctor.report.model import Finding, Quote, Skip
from tests.report import samples

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
# What GitHub acts on in text that is outside code.
LIVE_ON_GITHUB = re.compile(r"@\w|#\d|GH-\d|://|www\.|:\w+:|\$|\[\^")
# fmt: off
PIECES = [
    "`", "```", "~~~", "|", "\\", "\n", "\n\n", "\r", " ", "    ", "*", "_", "__", "~", "#", "-",
    "---", "=", "+", "1.", ">", "<b>", "</details>", "<!--", "&amp;", "[a](b)", "![a](b)", "[^1]",
    "@octocat", "#12", "GH-3", "https://a.test", "www.a.test", ":smile:", "$x$", "a", "\x1b[2J",
]
# fmt: on
hostile_text = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join)
quick = settings(derandomize=True, database=None, deadline=None, max_examples=80)


def inline_tokens(document):
    return [child for token in PARSER.parse(document) for child in token.children or ()]


def outline(document):
    """Every block but paragraphs, of which a fix has as many as it has lines."""
    tokens = PARSER.parse(document)
    return [token.type for token in tokens if not token.type.startswith(("paragraph", "inline"))]


def test_a_finding_has_its_culprit_evidence_and_fix():
    assert (
        "### Error: `rank-stopped`\n\n"
        "Rank 1 is stopped\n\n"
        "- **Culprit:** rank 1 on node1\n"
        "- **Victims:** ranks 0, 2 and 3\n"
        "- **Confidence:** confirmed\n\n"
        "**Evidence**\n\n"
        "```text\n[node1, threads] all 9 threads are in state T\n```\n\n"
        "**Fix**\n\n"
        "Resume it with `SIGCONT`:\n\n"
        "```sh\nssh node1 kill -CONT 812\n```\n\n"
        "Then look again.\n"
    ) in markdown.render(samples.stopped_rank())


@pytest.mark.parametrize(
    "expected",
    [
        "The job hangs because rank 1 is stopped.",
        "| macOS 26.2 | Apple M3 Ultra, 512 GiB | 0.32.5 (libmlx 5ca1ab1e) |",
        "| 10.0.0.0/24 | thunderbolt | yes | 0.4 ms | ok | 310 µs | 32 Gbit/s |",
        "| 2 | node2 | 812 | waiting | rank 1 | 41 s |",
        "#### ranks 0, 2 and 3\n\n- waiting in eval",
        "| gpu-power | node0, node1, node2 and node3 | needs --sudo |",
        "```sh\nringdoctor diagnose --hostfile hosts.json\nstress -n 8\n```",
    ],
)
def test_it_holds_what_a_maintainer_would_ask_for(expected):
    assert expected in markdown.render(samples.everything())


def test_empty_sections_are_left_out():
    assert markdown.render(samples.report()) == (
        "## ringdoctor check: healthy\n\nAll is well.\n\nMade by ringdoctor 1.0, 2026-01-02.\n"
    )


def test_a_thousand_ranks_fit_in_an_issue():
    report = samples.dropped_port(1024)
    report.findings *= 1024
    document = markdown.render(report)
    assert len(document) < 65_536
    assert "… and 1,012 more findings" in document


@quick
@given(hostile_text)
def test_outside_text_adds_no_block_markup_link_or_mention(text):
    document = markdown.render(samples.filled_with(f"{text}x"))
    if "\n" not in text and "\r" not in text:
        assert outline(document) == outline(markdown.render(samples.filled_with("x")))
    assert outline(document).count("html_block") == 8
    tokens = inline_tokens(document)
    assert {t.type for t in tokens} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert sum(token.type == "strong_open" for token in tokens) == 5
    assert not [t.content for t in tokens if t.type == "text" and LIVE_ON_GITHUB.search(t.content)]


@quick
@given(hostile_text.filter(lambda text: "\x1b" not in text))
def test_a_cell_reads_as_it_was_written(text):
    report = samples.report(skipped=[Skip("gpu", "", f"{text}x")])
    tokens = PARSER.parse(markdown.render(report))
    cells = [tokens[n + 1] for n, token in enumerate(tokens) if token.type == "td_open"]
    shown = ["".join(child.content for child in cell.children) for cell in cells]
    assert shown == ["gpu", " ".join(f"{text}x".split())]


def test_evidence_cannot_close_its_fence():
    text = "one\n```\n# two\n`````\n~~~\n@three"
    finding = Finding("id", "error", "likely", "summary", evidence=(Quote("", "", text),))
    tokens = PARSER.parse(markdown.render(samples.report(findings=[finding])))
    assert [token.content for token in tokens if token.type == "fence"] == [text + "\n"]
