"""Reads a column as text, names, numbers or lists, whichever type it was stored with."""

import ast
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_sage.tables.errors import ColumnError, show

TEXT = pa.large_string()
#: What exports write for no value, and what is no id or category either.
NULLS = (
    *("", "NULL", "\\N", "N/A", "n/a", "NaN", "NaT", "<NA>", "(null)"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?"),
)
#: The same, but a word or a country may be called so.
_NULL_WORDS = ("NA", "na", "null", "Null", "nan", "None", "none", "?", "-", "–", "—")
#: No value among numbers, truth values, dates or lists, in any letter case.
MISSING = tuple(dict.fromkeys(marker.lower() for marker in NULLS + _NULL_WORDS))
TRUTHS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}
WORDS = "words"  #: The separator of free text: white space, and the punctuation beside it.
BRACKETED = r"(?s)^(\[.*\]|\{.*\}|\(.*\))$"

_POINT = r"^[+-]?(((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_COMMA = r"^[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?(e[+-]?\d+)?|inf|infinity)$"
_DECORATION = r"^[$€£¥]\s*|\s*[$€£¥%]$|[\x{a0}\x{202f}'’]"
_OWED = r"^\(([$€£¥]?[\d,]+\.\d+)\)$|^([\d.,]+)-$"  # Negative amounts in accounts.
_PUNCTUATION = r"""[.,;:!?"'()“”‘’]*(\s|$)[\s"'(“‘]*|^["'(“‘]+"""
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""


def words_of(name: str) -> list[str]:
    """The words of a column's name, such as `zipCode` or `ZIP_code`, in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_text(column: pa.Array) -> bool:
    """Whether the column is stored as text."""
    return column.type in (pa.string(), TEXT, pa.string_view())


def is_list(column: pa.Array) -> bool:
    """Whether the column is stored as lists."""
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def mask(condition: pa.Array) -> np.ndarray:
    """A boolean column in NumPy, with false for null."""
    return condition.fill_null(False).to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Where `text` matches a regular expression."""
    return mask(pc.match_substring_regex(text, pattern))


def first(column: pa.Array, where: np.ndarray) -> str:
    """The first value at which `where` holds, for a message."""
    return show(column[int(where.argmax())].as_py())


def wrong_value(column: pa.Array, where: np.ndarray, expected: str) -> ColumnError:
    """The error for the first value at which `where` holds."""
    return ColumnError(f"has {first(column, where)}, which is not {expected}", int(where.argmax()))


def positions(text: pa.Array, known: pa.Array | list[str]) -> np.ndarray:
    """Each value's position in `known`, or -1."""
    known = pa.array(known, TEXT) if isinstance(known, list) else known
    return pc.index_in(text, known).fill_null(-1).to_numpy()


def all_differ(column: pa.Array) -> bool:
    """Whether a column could hold ids: single values, none missing and none repeated."""
    return not pa.types.is_nested(column.type) and pc.count_distinct(column).as_py() == len(column)


def blank(column: pa.Array, where: np.ndarray) -> pa.Array:
    """`column` with null `where` it says. In pyarrow 23, `if_else` garbles a slice of text."""
    return column.take(pa.array(np.arange(len(column)), mask=where)) if where.any() else column


def without(text: pa.Array, markers: tuple[str, ...]) -> pa.Array:
    """`text` with null in place of the lower-case `markers`, in any letter case."""
    return blank(text, mask(pc.is_in(pc.utf8_lower(text), pa.array(markers, TEXT))))


