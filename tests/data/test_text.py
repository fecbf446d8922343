import gzip
import io
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from headcount.data.text import MAX_LINE_CHARACTERS, read_aligned, read_lines
from headcount.errors import UserError

LINES = ["Grüße", "", "a b", "犬"]


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("Grüße\n\na b\n犬\n".encode(), "utf-8"),
        ("\ufeffGrüße\r\n\r\n\ufeffa b\r\n犬".encode(), "utf-8"),
        ("Grüße\r\ra b\r犬\r".encode(), "utf-8"),
        (" Grüße\t\n \na\rb\r\r\n犬\n".encode(), "utf-8"),
        ("Grüße\n\na\u2028b\n犬\x85\n".encode(), "utf-8"),
        ("Grüße\r\n\r\na b\r\n犬\r\n".encode("utf-16"), "utf-16"),
    ],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_line_ends_marks_and_padding_change_nothing(tmp_path, content, encoding, pack):
    (tmp_path / "text").write_bytes(pack(content))
    assert list(read_lines(tmp_path / "text", encoding)) == LINES


def test_a_line_is_yielded_before_the_next_arrives_and_the_stream_stays_open():
    read, write = os.pipe()
    with os.fdopen(read, "rb") as stream, ThreadPoolExecutor(1) as pool:
        with os.fdopen(write, "wb", buffering=0) as pipe:
            lines = read_lines(stream)
            for line in LINES:
                pipe.write(line.encode() + b"\r\n")
                assert pool.submit(next, lines).result(timeout=20) == line
        assert list(lines) == []
        assert not stream.closed


def test_a_stray_nul_is_text():
    assert list(read_lines(io.BytesIO(b"A dog runs.\0\n"))) == ["A dog runs.\0"]


def test_a_bad_byte_is_found_on_its_line_far_into_a_file(tmp_path):
    (tmp_path / "text").write_bytes(b"fine\n" * 5000 + b"Gr\xfc\xdfe\n")
    with pytest.raises(UserError, match=r"text, line 5001 is not utf-8 text; set --encoding"):
        list(read_lines(tmp_path / "text", option="--encoding"))


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        ("a\n".encode("utf-16"), "utf-8", "line 1 is not utf-8"),
        ("a\n".encode("utf-16-le"), "utf-8", "line 1 is not utf-8"),
        (b"abc\n", "utf-16", "line 1 is not utf-16"),
        (b"a\n", "klingon", "not a text encoding"),
        (b"a\n", "base64", "not a text encoding"),
        (gzip.compress(b"some text\n" * 99, mtime=0)[:-9], "utf-8", "incomplete gzip"),
    ],
)
def test_unreadable_text_is_refused(tmp_path, content, encoding, message):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(UserError, match=message):
        list(read_lines(tmp_path / "text", encoding))


def test_an_overlong_line_is_refused_without_being_read():
    stream = io.BytesIO(b"a" * MAX_LINE_CHARACTERS + b"\r\n" + b"b" * 100 * MAX_LINE_CHARACTERS)
    lines = read_lines(stream)
    assert len(next(lines)) == MAX_LINE_CHARACTERS
    with pytest.raises(UserError, match="line 2 is longer than 100,000"):
        next(lines)
    assert stream.tell() < 3 * MAX_LINE_CHARACTERS


def test_aligned_files_keep_blank_lines_and_forgive_only_blank_ones_at_the_end(tmp_path):
    (tmp_path / "a").write_text("one\n\nthree\n\n\n")
    (tmp_path / "b").write_text("eins\nzwei\ndrei")
    assert read_aligned(tmp_path / "a", tmp_path / "b") == (["one", "", "three"], ["eins", "zwei", "drei"])
    (tmp_path / "a").write_text("one\n\nthree\n\nfive\n")
    with pytest.raises(UserError, match=r"a has 5 lines and .*b has 3"):
        read_aligned(tmp_path / "a", tmp_path / "b")
