# The solver takes CUDA builds of torch and torch-sparse where it finds an NVIDIA driver, and CPU
# builds elsewhere. Afterwards, in the environment: pip install --no-deps .
name: pyg-sage
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pip
  - pytorch>=2.7.1
  - pytorch_geometric>=2.7
  - pytorch_sparse
  - numba>=0.61
  - numpy>=2.0
  - scipy>=1.13.1
  - scikit-learn>=1.5
  - ogb>=1.3.6
  - pandas>=2.2.2
  - pyarrow>=18.1
  - safetensors>=0.4.5
  - matplotlib-base>=3.8.4
  - tyro>=1.0.10
  - tqdm>=4.66
  - platformdirs>=4
  - filelock>=3.15.4
  - python-xxhash>=3.4.1
  - pytest>=8
  - pytest-xdist>=3.6.1
  - hypothesis>=6.100.8
