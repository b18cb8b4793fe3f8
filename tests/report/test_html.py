import re

import pytest
from msgspec.structs import replace

from ringdoctor.report import html
from ringdoctor.report.html.rings import find_rings
from ringdoctor.report.model import Finding, ProcessRow
from tests.report import browser, samples

HOSTILE = """</title></style></svg></pre>"'><script>document.title=1</script><img src=x>&lt;"""

in_chromium = pytest.mark.skipif(not browser.CHROMIUM, reason="needs chromium or google-chrome")


def blamed(ring):
    return {stop.name: stop.blame for stop in ring.stops if stop.blame}


def arrows(ring, style):
    return {
        (ring.stops[arrow.source].name, ring.stops[arrow.target].name)
        for arrow in ring.arrows
        if arrow.style == style
    }


def test_the_page_needs_and_allows_nothing_from_elsewhere():
    page = html.render(samples.everything())
    assert "default-src 'none'" in page
    assert not re.search(r"<script|<link|src=|href=|url\(|@import|https?:", page)


def test_every_section_is_there_and_empty_ones_are_not():
    assert re.findall("<h2>(.*?)</h2>", html.render(samples.everything())) == [
        *("Findings", "The ring", "Bandwidth", "Stacks", "Ranks", "Stress", "Nodes", "Fabrics"),
        *("Not examined", "Details", "To reproduce"),
    ]
    assert "<h2>" not in html.render(samples.report())


def test_a_job_shows_who_waits_for_whom_and_names_the_culprit_in_words():
    (ring,) = find_rings(samples.stopped_rank())
    assert arrows(ring, "wait") == {("node0", "node3"), ("node3", "node2"), ("node2", "node1")}
    assert blamed(ring) == {"node1": "culprit"}
    assert html.render(samples.stopped_rank()).count(">CULPRIT</text>") == 1


def test_a_thousand_ranks_are_drawn_as_the_culprit_its_neighbours_and_runs():
    (ring,) = find_rings(samples.stopped_rank(1024, culprit=700))
    assert [stop.name for stop in ring.stops] == [
        *("node0", "node1", "ranks 2-698", "node699", "node700", "node701", "ranks 702-1022"),
        "node1023",
    ]
    assert ("node701", "node700") in arrows(ring, "wait")


def test_a_failed_hop_is_labelled_and_a_spare_fabric_has_no_culprit():
    used, spare = find_rings(samples.dropped_port(1024, source=500))
    assert arrows(used, "broken") == {("node500", "node501")}
    assert [a.label for a in used.arrows if a.label] == [("thunderbolt", "80 Gbit/s", "dropped")]
    assert blamed(used) == {"node500": "culprit", "node501": "culprit"}
    assert blamed(spare) == {}


def test_the_same_rank_of_another_job_is_not_blamed():
    report = samples.stopped_rank()
    report.processes += [ProcessRow(f"other{rank}", 1, rank, "working", job=1) for rank in (0, 1)]
    assert list(map(blamed, find_rings(report))) == [{"node1": "culprit"}, {}]


def test_a_rank_that_is_waited_for_is_drawn_even_if_it_was_not_found():
    report = samples.report(
        processes=[ProcessRow("node0", 1, 0, "waiting", waits_for=(1,))],
        findings=[Finding("straggler", "warning", "likely", "", ("node1",), (1,))],
    )
    (ring,) = find_rings(report)
    assert [(s.state, s.blame) for s in ring.stops] == [("waiting", ""), ("not seen", "suspect")]


def test_each_fabric_has_a_line_that_rises_with_its_bandwidth():
    page = html.render(samples.dropped_port())
    lines = re.findall(r'class="series series-\d"><polyline points="(.*?)"', page)
    fast, slow = ([float(point.split(",")[1]) for point in line.split()] for line in lines)
    assert len(fast) == 4
    assert fast == sorted(fast, reverse=True)
    assert fast[-1] < slow[-1]


@pytest.mark.parametrize("peak_gbps", [0, float("inf"), float("nan")])
def test_a_bandwidth_that_means_nothing_is_not_charted(peak_gbps):
    report = samples.report(fabrics=[samples.fabric(2, peak_gbps=peak_gbps)])
    assert "<h2>Bandwidth" not in html.render(report)


@in_chromium
def test_hostile_text_stays_text_in_a_browser(tmp_path):
    pages = [html.render(samples.filled_with(text)) for text in (HOSTILE, "harmless")]
    hostile, harmless = browser.measure(pages, tmp_path)
    assert hostile["tags"] == harmless["tags"]
    assert hostile["attributes"] == harmless["attributes"]
    assert [hostile["verdict"], *hostile["quotes"]] == [HOSTILE, HOSTILE]


@in_chromium
def test_no_label_is_cut_off_or_covers_another_whatever_the_size(tmp_path):
    sizes = (2, 3, 4, 5, 6, 7, 12, 13, 1024)
    reports = [make(n, 0) for make in (samples.stopped_rank, samples.dropped_port) for n in sizes]
    ring = samples.fabric(5, dropped=1)
    to_rank_0 = tuple(replace(hop, target="node0", target_rank=0) for hop in ring.hops[1:])
    reports.append(samples.report(fabrics=[replace(ring, hops=to_rank_0)]))
    measured = browser.measure(list(map(html.render, reports)), tmp_path)
    assert [page["illegible"] for page in measured] == [[]] * len(reports)
    # The policy lets the page's own style sheet through.
    assert measured[0]["background"] == "rgb(246, 247, 249)"


@in_chromium
def test_the_page_fits_a_phone_and_follows_its_dark_theme(tmp_path):
    pages = [html.render(samples.everything()), html.render(samples.filled_with("x" * 500))]
    measured = browser.measure(pages, tmp_path, width=380, dark=True)
    assert [page["too_wide"] for page in measured] == [False, False]
    assert measured[0]["background"] == "rgb(17, 20, 25)"
