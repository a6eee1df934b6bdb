"""The types that a user may declare for a column."""

from pyg_sage.tables.errors import OptionError, option, show

TYPES = ("number", "boolean", "category", "date", "text", "tags", "vector")
DATE_FORMATS = ("dmy", "mdy", "year", "s", "ms", "us", "ns")


def parse_type(column: str, declared: object) -> tuple[str, str | None]:
    """One of `TYPES` and, from `date:dmy` or the like, a date's format."""
    kind, colon, format = str(declared).partition(":")
    kind = "tags" if kind == "list" else kind
    start = f"{option('types')} gives column {show(column)} the type {show(declared)}"
    if kind not in TYPES or (colon and kind != "date"):
        raise OptionError(f"{start}; the types are {', '.join(TYPES)}")
    if colon and format not in DATE_FORMATS and "%" not in format:
        formats = ", ".join(DATE_FORMATS)
        raise OptionError(f"{start}; a date's format is one of {formats}, or one like %d/%m/%Y")
    return kind, format or None
