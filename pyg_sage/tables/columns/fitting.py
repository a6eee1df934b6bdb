"""Learns the encoding of a column whose type is known: its mean, its scale or its vocabulary."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_sage.tables import values
from pyg_sage.tables.columns.dates import read_dates
from pyg_sage.tables.columns.encodings import (
    Bag,
    Boolean,
    Category,
    Date,
    Encoding,
    Number,
    Sentence,
    Vector,
)
from pyg_sage.tables.columns.sentences import embed_text
from pyg_sage.tables.errors import ColumnError, show
from pyg_sage.tables.io.table import Table

MAX_VOCABULARY = 20_000
FEW = 20
SAMPLE = 2_000

_OUTLIER_DEVIATIONS = 15  # Median deviations; about ten standard deviations of a normal column.


class Unusable(ColumnError):
    """Why a column is left out, though none of its values is wrong."""


class Constant(Unusable):
    """The column has one value."""


def fit_declared(table: Table, name: str, kind: str, format: str | None) -> Encoding:
    """The encoding of a column of the type `kind`. A value of another type is a `ColumnError`."""
    column = table.column(name)
    if kind == "number":
        return fit_number(name, *values.read_numbers(column, table.semicolons))
    if kind == "boolean":
        return fit_boolean(name, values.as_truths(column), strict=True)
    if kind == "category":
        return fit_category(name, column)
    if kind == "date":
        return fit_date(name, column, format)
    if kind == "text":
        return fit_bag(name, values.as_text(column), values.WORDS)
    fit = fit_bag if kind == "tags" else fit_vector
    return fit(name, column, _separator(column))


def fit_number(name: str, numbers: np.ndarray, mark: str | None = None) -> Number:
    finite = _varying(numbers)
    mean, scale, outliers = _moments(finite[:, None])
    return Number(name, float(mean[0]), scale, len(finite) < len(numbers), mark, outliers)


def fit_boolean(name: str, flags: np.ndarray, strict: bool = False) -> Boolean:
    return Boolean(name, len(_varying(flags)) < len(flags), strict)


def fit_date(name: str, column: pa.Array, format: str | None = None) -> Date:
    seconds, format = read_dates(column, name, format)
    number = fit_number(name, seconds)
    return Date(name, number.mean, number.scale, number.flag_missing, format, number.outliers)


def fit_category(name: str, column: pa.Array) -> Category:
    names = values.without_nulls(values.as_names(column))
    if not (categories := values.vocabulary(names, MAX_VOCABULARY)):
        raise Unusable("is empty")
    if len(categories) == 1 and not names.null_count:
        raise Constant(f"is constant: always {show(names[0])}")
    return Category(name, categories)


def fit_bag(name: str, column: pa.Array, separator: str | None) -> Bag:
    names = values.without_nulls(values.as_names(values.as_lists(column, separator)[1]))
    if not (tokens := values.vocabulary(names, MAX_VOCABULARY)):
        raise Unusable("is empty")
    return Bag(name, tokens, separator)


def fit_vector(name: str, column: pa.Array, separator: str | None) -> Vector:
    matrix = values.as_matrix(column, separator)
    if not len(finite := matrix[np.isfinite(matrix)]):
        raise Unusable("is empty")
    if (matrix == matrix[0]).all():
        raise Constant("is constant")
    missing = not np.isfinite(matrix).any(1).all()
    if np.count_nonzero(finite) < len(finite) / 10:  # Counts or indicators: zeros stay zeros.
        scale = float(abs(finite).max()) or 1.0
        return Vector(name, [0.0] * matrix.shape[1], scale, missing, separator)
    mean, scale, outliers = _moments(matrix)
    return Vector(name, mean.tolist(), scale, missing, separator, outliers)


def fit_sentence(name: str, model: str) -> Sentence:
    return Sentence(name, model, embed_text(pa.array([], values.TEXT), model).shape[1])


def _separator(column: pa.Array) -> str | None:
    """What parts the items of lists that are text without brackets."""
    if values.is_list(column):
        return None
    text = values.without(pc.utf8_trim_whitespace(values.as_text(column)), values.MISSING)
    if values.matches(text.drop_null(), values.BRACKETED).sum() > (len(text) - text.null_count) / 2:
        return None
    return next((sign for sign in "|;," if values.matches(text, f"[{sign}]").any()), " ")


def _varying(numbers: np.ndarray) -> np.ndarray:
    """The finite `numbers`, if they or their absence tell rows apart."""
    finite = numbers[np.isfinite(numbers)]
    if not len(finite):
        raise Unusable("is empty")
    if finite.min() == finite.max() and len(finite) == len(numbers):
        raise Constant(f"is constant: always {finite[0]:g}")
    return finite


def _medians(matrix: np.ndarray, default: float) -> np.ndarray:
    """Each column's, without its NaN. NumPy's `nanmedian` is slow on a few rows."""
    counts, columns = (~np.isnan(matrix)).sum(0), np.arange(matrix.shape[1])
    middle = np.sort(matrix, 0)[[(counts - 1) // 2, counts // 2], columns]
    return np.where(counts > 0, (middle / 2).sum(0), default)


def _moments(matrix: np.ndarray) -> tuple[np.ndarray, float, bool]:
    """Each column's mean and the common standard deviation, and whether outliers were left out."""
    finite = np.isfinite(matrix)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(finite.any(1)))[:SAMPLE]
    sample = np.where(finite[rows], matrix[rows], np.nan)
    with np.errstate(all="ignore"):
        median = _medians(sample, 0)
        # Values at the median do not count, or a mostly zero column would have no scale.
        typical = _medians(np.where(sample == median, np.nan, abs(sample - median)), np.inf)
        reach = _OUTLIER_DEVIATIONS * typical if len(rows) > FEW else np.inf
        kept = finite & (median - reach <= matrix) & (matrix <= median + reach)
    scaled = np.where(kept, matrix, 0)
    unit = 2.0 ** (int(np.frexp(max(scaled.max(), -scaled.min()))[1]) - 1)  # Squares stay finite.
    scaled /= unit
    mean = scaled.sum(0) / np.maximum(kept.sum(0), 1)
    scaled -= mean
    scaled *= kept
    scale = float(np.sqrt(np.vdot(scaled, scaled) / kept.sum()) * unit)
    return mean * unit, scale or 1.0, bool((kept != finite).any())
