"""From the bytes of a spec or a table to its text."""

import codecs
import logging
from collections.abc import Sequence

USUAL_ENCODINGS = ("utf-8", "cp1252")
# It fits any bytes, so the library never goes on to guess by statistics.
LAST_RESORT = "iso8859-1"

# It would report a file with no text as undecodable.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def decode(data: bytes, encodings: Sequence[str] = USUAL_ENCODINGS) -> tuple[str, str]:
    """The text and Python's name of its encoding: that of a byte-order mark, or the first that fits."""
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(data, user_encodings=[*encodings, LAST_RESORT])
    return decoded.unicode_markup or "", codecs.lookup(decoded.original_encoding or LAST_RESORT).name