def as_text(column: pa.Array) -> pa.Array:
    """The values as text; whole floats lose their `.0`, and NaN and empty text become null."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
        digits = pc.if_else(whole, column, None).cast(pa.int64()).cast(TEXT)
        return pc.coalesce(digits, column.cast(TEXT))
    try:
        text = column.cast(TEXT)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise ColumnError(f"holds {column.type} values, not text or numbers") from None
    return blank(text, mask(pc.equal(text, "")))


def as_ids(column: pa.ChunkedArray) -> tuple[pa.ChunkedArray, list[str]]:
    """`column` with null for each marker of no id, and the words that may be such but were kept.

    A word such as `NA` or `null` is a marker if the other ids all have digits, or if none of them
    is as common.
    """
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_nan(column), None, column), []
    if not is_text(column):
        return column, []
    markers = NULLS + _NULL_WORDS
    short = pc.less_equal(pc.binary_length(column), max(map(len, markers)))
    words = column.filter(short)  # Hashing every id would take several times as long.
    words = words.filter(pc.invert(pc.ascii_is_decimal(words)))
    if not len(words := words.filter(pc.is_in(words, pa.array(markers, column.type)))):
        return column, []
    suspect = pc.is_in(column, words.unique())
    counts = column.filter(pc.invert(suspect)).drop_null().value_counts()
    numbered = matches(counts.field("values"), r"\d" if len(counts) >= 5 else r"^\d+$").all()
    commonest = pc.max(counts.field("counts")).as_py() or 1
    found = {e["values"]: e["counts"] for e in words.value_counts().to_pylist()}
    kept = [word for word in _NULL_WORDS if 0 < found.get(word, 0) <= commonest and not numbered]
    missing = pa.array([marker for marker in found if marker not in kept], column.type)
    return blank(column, mask(pc.is_in(column, missing))), kept


def without_nulls(text: pa.Array) -> pa.Array:
    """`text` with null in place of the `NULLS`."""
    return blank(text, positions(text, list(NULLS)) >= 0)


def as_names(column: pa.Array) -> pa.Array:
    """The values as names of categories: trimmed, composed text in which `1.0` is `1`."""
    encoded = as_text(column).dictionary_encode()
    text = pc.utf8_trim_whitespace(encoded.dictionary)
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pa.array([unicodedata.normalize("NFC", name) for name in text.to_pylist()], TEXT)
    text = pc.replace_substring_regex(as_text(text), r"^(-?\d+)\.0{1,2}$", r"\1")
    return text.take(encoded.indices)


def read_distinct(
    column: pa.Array, read: Callable[[pa.Array], tuple[np.ndarray, str | None]]
) -> tuple[np.ndarray, str | None]:
    """What `read` makes of a column, numbers and their format, from each distinct value once."""
    encoded = column.dictionary_encode()
    codes = encoded.indices.fill_null(len(encoded.dictionary)).to_numpy()
    try:
        numbers, format = read(encoded.dictionary)
    except ColumnError as error:
        row = None if error.row is None else int((codes == error.row).argmax())
        raise ColumnError(str(error), row) from None
    return np.append(numbers, np.nan)[codes], format


def vocabulary(names: pa.Array, limit: int) -> list[str]:
    """The `limit` commonest names, sorted. `Spam` and `spam` are one, but not `A` and `a`."""
    counts = pa.Table.from_struct_array(names.drop_null().value_counts())
    common = counts.sort_by([("counts", "descending"), ("values", "ascending")])["values"][:limit]
    spellings: dict[str, str] = {}
    for name, lower in zip(common.to_pylist(), pc.utf8_lower(common).to_pylist(), strict=True):
        spellings.setdefault(lower if len(name) > 2 else name, name)
    return sorted(spellings.values())


def look_up(names: pa.Array, known: list[str]) -> np.ndarray:
    """Each name's position in `known`, in another letter case if need be, or -1."""
    exact = positions(names, known)
    loose = positions(pc.utf8_lower(names), pc.utf8_lower(pa.array(known, TEXT)))
    return np.where(exact >= 0, exact, loose)


def _number_text(column: pa.Array) -> pa.Array:
    text = pc.replace_substring(pc.utf8_lower(without(as_names(column), MISSING)), "−", "-")
    if matches(text, "[０-９]").any():  # Full-width digits.
        text = pc.utf8_normalize(text, "NFKC")
    return pc.replace_substring_regex(text, _OWED, r"-\1\2")


def numeric_fraction(column: pa.Array) -> float:
    """The fraction of the filled cells that are numbers, in one spelling or another."""
    text = pc.replace_substring_regex(_number_text(column).drop_null(), _DECORATION, "")
    return float((matches(text, _POINT) | matches(text, _COMMA)).mean()) if len(text) else 0.0


def as_numbers(column: pa.Array, semicolons: bool = False, mark: str | None = None) -> np.ndarray:
    """The values as float64, with NaN where they are missing. See `read_numbers`."""
    return read_numbers(column, semicolons, mark)[0]


def read_numbers(
    column: pa.Array, semicolons: bool, mark: str | None = None
) -> tuple[np.ndarray, str | None]:
    """The values as float64, and their decimal mark if they have commas or thousands separators."""
    dotted = semicolons and is_text(column) and matches(column[:1000], r"\.\d{3}$").any()
    if not dotted and not pa.types.is_temporal(column.type):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), None
    return read_distinct(as_text(column), lambda cells: _read_spelled(cells, semicolons, mark))


