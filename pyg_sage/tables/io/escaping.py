"""Keeps text in a CSV file from running as a spreadsheet formula, reversibly.

Text gets an apostrophe in front if, after any apostrophes of its own, it starts with `=`, `+`, `-`
or `@` (or their full-width forms). So does text with white space at either end, which reading would
otherwise trim. A plain negative number is no formula and stays as it is.
"""

import pyarrow as pa
import pyarrow.compute as pc

_SPACE = r"\pZ\x09-\x0d\x1c-\x1f\x85"


def _needs_escape(text: pa.Array) -> pa.Array:
    risky = pc.match_substring_regex(text, rf"^'*[=+\-@＝＋－＠{_SPACE}]|[{_SPACE}]$")
    return pc.and_not(risky, pc.match_substring_regex(text, r"^-\d+(\.\d+)?$"))


def escape(text: pa.Array) -> pa.Array:
    """`text` as it should stand in a CSV file."""
    return pc.if_else(_needs_escape(text), pc.utf8_replace_slice(text, 0, 0, "'"), text)


def unescape(text: pa.Array) -> pa.Array:
    """Undoes `escape`, and trims the white space around every cell that was not escaped."""
    trimmed = pc.utf8_trim_whitespace(text)
    marked = pc.starts_with(text, "'")
    if not pc.any(marked).as_py():
        return trimmed
    rest = pc.utf8_slice_codeunits(text, 1)
    return pc.if_else(pc.and_(marked, _needs_escape(rest)), rest, trimmed)
