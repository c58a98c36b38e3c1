"""The data set `table`: rows of text files, workbooks, and the files of Arrow, NumPy and statistics packages."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from shiftsweep.core.checks import check_range
from shiftsweep.core.datasets.splits import TokenColumns
from shiftsweep.core.models.backbone_weights import find_backbone, open_text_backbone
from shiftsweep.core.models.products import Precision
from shiftsweep.errors import InputError, SettingError
from shiftsweep.extras import require_extra
from shiftsweep.names import describe_unknown
from shiftsweep.sweeps.data.columns import Column, Rows, read_column
from shiftsweep.sweeps.data.dataset import DataSet, Preprocessing
from shiftsweep.sweeps.data.files import find_files
from shiftsweep.sweeps.data.labelling import LabelledFiles
from shiftsweep.sweeps.data.preprocessing import ColumnEncoder, encode_rows, fit_encoder
from shiftsweep.sweeps.data.reading import Conventions, Problems, RawTable, ReadOptions, read_table
from shiftsweep.sweeps.data.reading.dates import years_of
from shiftsweep.sweeps.data.reading.options import Names, listed
from shiftsweep.sweeps.data.reading.spellings import Truths, find_mixed_truths, respell, truths_among, zone_offsets
from shiftsweep.sweeps.data.reading.text import key_of, natural_order, quoted
from shiftsweep.sweeps.data.reading.values import Kind, TableValues
from shiftsweep.sweeps.data.splitting import TEST, TRAIN
from shiftsweep.sweeps.data.subjects.clusters import find_clusters
from shiftsweep.sweeps.data.subjects.copies import find_same_texts
from shiftsweep.sweeps.data.suspects.centuries import last_year_around
from shiftsweep.sweeps.data.suspects.subjects import read_spare
from shiftsweep.sweeps.data.suspects.suggestions import Suggestions, suggest
from shiftsweep.sweeps.data.texts.encoded import EncodedTexts, TextExtractor
from shiftsweep.sweeps.data.texts.ngrams import fit_ngrams, ngram_budget
from shiftsweep.sweeps.data.trends import restrain_dates
from shiftsweep.wording import as_argument, first_few

_T = TypeVar("_T")

MAX_INPUT_VALUES = 2_000_000_000
# The memory of a training step grows with its square.
_FINE_TUNED_TOKENS = 128
_LIKE_VALIDATION = slice(4, None, 5)
_EFFECTS = {
    "drop": "left out",
    "missing": "read as no value",
    "not_missing": "read as a value",
    "categorical": "read as categories",
    "text": "read as free text",
}


@dataclass(frozen=True, kw_only=True)
class TableDataSet(DataSet):
    """`hidden_dates` names the columns that look like dates or times, and are read so only if `dates` lists them."""

    hidden_dates: list[str] = field(default_factory=list)
    suggestions: Suggestions = field(default_factory=Suggestions)
    restrains_dates: bool = True
    encoded: EncodedTexts | None = None
    _ngram_counts: dict[tuple[int, ...], int] = field(default_factory=dict, init=False, repr=False)

    @property
    def token_columns(self) -> TokenColumns | None:
        if not self.encoded or self.encoded.are_frozen:
            return None
        extractor, names = self.encoded.extractor, tuple(column.name for column in self.encoded.columns)
        return TokenColumns(extractor.backbone, extractor.digest, names)

    def describe_inputs(self) -> list[str]:
        return list(self.encoded.describe()) if self.encoded else []

    @property
    def usual_tests(self) -> list[str]:
        """None, if the table names its own test rows."""
        return [] if self.splits is not None and (self.splits == TEST).any() else super().usual_tests

    def count_columns(self, held_out: Sequence[str]) -> int:
        """The n-grams are those of rows that may train: all rows have far more, and the test's must decide nothing."""
        texts = [column for column in self.columns.values() if column.kind == "text" and not self.encoded]
        sites = self.environments
        places = min(
            ([*map(sites.levels.index, self.sites_of(name))] for name in held_out), default=[len(sites.levels)]
        )
        may_train = ~np.isin(sites.values, places) if self.dates is None else sites.values < places[0]
        rows = np.flatnonzero(may_train if self.splits is None else may_train & (self.splits == TRAIN))
        rows = np.delete(rows if len(rows) else np.flatnonzero(may_train), _LIKE_VALIDATION)
        if texts and len(rows) and (key := tuple(places)) not in self._ngram_counts:
            self._ngram_counts[key] = sum(self.fit_text(column.take(rows)).width - 1 for column in texts)
        return len(self.columns) + self._ngram_counts.get(tuple(places), 0)

    @cached_property
    def copies(self) -> Rows:
        copies = super().copies
        texts = [column for column in self.columns.values() if column.kind == "text"]
        joined = find_clusters(find_same_texts(texts), copies, subjects_recur=False) if texts else None
        return joined.numbers if joined else copies

    def fit(self, rows: Rows) -> Preprocessing:
        taken = (column.take(rows) for column in self.columns.values())
        codings = tuple(self.fit_text(column) if column.kind == "text" else fit_encoder(column) for column in taken)
        width = sum(encoder.width for encoder in codings)
        if width * len(self.labels.values) > MAX_INPUT_VALUES:
            raise InputError(f"the rows become {width:,} inputs each, and all may have {MAX_INPUT_VALUES:,} values")
        if self.restrains_dates:
            labels = Column("", "category", self.target.code(self.labels)) if self.target.classes else self.labels
            sites = self.environments if self.dates is None else None
            codings = restrain_dates(codings, self.columns, rows, labels, sites)
        return Preprocessing("table", (width,), codings)

    def fit_text(self, column: Column) -> ColumnEncoder:
        """`column` has the training rows alone."""
        if self.encoded:
            return self.encoded.fit(column)
        grams, factors = fit_ngrams(column, ngram_budget(self.columns.values()), beside=self.columns.values())
        return ColumnEncoder(column.name, "text", factor=factors, levels=grams)

    def inputs(self, preprocessing: Preprocessing, rows: Rows) -> Tensor:
        if not (self.encoded and self.encoded.are_frozen):
            return encode_rows(preprocessing.codings, self.columns, rows)
        columns = {key: column.take(rows) for key, column in self.columns.items()}
        columns |= {key: self.encoded.features_of(column) for key, column in columns.items() if column.kind == "text"}
        return encode_rows(preprocessing.codings, columns, np.arange(len(rows)))

    def fingerprints(self) -> NDArray[np.uint64]:
        hashes = np.zeros(len(self.labels.values), np.uint64)
        for column in self.columns.values():
            if column.has_levels:
                levels = column.levels if column.kind == "text" else map(key_of, column.levels)
                column_hashes = pd.util.hash_array(np.array([*levels, ""], object))[column.values]
                column_hashes += np.uint64(column.kind == "text")  # The same cells are other data as categories.
            else:
                column_hashes = pd.util.hash_array(np.nan_to_num(column.values, nan=np.inf))
            hashes = pd.util.hash_array(hashes) + column_hashes
        return hashes


