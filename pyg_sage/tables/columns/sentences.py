"""Embeds text with a sentence-transformers model, which is an optional dependency."""

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_sage.files import one_line
from pyg_sage.tables import values
from pyg_sage.tables.errors import TableError, show


def embed_text(column: pa.Array, model: str) -> np.ndarray:
    """A float32 vector of unit length for each row, and zeros where the text is missing."""
    text = values.without_nulls(pc.utf8_trim_whitespace(values.as_text(column)))
    encoded = text.dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    vectors = _load(model).encode(  # The last row stands for missing text.
        [*distinct, ""], normalize_embeddings=True, show_progress_bar=False
    )
    vectors[-1] = 0
    return vectors.astype(np.float32, copy=False)[encoded.indices.fill_null(-1).to_numpy()]


@cache
def _load(model: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise TableError(
            f"the text model {show(model)} needs sentence-transformers: "
            'pip install "pyg-sage[text]"'
        ) from None
    try:
        return SentenceTransformer(model, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise TableError(f"cannot load the text model {show(model)}: {one_line(error)}") from None
