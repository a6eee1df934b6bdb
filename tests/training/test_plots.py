import pytest
import torch
from matplotlib.figure import Figure

from pyg_sage.training import Settings, plots, train_links, train_nodes
from tests.graphs import communities
from tests.training.helpers import QUIET

Y = torch.arange(30) % 3
NAMES = ["_a", "$b$", "c"]


@pytest.fixture
def figures(monkeypatch):
    """Those that were to be saved, by name."""
    kept = {}

    def keep(figure, path, dpi):
        kept[path.stem] = figure
        path.touch()

    monkeypatch.setattr(Figure, "savefig", keep)
    return kept


@pytest.mark.parametrize(
    ("train", "y", "legend", "confusion"),
    [
        (train_nodes, Y[:, None], NAMES, True),
        (train_nodes, torch.eye(3)[Y], [], False),
        (train_links, Y.float().masked_fill(Y == 2, torch.nan), NAMES[:2], False),
        (train_links, None, [], False),
    ],
)
def test_the_labels_decide_what_is_drawn(train, y, legend, confusion, tmp_path, figures):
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


def test_numbers_are_drawn_against_the_truth_and_baselines_on_the_curves(tmp_path, figures):
    data = communities(30)
    data.y = torch.arange(30) / 7
    report = train_nodes(data, Settings(hidden=4, epochs=1), execution=QUIET)
    plots.write_plots(report, data, tmp_path)
    expected = torch.stack([data.y.double(), report.model.predict(data)], 1)[data.test_mask]
    dots = figures["predictions"].axes[0].collections[0].get_offsets()
    torch.testing.assert_close(torch.tensor(dots.data), expected, atol=1e-5, rtol=0)
    lines = {line.get_label(): line.get_ydata()[0] for line in figures["curves"].axes[1].lines}
    assert report.baselines
    assert all(lines[name] == parts["valid"][0] for name, parts in report.baselines.items())

    truth = torch.tensor([*range(19)] * 2 + [19, 20, 21])
    found = torch.tensor([*range(19)] * 2 + [19, 21, 20])
    outcomes = plots.Outcomes(truth, found, "nodes", [*map(str, range(22))])
    plots.write_figures(report, tmp_path, plots.Points(torch.eye(3), Y[:3], NAMES), outcomes, {})
    counts = torch.tensor([int(t.get_text()) for t in figures["confusion"].axes[0].texts])
    assert counts.view(20, 21).diagonal().sum() == (truth == found).sum() == counts.sum() - 2