@dataclass(frozen=True, kw_only=True)
class Table(LabelledFiles, ReadOptions):
    """Your own table. Every column is an input, but for `target`, `env`, `subject`, `split` and those in `drop`."""

    drop: Names = ()
    categorical: Names = ()
    dates: Names | None = None
    text: Names | None = None
    backbone: str | None = None
    backbone_digest: str | None = None
    backbone_precision: Precision = None
    token_ids: int | None = None
    date_encoding: Literal["fitted", "plain"] = "fitted"
    merge_spellings: bool = True

    def __post_init__(self) -> None:
        LabelledFiles.__post_init__(self)
        ReadOptions.__post_init__(self)
        # Saying that nothing is text must not change the keys of the trials.
        object.__setattr__(self, "text", self.text or None)
        taken = dict.fromkeys(map(key_of, self.label_names()), "is no input")
        taken |= {key: f"is under `{option}` too" for option in ("categorical", "dates") for key in self._keys(option)}
        for name in listed(self.text or ()):
            if key_of(name) in taken:
                raise SettingError("text", f"names {quoted(name)}, which {taken[key_of(name)]}")
        self._settle_backbone()

    def _settle_backbone(self) -> None:
        if self.backbone_precision and (self.token_ids or not self.backbone):
            raise SettingError("backbone_precision", "needs a frozen backbone; fine-tuning has train.precision")
        if not self.backbone:
            if self.token_ids is not None:
                raise SettingError("token_ids", "needs `backbone`, the encoder whose tokens they are")
            object.__setattr__(self, "backbone_digest", None)
        elif not self.backbone_digest:
            require_extra("text", "a backbone for a table")
            object.__setattr__(self, "backbone_digest", find_backbone(self.backbone))
            most = self._most_tokens()
            if self.token_ids is not None:
                check_range("token_ids", self.token_ids, 8, most)

    def _most_tokens(self) -> int:
        return open_text_backbone(str(self.backbone), str(self.backbone_digest))[0].max_tokens

    @property
    def default_token_ids(self) -> int:
        return min(self._most_tokens(), _FINE_TUNED_TOKENS)

    def _encoded(self, columns: Iterable[Column]) -> EncodedTexts | None:
        if not self.backbone or not (texts := [column for column in columns if column.kind == "text"]):
            return None
        size = self.token_ids or self._most_tokens()
        extractor = TextExtractor(self.backbone, str(self.backbone_digest), size, self.backbone_precision)
        return EncodedTexts(extractor, texts, are_frozen=not self.token_ids)

    def suggestions(self, data_dir: Path | None) -> Suggestions:
        """Also for files that cannot be read without them."""
        try:
            return cast(TableDataSet, self.load(data_dir)).suggestions
        except InputError:
            return self._suggest(self._open(find_files(self.paths(), data_dir), Problems()))

    def _open(self, paths: Sequence[Path], problems: Problems) -> list[TableValues]:
        tables = []
        for path in paths:
            with problems.noting():
                tables.append(read_table(path, self.label_names(), self, problems))
        if len(tables) < len(paths):
            problems.check()
        if self.merge_spellings:
            self._merge_truths(tables)
        return [TableValues(table, self, dropped=self._keys("drop")) for table in tables]

    def _suggest(self, files: Sequence[TableValues]) -> Suggestions:
        target, typed = key_of(str(self.target)), self._keys("categorical") | self._keys("dates")
        texts = self._keys("text")
        typed |= {target} if self.task or self.threshold is not None else set()
        inputs = [key for key in self._input_keys([file.table for file in files], Problems()) if key not in texts]
        return suggest(files, inputs, target, typed, finds_text=not texts)

    def _read(self, paths: Sequence[Path]) -> DataSet:
        problems = Problems()
        files = self._open(paths, problems)
        tables = [file.table for file in files]
        as_text, columns = self._keys("categorical"), {}
        with problems.noting():
            fields, kept = self.read_labels(files, key_of(str(self.target)) in as_text)
        for key in self._input_keys(tables, problems):
            with problems.noting():
                columns[key] = read_column(files, key, self._given_kind(files, key))
        problems.check()
        zones = self._settle_zones(files, columns)
        labelled = columns | {key_of(str(self.target)): fields["labels"]}
        truths = {key: pair for key, column in labelled.items() if (pair := _truths_of(column))}
        conventions = replace(self._conventions(files), truths=truths, zones=zones)
        guessed = {key: column for key, column in columns.items() if key not in as_text}
        hidden = [column.name for key, column in guessed.items() if _hides_dates(files, key, column)]
        fields["notes"] += [f"{table.source}: {note}" for table in tables for note in dict.fromkeys(table.notes)]
        suggestions = self._suggest(files)
        fields["notes"] += _notes_on_codes(suggestions.codes)
        for option, effect in _EFFECTS.items():
            if given := listed(getattr(self, option) or ()):
                fields["notes"].append(f"{effect}, as data.{option} lists: {', '.join(first_few(given, 10))}")
        warnings = list(dict.fromkeys(warning for table in tables for warning in table.warnings))
        if hidden:
            warnings.append(
                f"dates: {', '.join(map(quoted, hidden))} may hold dates or times of day, but they are read as numbers "
                f"or categories; list them under data.dates, or give --dates {as_argument(hidden)}"
            )
        spare = sorted(self._keys("drop") - {*map(key_of, self.label_names())}) if self.subject is None else []
        taken = {key: column.take(kept) for key, column in columns.items()}
        return TableDataSet(
            columns=taken,
            encoded=self._encoded(taken.values()),
            hidden_dates=hidden,
            suggestions=suggestions,
            restrains_dates=self.date_encoding == "fitted",
            warnings=warnings,
            conventions=_with_years_and_widths(conventions, files, columns),
            # Last, so that reading them adds no note and no convention.
            spare_columns=[column.take(kept) for column in read_spare(files, spare)],
            **fields,
        )

    def _merge_truths(self, tables: Sequence[RawTable]) -> None:
        """One site's True is another's 1 or yes."""
        left_out = self._keys("drop") | self._keys("text") | {key_of(str(self.env))}
        for key in set.intersection(*(set(table.cells) for table in tables)) - left_out:
            with suppress(InputError, pa.ArrowException):  # A column that cannot be read is named later.
                if truths := find_mixed_truths([TableValues(table, self) for table in tables], key):
                    for table in tables:
                        table.cells[key] = respell(table, key, truths)

    def _settle_zones(self, files: Sequence[TableValues], columns: dict[str, Column]) -> dict[str, list[float]]:
        """Those of each date. Where only some of its times have one, all that they share is the clock."""
        zones: dict[str, list[float]] = {}
        for key in [key for key, column in columns.items() if column.kind == "date"]:
            offsets = np.concatenate([zone_offsets(file.table, key) for file in files])[~columns[key].is_missing]
            if np.isnan(offsets).all() or not np.isnan(offsets).any():
                zones[key] = pd.Series(offsets).value_counts().index.tolist()
            elif self.merge_spellings:
                zones[key], columns[key] = [], read_column(files, key, "date", in_utc=False)
        return zones

    def _keys(self, option: str) -> set[str]:
        return set(map(key_of, listed(getattr(self, option) or ())))

    def _given_kind(self, files: Sequence[TableValues], key: str) -> Kind | None:
        if key in self._keys("categorical"):
            return "category"
        if key in self._keys("text"):
            return "text"
        if key in self._keys("dates"):
            return "time" if all(file.has_times(key) for file in files) else "date"
        return None

    def _conventions(self, files: Sequence[TableValues]) -> Conventions:
        sheet = None if self.sheet is None else str(self.sheet)
        marks, orders = _agreed([file.found.marks for file in files]), _agreed([file.found.orders for file in files])
        return Conventions(marks, orders, self.separator, self.encoding, sheet)

    def _input_keys(self, tables: Sequence[RawTable], problems: Problems) -> list[str]:
        """Those that all files have. Sorted, so that the order of a file's columns changes nothing."""
        owners = {key: table for table in reversed(tables) for key in table.names}
        matrices = {key for table in tables for key in table.copies}
        for option in ("drop", "categorical", "dates", "text"):
            for name in listed(getattr(self, option) or ()):
                if key_of(name) not in owners and not (option == "drop" and key_of(name) in matrices):
                    known = [table.names[key] for key, table in owners.items()][:500]
                    problems.add(f"--{option}: {describe_unknown('column', name, known)}")
        left_out = self._keys("drop") | set(map(key_of, self.label_names()))
        left_out |= {copy for table in tables for key in left_out for copy in table.copies.get(key, ())}
        keys = sorted(owners.keys() - left_out, key=natural_order)
        for table in tables:
            if absent := [key for key in keys if key not in table.names]:
                names = ", ".join(quoted(owners[key].names[key]) for key in absent[:10])
                problems.add(
                    f"{table.source}: it lacks {names}, which {owners[absent[0]].source} has; "
                    "add or rename what is missing, or --drop it"
                )
        if not keys:
            problems.add(f"{tables[0].source}: no column is left to predict from")
        return [key for key in keys if all(key in table.names for table in tables)]


