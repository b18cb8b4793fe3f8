import errno
import os

import pytest

from ringdoctor.errors import InputError
from ringdoctor.files import write_whole


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("before", [{}, {"report": b"old"}])
def test_a_failed_write_leaves_things_as_they_were(before, step, tmp_path, monkeypatch):
    def disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    for name, content in before.items():
        (tmp_path / name).write_bytes(content)
    monkeypatch.setattr(os, step, disk_full)
    with pytest.raises(InputError, match="No space left"):
        write_whole(tmp_path / "report", b"new", overwrite=bool(before))
    assert contents(tmp_path) == before


def test_a_file_that_appears_during_the_write_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: (tmp_path / "report").write_bytes(b"theirs"))
    with pytest.raises(InputError, match="exists"):
        write_whole(tmp_path / "report", b"ours", overwrite=False)
    assert contents(tmp_path) == {"report": b"theirs"}


def test_overwriting_a_link_writes_its_target(tmp_path):
    (tmp_path / "target").write_bytes(b"old")
    (tmp_path / "link").symlink_to("target")
    write_whole(tmp_path / "link", b"new", overwrite=True)
    assert contents(tmp_path) == {"target": b"new", "link": b"new"}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (".", "is a directory"),
        ("pipe", "not a regular file"),
        ("loop", "not a regular file"),
        ("missing/report", "no directory"),
        ("x" * 300, "too long"),
    ],
)
def test_a_bad_destination_is_named(name, cause, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match=cause):
        write_whole(tmp_path / name, b"new", overwrite=True)


@pytest.mark.parametrize(
    ("umask", "private", "mode"), [(0o022, False, 0o644), (0o077, False, 0o600), (0, True, 0o600)]
)
def test_a_written_file_is_no_more_open_than_the_umask_allows(tmp_path, umask, private, mode):
    before = os.umask(umask)
    try:
        write_whole(tmp_path / "report.md", b"text", overwrite=False, private=private)
    finally:
        os.umask(before)

    assert (tmp_path / "report.md").stat().st_mode & 0o777 == mode
