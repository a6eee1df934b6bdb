"""pyg_sage's own side, run on the package of the checkout that `BASELINE_CHECKOUT` names."""

import os
import sys
from importlib import import_module

# Only the package comes from there. The benchmark stays this one, so the work is the same.
sys.path.insert(0, os.environ["BASELINE_CHECKOUT"])
import_module("pyg_sage")
sys.path.pop(0)

Runner = import_module("experiments.benchmarks.sides.pyg_sage").Runner
