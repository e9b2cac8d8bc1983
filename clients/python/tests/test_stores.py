import os

import pytest

from longhold import FileCursorStore


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("text", "cursor"), [("\r\n0a-1b\r\n\r\n", "0a-1b"), ("", None)])
def test_a_file_is_read_as_editors_save_it(tmp_path, encoding, text, cursor):
    (tmp_path / "cursor").write_bytes(text.encode(encoding))
    assert FileCursorStore(tmp_path / "cursor").load() == cursor


def test_a_failed_save_leaves_the_old_cursor_and_no_litter(tmp_path, monkeypatch):
    path = tmp_path / "new folder" / "cursor"
    store = FileCursorStore(path)
    assert store.load() is None
    store.save("1")

    def fail(_):
        raise OSError("the disk is full")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="full"):
        store.save("2")
    assert store.load() == "1"
    assert list(path.parent.iterdir()) == [path]


def test_a_file_that_holds_something_else_is_left_alone(client, tmp_path):
    client.publish("app")
    path = tmp_path / "notes"
    path.write_text("buy milk\n")
    with pytest.raises(ValueError, match="'buy milk' is not a cursor"):
        next(iter(client.subscribe("app", store=FileCursorStore(path))))
    assert path.read_text() == "buy milk\n"
