"""Whether a word such as NA among categories means no value, or is one of them, as North America is."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from shiftsweep.sweeps.data.reading.text import MISSING, MISSING_WORDS, key_of
from shiftsweep.sweeps.data.reading.values import TableValues

Meaning = Literal["value", "missing", "doubtful"]

_REGIONS = {"EU", "EMEA", "APAC", "APJ", "LATAM", "MENA", "ANZ"}
_NORTH_AMERICA = {"north america", "americas", "nam", "noram", "amer", "us", "usa"}
_ANSWERS = [{"yes", "no"}, {"y", "n"}, {"true", "false"}, {"t", "f"}, {"male", "female"}, {"m", "f"}]
_ABBREVIATION = re.compile(r"[A-Z]{2,4}")
_SHARE_OF_A_CLASS = 0.1


def judge_missing_words(files: Sequence[TableValues], key: str) -> dict[str, Meaning]:
    """Those that no option names, as they are written."""
    counts: Counter[str] = Counter()
    for file in files:
        words = file.words(key, frozenset())
        for spelling, count in zip(words.spellings, np.bincount(words.codes).tolist(), strict=True):
            counts[spelling] += count
    keys = {text: key_of(text) for text in counts}
    unsettled = MISSING_WORDS - files[0].not_missing(key)
    others = {text for text in counts if keys[text] not in MISSING | {"none"}}
    other_keys = {keys[text] for text in others}

    def meaning(word: str) -> Meaning:
        if other_keys in _ANSWERS:
            return "missing"
        if keys[word] == "none":  # As in none, mild and severe.
            return "value"
        if word == "NA" and others & _REGIONS and not other_keys & _NORTH_AMERICA:
            return "value"
        if word in ("NaN", "nan", "NaT"):
            return "missing"
        is_alike = word in ("Na", "Nan", "Nat") or (word == "NA" and all(map(_ABBREVIATION.fullmatch, others)))
        # Empty cells show that its writer had another way to say that there is no value.
        return "doubtful" if is_alike or counts[""] or counts[word] >= _SHARE_OF_A_CLASS * counts.total() else "missing"

    return {word: meaning(word) for word in counts if keys[word] in unsettled and others}
