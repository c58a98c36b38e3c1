"""When two spellings are the same name or the same value, and which texts mean that there is none."""

import re
import unicodedata

MISSING = frozenset(["", "?", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>", "nat", "\\n"])
# Among words these may be real answers, as in none, mild and severe.
MISSING_NUMBER = MISSING | {"none", "missing", "-", "--", "–", "—", ".", "#div/0!", "#value!", "#num!", "#ref!"}
# Those that may also be a name: North America, sodium, or "not applicable" as an answer.
MISSING_WORDS = frozenset(["na", "n/a", "n.a.", "nan", "nat", "null", "none"])

_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\u200b\u200e\u200f\u202a-\u202e\ufeff]")
_WHOLE_WITH_DECIMALS = re.compile(r"(-?\d+)[.,]00?")
_PLAIN_NUMBER = re.compile(r"\+?(-?)0*(\d+)(?:\.(\d*))?")
# The group is what carries meaning.
_PUNCTUATION = re.compile(r"""((?<=\d)[-.,:/ ](?=\d)|(?<!\w)[-.](?=\d)|-$)|[\s\-.,:;!?_/'"()‘’“”–。]""")


def clean(text: str) -> str:
    """On one line, with nothing that a terminal would obey."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def tidy(text: str) -> str:
    """As it is shown: clean, and `1.0` as `1`."""
    text = clean(text)
    return whole[1] if (whole := _WHOLE_WITH_DECIMALS.fullmatch(text)) else text


def key_of(text: str) -> str:
    return tidy(text).casefold()


def words_of(name: str) -> str:
    """
    >>> [words_of(name) for name in ("homeZip", "Date_of_birth")]
    ['home zip', 'date of birth']
    """
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def loose_key(text: str) -> str:
    """The same for labels that differ only in case, spacing or punctuation. Signs and marks in numbers count.

    >>> [loose_key(text) for text in ("<=50K.", "Non-smoker", "A-", "-1", "1-2", "250.10")]
    ['<=50k', 'nonsmoker', 'a-', '-1', '1-2', '250.1']
    """
    text = unicodedata.normalize("NFKC", text).casefold()
    if number := _PLAIN_NUMBER.fullmatch(text):
        return number[1] + number[2] + f".{number[3] or ''}".rstrip("0").rstrip(".")
    return _PUNCTUATION.sub(lambda found: found[1] or "", text) or text


def natural_order(text: str) -> list[str | tuple[int, str]]:
    """So that site 2 comes before site 10."""
    parts = re.split(r"([0-9]+)", text)
    return [(len(part), part) if index % 2 else part for index, part in enumerate(parts)]


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:59] + "…")
