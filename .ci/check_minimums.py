"""Fails unless Python and each dependency are installed at the minimum in pyproject.toml."""

import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.version import Version

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
python = f"{sys.version_info.major}.{sys.version_info.minor}"
wrong = []
for requirement in [f"python{project['requires-python']}", *project["dependencies"]]:
    name, minimum = requirement.split(">=")
    installed = python if name == "python" else version(name)
    if Version(Version(installed).public) != Version(minimum):
        wrong.append(f"pyproject.toml has {requirement}, but {installed} is installed")
if wrong:
    sys.exit("\n".join(wrong))
