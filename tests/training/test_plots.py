import pytest
import torch
from matplotlib.figure import Figure

from pyg_sage.training import Settings, plots, train_links, train_nodes
from tests.graphs import communities
from tests.training.helpers import QUIET

Y = torch.arange(30) % 3
NAMES = ["_a", "$b$", "c"]


@pytest.mark.parametrize(
    ("train", "y", "legend", "confusion"),
    [
        (train_nodes, Y[:, None], NAMES, True),
        (train_nodes, torch.eye(3)[Y], [], False),
        (train_links, Y.float().masked_fill(Y == 2, torch.nan), NAMES[:2], False),
        (train_links, None, [], False),
    ],
)
def test_the_labels_decide_what_is_drawn(train, y, legend, confusion, tmp_path, monkeypatch):
    figures = {}

    def keep(figure, path, dpi):
        figures[path.stem] = figure
        path.touch()

    monkeypatch.setattr(Figure, "savefig", keep)
    data = communities(30)
    data.y = y
    report = train(data, Settings(hidden=4, epochs=1), execution=QUIET)
    plots.write_plots(report, data, tmp_path, NAMES)
    drawn = figures["embeddings"]
    assert [text.get_text().strip() for box in drawn.legends for text in box.texts] == legend
    assert sum(len(dots.get_offsets()) for dots in drawn.axes[0].collections) == 30
    assert ("confusion" in figures) == confusion
    if confusion:
        found = report.model.predict(data, nodes=data.test_mask).argmax(1)
        counts = (3 * Y[data.test_mask] + found).bincount(minlength=9)
        assert [
            int(text.get_text()) for text in figures["confusion"].axes[0].texts
        ] == counts.tolist()
