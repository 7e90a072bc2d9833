"""HTTP bodies in each `Content-Encoding`."""

import gzip
import zlib

import brotli
import pytest

from prefixkeep.support.compression import decompress_body, zstd

TEXT = b"".join(b"data: %d\n" % number for number in range(40_000))
ENCODINGS = {
    "br": lambda data: brotli.compress(data, quality=1),
    "deflate": zlib.compress,
    "Deflate": lambda data: zlib.compress(data, wbits=-15),
    "gzip": gzip.compress,
    "x-gzip": lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:]),
    "zstd": lambda data: zstd.compress(data[:9]) + zstd.compress(data[9:]),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_body_comes_back_whole_or_as_far_as_it_goes_or_empty(name):
    packed = ENCODINGS[name](TEXT)
    assert decompress_body(packed, len(TEXT), name) == TEXT
    assert decompress_body(packed, len(TEXT) - 1, name) == b""
    assert decompress_body(b"\xff" * 99, len(TEXT), name) == b""
    cut = decompress_body(packed[:-30], len(TEXT), name)
    assert cut and TEXT.startswith(cut)


@pytest.mark.parametrize("name", ["", "identity"])
def test_a_plain_body_stays_as_it_is(name):
    assert decompress_body(TEXT, len(TEXT), name) == TEXT


def test_several_encodings_are_undone_from_the_last():
    assert decompress_body(zstd.compress(gzip.compress(TEXT)), len(TEXT), "gzip, zstd") == TEXT
