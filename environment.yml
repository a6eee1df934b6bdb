# For those who need torch-sparse, which holds Python and torch at the newest versions that
# conda-forge has built it for. These may be older than pyproject.toml asks, so install with:
#     pip install --no-deps --ignore-requires-python .
# The solver takes CUDA builds where it finds an NVIDIA driver, and CPU builds elsewhere.
name: pyg-sage
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.12
  - pip
  - pytorch>=2.7.1,<2.16
  - pytorch_geometric>=2.7
  - pytorch_sparse
  - numba>=0.68
  - numpy>=2.5
  - scipy>=1.18
  - scikit-learn>=1.9
  - ogb>=1.3.6
  - pandas>=3.0
  - pyarrow>=23.0
  - safetensors>=0.8
  - matplotlib-base>=3.11
  - tyro>=1.0.10
  - tqdm>=4.70
  - platformdirs>=4.13
  - filelock>=4.2
  - python-xxhash>=3.7
  - pytest>=9.1
  - pytest-xdist>=3.8
  - hypothesis>=6.170
