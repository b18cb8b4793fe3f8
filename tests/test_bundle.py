import json
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringdoctor import bundle
from ringdoctor.cluster.model import Cluster, Member
from ringdoctor.errors import InputError
from ringdoctor.evidence import Capture, Evidence
from ringdoctor.inputs.reading import read_input
from tests.parse.support import seeded

EVIDENCE = Evidence(
    "check",
    cluster=Cluster((Member("a", ("10.0.0.1",), ((32323,),)),)),
    captures=[Capture("a", "ss", status=None, text="caf\u00e9\n", files={"/proc/1/stat": "1"})],
)
CAPTURES = st.builds(
    Capture,
    host=st.text(),
    source=st.text(),
    time_s=st.floats(0, 1e6),
    status=st.none() | st.integers(-64, 255),
    text=st.text(),
    files=st.dictionaries(st.text(), st.text(), max_size=2),
)


@pytest.fixture(scope="module")
def content(tmp_path_factory) -> bytes:
    path = tmp_path_factory.mktemp("bundle") / "run.bundle"
    bundle.save(EVIDENCE, path, overwrite=False)
    return path.read_bytes()


@seeded(20)
@given(st.lists(CAPTURES, max_size=3))
def test_evidence_comes_back_as_it_was_saved(tmp_path, captures):
    evidence = Evidence("diagnose", cluster=EVIDENCE.cluster, captures=captures)
    bundle.save(evidence, tmp_path / "run.bundle", overwrite=True)
    assert read_input(str(tmp_path / "run.bundle")) == evidence


def test_a_bundle_is_private_even_over_a_public_file(tmp_path):
    path = tmp_path / "run.bundle"
    path.touch(0o644)
    bundle.save(EVIDENCE, path, overwrite=True)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_bundle_replaces_nothing_unasked(tmp_path):
    (tmp_path / "run.bundle").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        bundle.save(EVIDENCE, tmp_path / "run.bundle", overwrite=False)
    assert (tmp_path / "run.bundle").read_text() == "mine"


def test_an_argument_that_is_not_utf_8_can_be_saved(tmp_path):
    bundle.save(Evidence("explain", "caf\udce9.log"), tmp_path / "run.bundle", overwrite=False)
    assert read_input(str(tmp_path / "run.bundle")).invocation == "caf?.log"


def test_a_bundle_that_an_editor_saved_is_still_read(content):
    pretty = json.dumps(json.loads(content), indent=2).replace("\n", "\r\n")
    assert bundle.decode(pretty.encode("utf-8-sig"), "run") == EVIDENCE


def test_a_bundle_cut_anywhere_is_refused(content):
    for length in range(len(content.rstrip())):
        with pytest.raises(InputError, match=r"truncated|not a ringdoctor bundle"):
            bundle.decode(content[:length], "run")


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(InputError, match="upgrade ringdoctor"):
        bundle.decode(b'{"ringdoctor_bundle": %d, "new": []}' % (bundle.FORMAT_VERSION + 1), "run")


def test_what_is_too_large_to_read_is_not_written(content, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "MAX_BUNDLE_BYTES", len(content))
    bundle.save(EVIDENCE, tmp_path / "fits", overwrite=False)
    assert bundle.decode(content, "run") == EVIDENCE
    monkeypatch.setattr(bundle, "MAX_BUNDLE_BYTES", len(content) - 1)
    with pytest.raises(InputError, match="too large"):
        bundle.decode(content, "run")
    with pytest.raises(InputError, match="would exceed"):
        bundle.save(EVIDENCE, tmp_path / "over", overwrite=False)
    assert [path.name for path in tmp_path.iterdir()] == ["fits"]


def test_deep_nesting_is_refused():
    with pytest.raises(InputError, match="damaged"):
        bundle.decode(b'{"ringdoctor_bundle": 1, "extra": ' + b"[" * 1_000_000, "run")


@seeded(100)
@given(st.integers(0, 999), st.binary(max_size=4))
def test_a_damaged_bundle_gives_evidence_or_a_message(content, at, splinter):
    at %= len(content)
    try:
        assert isinstance(bundle.decode(content[:at] + splinter + content[at + 1 :], "r"), Evidence)
    except InputError as error:
        assert str(error).startswith("r is ")
