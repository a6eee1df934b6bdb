import pytest
import torch

from pyg_sage.kernels.cpu import gather
from pyg_sage.kernels.cpu.gather import gather_csr_rows, gather_rows


@pytest.mark.parametrize("shape", [(9,), (9, 1), (9, 47), (9, 1433), (9, 3, 5), (9, 0)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8, torch.complex64])
@pytest.mark.parametrize("count", [0, 1, 2_000])
def test_dense_rows(monkeypatch, set_threads, shape, dtype, count):
    monkeypatch.setattr(gather, "_CACHED_BYTES", 1)
    monkeypatch.setattr(gather, "_SMALL_BYTES", 0)
    set_threads(2)
    source, index = (torch.randn(shape) * 50).to(dtype), torch.randint(9, (count,))
    assert torch.equal(gather_rows(source, index), source[index])


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("index", [[], [1], [2, 0, 1, 2]])
def test_csr_rows(dtype, index):
    ptr, columns = torch.tensor([0, 2, 2, 3], dtype=dtype), torch.tensor([0, 3, 1], dtype=dtype)
    source = torch.sparse_csr_tensor(ptr, columns, torch.tensor([1.0, 2.0, 3.0]), (3, 4))
    out = gather_csr_rows(source, torch.tensor(index, dtype=torch.long))
    assert out.crow_indices().dtype == dtype
    assert torch.equal(out.to_dense(), source.to_dense()[index])


@pytest.mark.parametrize("width", [4, 16, 48, 50, 100])
def test_large_results_of_whole_cache_lines_or_not(set_threads, monkeypatch, width):
    monkeypatch.setattr(gather, "_STREAMED_BYTES", 1)
    set_threads(2)
    source = torch.randn(3_000 * width + 1)[1:].view(-1, width)  # Not aligned itself.
    index = torch.randint(3_000, (20_000,))
    assert torch.equal(gather.gather_rows(source, index), source[index])