def _read_spelled(
    column: pa.Array, semicolons: bool, mark: str | None
) -> tuple[np.ndarray, str | None]:
    spelled = _number_text(column)
    text = pc.replace_substring_regex(spelled, _DECORATION, "")
    empty = mask(text.is_null())
    point, comma = matches(text, _POINT) | empty, matches(text, _COMMA) | empty
    if not (point | comma).all():
        raise wrong_value(column, ~(point | comma), "a number")
    if not point.all() and not comma.all():
        examples = f"{first(column, ~comma)} and {first(column, ~point)}"
        raise ColumnError(f"mixes decimal points and decimal commas, as in {examples}")
    commas = matches(text, ",").any()
    if point.all() and comma.all():
        # `1,234` reads both ways. An earlier table's `mark` settles it, or else a comma marks
        # thousands. Between `semicolons` both signs mark decimals, but for `1.200` beside `950`.
        grouped = matches(text, r"[.,]\d\d0$").any() and matches(text, r"^[+-]?\d\d\d?$").any()
        if commas:
            mark = mark or ("," if semicolons and not grouped else ".")
        else:
            mark = "," if semicolons and (mark == "," if mark else grouped) else "."
    else:
        mark = "." if point.all() else ","
    if mark == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    numbers = pc.replace_substring(text, ",", "").cast(pa.float64()).to_numpy(zero_copy_only=False)
    numbers = np.where(matches(spelled, "%$"), numbers / 100, numbers)
    return numbers, mark if commas or mark == "," else None


def as_flags(column: pa.Array, semicolons: bool = False) -> np.ndarray:
    """Like `as_numbers`, with true and yes as 1, and false and no as 0."""
    if is_text(column):
        found = positions(pc.utf8_lower(pc.utf8_trim_whitespace(column)), list(TRUTHS))
        digits = pa.array(map(str, TRUTHS.values()), TEXT).take(pa.array(found, mask=found < 0))
        column = pc.coalesce(digits, column.cast(TEXT))
    return as_numbers(column, semicolons)


def as_truths(column: pa.Array) -> np.ndarray:
    """Like `as_flags`, but any number other than 0 and 1 is an error too."""
    text = without(pc.utf8_lower(as_names(column)), MISSING)
    known = positions(text, [*TRUTHS, "0", "1"]) >= 0
    if (other := mask(text.is_valid()) & ~known).any():
        raise wrong_value(column, other, "true or false, yes or no, or 1 or 0")
    return as_flags(column)


def as_lists(column: pa.Array, separator: str | None) -> tuple[np.ndarray, pa.Array]:
    """Each item's row, and the items, of lists or of text in brackets or with a `separator`."""
    if not is_list(column):
        text = without(pc.utf8_trim_whitespace(as_text(column)), MISSING)
        bracketed = matches(text, BRACKETED)
        if separator == WORDS:
            column = pc.split_pattern(pc.replace_substring_regex(text, _PUNCTUATION, " "), " ")
        elif bracketed.sum() == len(text) - text.null_count or (bracketed.any() and not separator):
            inner = pc.if_else(bracketed, pc.utf8_slice_codeunits(text, 1, -1), text)
            column = _split_bracketed(inner)
        else:
            used = (s for s in "|;," if matches(text, f"[{s}]").any())
            separator = separator or next(used, " ")
            column = pc.split_pattern_regex(text, r"\s+" if separator == " " else f"[{separator}]")
    items = column.flatten()
    rows = np.repeat(np.arange(len(column)), pc.list_value_length(column).fill_null(0).to_numpy())
    if is_text(items):
        items = pc.utf8_trim_whitespace(items.cast(TEXT))
        filled = ~mask(pc.equal(items, ""))
        return rows[filled], items.filter(filled)
    return rows, items


def as_matrix(column: pa.Array, separator: str | None, width: int | None = None) -> np.ndarray:
    """Lists of `width` numbers as rows of float64, with NaN where a list is missing or empty."""
    rows, items = as_lists(column, separator)
    lengths = np.bincount(rows, minlength=len(column))
    width = width or int(lengths[lengths.astype(bool).argmax()])
    if (wrong := (lengths != 0) & (lengths != width)).any():
        fault = f"has a list of {lengths[wrong][0]} numbers, not {width}: {first(column, wrong)}"
        raise ColumnError(fault, int(wrong.argmax()))
    matrix = np.full((len(column), width), np.nan)
    try:
        matrix[lengths > 0] = as_flags(items).reshape(np.count_nonzero(lengths), width)
    except ColumnError as error:
        raise ColumnError(str(error), None if error.row is None else int(rows[error.row])) from None
    return matrix


def _split_bracketed(inner: pa.Array) -> pa.Array:
    if not matches(inner, "[\"']").any():
        return pc.split_pattern_regex(inner, "," if matches(inner, ",").any() else r"[\s;]+")
    token = re.compile(rf"{_QUOTED}|[^,\s][^,]*", re.DOTALL)
    lists = [[_unquote(item) for item in token.findall(cell or "")] for cell in inner.to_pylist()]
    return pa.array(lists, pa.large_list(TEXT))


def _unquote(item: str) -> str:
    if len(item) < 2 or item[0] not in "\"'" or item[-1] != item[0]:
        return item
    if "\\" in item:
        with suppress(SyntaxError, ValueError):  # JSON spells characters past U+FFFF as two.
            return ast.literal_eval(item).encode("utf-16", "surrogatepass").decode("utf-16")
    return item[1:-1]
