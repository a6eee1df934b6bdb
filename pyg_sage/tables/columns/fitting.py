"""Chooses a column's encoding from its values, so that CSV, Parquet and frames agree."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_sage.tables import values
from pyg_sage.tables.columns.encodings import Bag, Boolean, Category, Encoding, Number, Vector
from pyg_sage.tables.errors import ColumnError, show
from pyg_sage.tables.io.table import Table

MAX_VOCABULARY = 20_000

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|{_MONTH} \d\d?,? \d{{4}}|\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?)([ T]\d|$)"
)
_FEW = 20
_SAMPLE = 2_000
_OUTLIER_DEVIATIONS = 15  # Median deviations; about ten standard deviations of a normal column.


def fit_encoding(nodes: Table, name: str, asked: bool) -> Encoding:
    """A column's encoding, or a `ColumnError`. Names, dates and prose count only if `asked` for."""
    column = nodes.column(name)
    if name in nodes.categorical and pa.types.is_integer(column.type):
        return _fit_category(name, column, asked)  # pandas' categorical: codes, not amounts.
    if values.is_list(column):
        return _fit_lists(name, column, None)
    if column.type == pa.float64() or pa.types.is_integer(column.type):
        return _fit_numbers(name, values.as_numbers(column), asked)
    filled = values.as_text(column).drop_null()
    sample = filled.take(np.arange(0, len(filled), max(len(filled) // _SAMPLE, 1)))
    try:
        numbers, mark = values.read_numbers(column, nodes.semicolons)
    except ColumnError as error:
        return _fit_text(name, column, sample, error, asked)
    if values.matches(sample, r"^0\d+$").any():
        return _fit_category(name, column, asked)  # Codes such as 007, not amounts.
    return _fit_numbers(name, numbers, asked, mark)


def _fit_text(
    name: str, column: pa.Array, sample: pa.Array, not_numbers: ColumnError, asked: bool
) -> Encoding:
    text = values.without(pc.utf8_trim_whitespace(values.as_text(column)), values.MISSING)
    text = text.drop_null()
    words = pc.utf8_lower(text.unique())
    if (values.positions(words, [*values.TRUTHS, "0", "1"]) >= 0).all():
        return _fit_numbers(name, values.as_flags(column), asked)
    square = values.matches(text, r"^\[.*\]$")
    if square.mean() > 0.5 or values.matches(text, values.BRACKETED).all():
        return _fit_lists(name, column, None)
    numeric = values.numeric_fraction(sample.unique())
    if numeric == 1 or (numeric >= 0.8 and len(words) >= 10):
        raise not_numbers
    if not asked and values.matches(sample, _DATE).mean() > 0.9:
        raise ColumnError(f"holds dates, such as {show(text[0])}; turn them into numbers")
    near_unique = _near_unique(len(words), len(text))
    for separator in "|;, ":
        if values.matches(sample, f"[{separator}]").mean() < 0.1:
            continue
        items = values.as_lists(sample, separator)[1]
        repeats = len(items.unique()) <= len(items) / 2
        if separator == " ":
            prose = near_unique and values.matches(items, r"\d").mean() < 0.9
            if prose and not asked:
                raise ColumnError(
                    f"is free text, such as {show(text[0])}; name it in --features to use its words"
                )
            if prose:
                return _fit_lists(name, column, values.WORDS)
            if not near_unique and values.numeric_fraction(items) < 1:
                continue
        elif separator == "," and values.matches(items, r"\s.*\s").mean() > 0.2:
            continue
        tags = separator == "|" and len(items.unique()) <= max(_FEW, 0.9 * len(items))
        if repeats or asked or tags or values.numeric_fraction(items) == 1:
            return _fit_lists(name, column, separator)
    return _fit_category(name, column, asked)


def _near_unique(distinct: int, filled: int) -> bool:
    return distinct == filled > 2 or distinct > max(_FEW, filled / 2)


def _fit_category(name: str, column: pa.Array, asked: bool) -> Category:
    names = values.as_names(column)
    filled, distinct = len(names) - names.null_count, pc.count_distinct(names).as_py()
    if distinct == 1 and not names.null_count:
        raise ColumnError(f"is constant: always {show(names[0])}")
    if _near_unique(distinct, filled) and not asked:
        example = show(names.drop_null()[0])
        raise ColumnError(f"is near-unique: {distinct:,} values in {filled:,} rows, as {example}")
    return Category(name, values.vocabulary(names, MAX_VOCABULARY))


def _moments(matrix: np.ndarray) -> tuple[np.ndarray, float, bool]:
    """Each column's mean and the common standard deviation, and whether outliers were left out."""
    finite = np.isfinite(matrix)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(finite.any(1)))[:_SAMPLE]
    sample = np.ma.masked_invalid(matrix[rows])
    with np.errstate(all="ignore"):
        median = np.ma.median(sample, 0).filled(0)
        # Values at the median do not count, or a mostly zero column would have no scale.
        typical = np.ma.median(np.ma.masked_equal(abs(sample - median), 0), 0).filled(np.inf)
        reach = _OUTLIER_DEVIATIONS * typical if len(rows) > _FEW else np.inf
        kept = finite & (median - reach <= matrix) & (matrix <= median + reach)
    scaled = np.where(kept, matrix, 0)
    unit = 2.0 ** (int(np.frexp(max(scaled.max(), -scaled.min()))[1]) - 1)  # Squares stay finite.
    scaled /= unit
    mean = scaled.sum(0) / np.maximum(kept.sum(0), 1)
    scaled -= mean
    scaled *= kept
    scale = float(np.sqrt(np.vdot(scaled, scaled) / kept.sum()) * unit)
    return mean * unit, scale or 1.0, bool((kept != finite).any())


def _fit_numbers(name: str, numbers: np.ndarray, asked: bool, mark: str | None = None) -> Encoding:
    finite = numbers[np.isfinite(numbers)]
    if not len(finite):
        raise ColumnError("is empty")
    missing = len(finite) < len(numbers)
    if finite.min() == finite.max() and not missing:
        raise ColumnError(f"is constant: always {finite[0]:g}")
    if ((finite == 0) | (finite == 1)).all():
        return Boolean(name, missing)
    counts_up = finite[0] in (0, 1) and np.array_equal(finite, finite[0] + np.arange(len(numbers)))
    if counts_up and len(finite) > _FEW and not asked:
        raise ColumnError("only numbers the rows")
    mean, scale, outliers = _moments(finite[:, None])
    return Number(name, float(mean[0]), scale, missing, mark, outliers)


def _fit_lists(name: str, column: pa.Array, separator: str | None) -> Vector | Bag:
    rows, items = values.as_lists(column, separator)
    if len(items) == items.null_count:
        raise ColumnError("is empty")
    brackets = values.is_text(items) and values.matches(items[:_SAMPLE], r"^[\[{:]").mean() > 0.1
    if brackets or pa.types.is_nested(items.type):
        raise ColumnError("holds nested lists or records; flatten them")
    try:
        numbers = values.as_flags(items) if items.type == pa.bool_() else values.as_numbers(items)
    except ColumnError:
        numbers = np.empty(0)
    finite = numbers[np.isfinite(numbers)]
    lengths = np.bincount(rows)
    one_length = lengths.max() == lengths[lengths > 0].min()
    if not len(finite) or (not one_length and (finite == np.floor(finite)).all()):
        return Bag(name, values.vocabulary(values.as_names(items), MAX_VOCABULARY), separator)
    matrix = values.as_matrix(column, separator)
    if (matrix == matrix[0]).all():
        raise ColumnError("is constant")
    missing = not np.isfinite(matrix).any(1).all()
    if np.count_nonzero(finite) < len(finite) / 10:  # Counts or indicators: zeros stay zeros.
        scale = float(abs(finite).max()) or 1.0
        return Vector(name, [0.0] * matrix.shape[1], scale, missing, separator)
    mean, scale, outliers = _moments(matrix)
    return Vector(name, mean.tolist(), scale, missing, separator, outliers)
