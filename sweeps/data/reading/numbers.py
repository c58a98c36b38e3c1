"""Numbers with a decimal point or a decimal comma, marks between thousands, and signs of money or percent."""

import numpy as np
from numpy.typing import NDArray

from shiftsweep.sweeps.data.reading.raw_table import Texts

MARKS = (".", ",")

_GAPS = " '’\u00a0\u202f\u2009"
_CURRENCIES = "$€£¥₹"


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_GAPS}][0-9]{{2,3}})*[{thousands}{_GAPS}][0-9]{{3}}"
    return rf"[-+]?(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_SYMBOLS = f"[{_CURRENCIES}%(−]"
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，＋－％", "0123456789.,+-%")
# As accounting software writes it. With one digit it is more likely a grade.
_TRAILING_MINUS = r"^([0-9][0-9.,]+)-$"


class Numbers:
    """`fits` says for each decimal mark which of `texts` are numbers under it."""

    def __init__(self, texts: Texts) -> None:
        self._percent: NDArray[np.bool_] | bool = False
        # The symbols in use, which must be one: dollars and euros, or 5 and 5%, are not one scale.
        self.units: set[str] = set()
        if texts.str.contains("[０-９]|-$").any():
            texts = texts.str.translate(_FULL_WIDTH).str.replace(_TRAILING_MINUS, r"-\1", regex=True)
        if texts.str.contains(_SYMBOLS).any():
            self._percent = texts.str.endswith("%").to_numpy(bool)
            self.units = {sign for sign in _CURRENCIES if texts.str.contains(sign, regex=False).any()}
            if self._percent.any():
                self.units |= {"%"} if (self._percent | (texts == "0").to_numpy(bool)).all() else {"%", "none"}
            texts = texts.str.replace(f"[{_GAPS}]*(?:[{_CURRENCIES}][{_GAPS}]*|%$)", "", regex=True)
            texts = texts.str.replace("−", "-").str.replace(r"^\((.*)\)$", r"-\1", regex=True)
        self._texts = texts
        self.fits = {mark: texts.str.fullmatch(_PATTERNS[mark]).to_numpy(bool) for mark in MARKS}
        self.is_number: NDArray[np.bool_] = self.fits["."] | self.fits[","]

    @property
    def possible_marks(self) -> list[str]:
        """Those under which every text is a number that is one under either."""
        return [mark for mark in MARKS if self.fits[mark][self.is_number].all()]

    def marked(self, marks: str = ".,") -> NDArray[np.bool_]:
        return self._texts.str.contains(f"[{marks}]").to_numpy(bool) & self.is_number

    def values(self, mark: str) -> NDArray[np.float64]:
        """NaN for a text that is no number."""
        plain = self._texts.where(self.fits[mark]).str.replace(
            f"[{',' if mark == '.' else '.'}{_GAPS}+]", "", regex=True
        )
        plain = plain.str.replace(",", ".") if mark == "," else plain
        values = plain.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
        return np.where(self._percent, values / 100, values) + 0.0
