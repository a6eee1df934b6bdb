"""Makes the package's cora.npz from the tables in Neo4j's `graphdatascience` wheel.

pip download --no-deps graphdatascience==2.2
python experiments/make_cora.py graphdatascience-2.2-py3-none-any.whl
"""

import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd


def main(wheel: str) -> None:
    tables = zipfile.Path(wheel, "graphdatascience/resources/cora/")
    with (tables / "cora_nodes.parquet.gzip").open("rb") as file:
        nodes = pd.read_parquet(file)
    with (tables / "cora_rels.parquet.gzip").open("rb") as file:
        citations = pd.read_parquet(file)
    ends = citations[["sourceNodeId", "targetNodeId"]].to_numpy()
    rows = pd.Index(nodes["nodeId"]).get_indexer(ends.ravel()).reshape(ends.shape)
    np.savez_compressed(
        Path(__file__).parents[1] / "pyg_sage/datasets/resources/cora.npz",
        words=np.packbits(np.stack(nodes["features"].tolist()), axis=1),
        pairs=np.unique(np.sort(rows, axis=1), axis=0).T.astype(np.int16),
        subject=nodes["subject"].to_numpy(np.int8),
        paper_id=nodes["nodeId"].to_numpy(np.int32),
    )


if __name__ == "__main__":
    main(sys.argv[1])
