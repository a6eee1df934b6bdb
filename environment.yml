# The solver takes CUDA builds of torch and torch-sparse where it finds an NVIDIA driver, and CPU
# builds elsewhere. Afterwards, in the environment: pip install --no-deps .
name: pyg-sage
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pip
  - pytorch>=2.7
  - pytorch_geometric>=2.7
  - pytorch_sparse
  - ogb>=1.3.6
  - numba>=0.61
  - scipy
  - scikit-learn
  - pandas>=2.2
  - pyarrow
  - safetensors
  - matplotlib-base
  - tyro>=1.0.10
  - tqdm
  - platformdirs
  - filelock
  - pytest
  - hypothesis
