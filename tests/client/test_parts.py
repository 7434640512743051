import datetime

import pytest

from swarmgate import File, Reply, SwarmgateError
from swarmgate.client.parts import from_parts, to_parts


def test_contents_come_back_as_they_were_sent():
    files = [File(bytes(range(256)), "../ünï.png"), File(b""), File(url="http://127.0.0.1:1/a.pdf?signature=s")]
    assert from_parts(to_parts("hi", files, {"a": [1, None]})) == Reply("hi", files, {"a": [1, None]})
    assert [file.media_type for file in files] == ["image/png", "application/octet-stream", "application/pdf"]


@pytest.mark.parametrize("data", [0, False, "", [], {}])
def test_empty_data_is_still_data(data):
    assert from_parts(to_parts(data=data)).data == data


def test_several_data_parts_are_a_list():
    assert from_parts([{"data": {"a": 1}}, {"data": 2}]).data == [{"a": 1}, 2]


@pytest.mark.parametrize("raw", ["+/8=", "-_8", "+/\n8="])
def test_every_spelling_of_base64_is_read(raw):
    assert from_parts([{"raw": raw}]).files[0].content == b"\xfb\xff"


def test_a_file_is_read_under_its_own_name(tmp_path):
    (tmp_path / "Scan.PNG").write_bytes(b"pixels")
    assert File.read(tmp_path / "Scan.PNG") == File(b"pixels", "Scan.PNG", "image/png")


def test_a_repr_shows_neither_the_content_nor_a_signature():
    assert repr(File(b"x" * 2000, "a.txt")) == "File('a.txt', 'text/plain', 2,000 bytes)"
    assert "secret" not in repr(File(url="http://127.0.0.1:1/a?signature=secret"))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: File(), "give one of them"),
        (lambda: File("scan.png"), "File.read"),
        (lambda: Reply(files=["scan.png"]), "File.read"),
        (lambda: Reply({"a": 1}), "as `data`"),
        (lambda: to_parts(data={"on": datetime.date(2030, 1, 1)}), "not JSON.*date"),
        (lambda: to_parts(data=[float("nan")]), "not JSON"),
        (lambda: from_parts([{"raw": "not base64!"}]), "not base64"),
    ],
)
def test_a_mistake_is_named(mistake, cause):
    with pytest.raises(SwarmgateError, match=cause):
        mistake()
