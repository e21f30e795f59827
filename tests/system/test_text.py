import codecs
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mctl.records.errors import InputError
from mctl.system.text import SavedText, decode, resaved

FORMS = [
    (b"", "utf-8"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (b"", "cp1252"),
    (codecs.BOM_UTF8, "cp1252"),
]


@pytest.fixture(autouse=True)
def no_guessing(monkeypatch):
    """The library would ask chardet or charset-normalizer, where one is installed."""
    monkeypatch.setattr("bs4.dammit._chardet_dammit", lambda data: pytest.fail("the encoding was guessed"))


@pytest.mark.parametrize(("mark", "encoding"), FORMS)
@pytest.mark.parametrize("text", ["x", "é", "€5", "“µs”\n", '<?xml version="1.0" encoding="koi8-r"?> é'])
@pytest.mark.versions
def test_a_short_file_is_read_as_it_was_saved(mark, encoding, text):
    assert decode(mark + text.encode(encoding)) == text


@pytest.mark.parametrize("data", [b"", codecs.BOM_UTF8])
def test_an_empty_file_is_read_in_silence(data, caplog):
    assert (decode(data), caplog.records) == ("", [])


@given(st.text().filter(lambda text: not text.startswith("\ufeff")))
def test_valid_utf8_is_utf8(text):
    assert SavedText.of(text.encode()).raw == text


@given(st.sampled_from([b"", *(mark for mark, _ in FORMS)]), st.binary())
def test_any_bytes_come_back_whole(mark, rest):
    assert resaved(Path("k.cu"), mark + rest, decode(mark + rest)) == mark + rest


def test_an_edit_keeps_each_line_ending_and_each_unexplained_byte():
    data = b"// \xe9\x81\x85\r\nA = 1\nB = 2\r\nC = 3\rD = 4\r\n"
    text = decode(data).replace("A = 1", "A = 10").replace("C = 3", "new\nC = 30")
    assert resaved(Path("k.cu"), data, text) == data.replace(b"A = 1", b"A = 10").replace(b"C = 3", b"new\r\nC = 30")


def test_a_character_that_the_encoding_lacks_is_refused():
    with pytest.raises(InputError, match="save it as UTF-8"):
        resaved(Path("k.cu"), b"caf\xe9", "café λ")