def _truths_of(column: Column) -> Truths | None:
    if column.kind == "number":
        return ("0", "1") if np.isin(column.values[~column.is_missing], (0, 1)).all() else None
    return None if column.kind == "text" else truths_among(column.levels)


def _hides_dates(files: Sequence[TableValues], key: str, column: Column) -> bool:
    if column.kind in ("date", "time", "text"):
        return False
    return {file.hidden_kind(key) for file in files if file.kind(key)} in ({"date"}, {"time"})


def _with_years_and_widths(usual: Conventions, files: Sequence[TableValues], columns: dict[str, Column]) -> Conventions:
    """New rows may have short years where training had full ones, or have lost their codes' leading zeros."""
    last_years, widths = {}, {}
    for key, column in columns.items():
        if column.kind == "date" and (years := [int(y) for y in years_of(column.values) if 1900 < y < 2100]):
            last_years[key] = last_year_around(column.name, years[0], years[-1])
        elif (
            column.kind == "category"
            and len(set(map(len, column.levels))) == 1
            and re.fullmatch(r"0\d+", column.levels[0])
        ):
            widths[key] = len(column.levels[0])
    last_years |= _agreed([file.found.last_years for file in files])
    return replace(usual, last_years=last_years, widths=widths)


def _notes_on_codes(codes: dict[str, str]) -> Iterator[str]:
    if names := list(codes)[:10]:
        yield (
            f"values such as {quoted(codes[names[0]])} in {', '.join(map(quoted, names))} are read as numbers; "
            f"if they are codes, give --categorical {as_argument(names)}"
        )


def _agreed(by_file: Sequence[dict[str, _T]]) -> dict[str, _T]:
    merged = {key: value for found in by_file for key, value in found.items()}
    return {key: value for key, value in merged.items() if all(found.get(key, value) == value for found in by_file)}
