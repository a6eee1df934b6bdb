"""The GPU benchmark's plumbing, on the CPU. No time is judged."""

import subprocess
import sys

from tests.commands import ENVIRONMENT, ROOT

# A machine with a card may lack the packages that only files, tables and flags need.
WITHOUT_EXTRAS = """
import runpy, sys
from importlib.machinery import PathFinder
absent, find = {"tyro", "ogb", "pyarrow", "platformdirs"}, PathFinder.find_spec
PathFinder.find_spec = lambda name, *args: None if name in absent else find(name, *args)
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_it_reports_every_figure_and_judges_none_on_the_cpu(tmp_path):
    script = ROOT / "experiments" / "benchmarks" / "gpu.py"
    flags = ["--device", "cpu", "--scale", "0.0002", "--runs", "1", "--no-tests"]
    command = [sys.executable, "-c", WITHOUT_EXTRAS, script, *flags]
    done = subprocess.run(command, env=ENVIRONMENT, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line in (
        "Synthetic",
        "bf16: epoch",
        "tf32: exact",
        "our loader",
        "speed-up",
        "CPU: validation",
    ):
        assert line in done.stdout
    assert done.stdout.count("not judged") == 9 and "MISSED" not in done.stdout
