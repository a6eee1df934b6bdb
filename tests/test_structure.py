"""Rules for the package as a whole: its layers, its public names, and others' private names."""

import ast
import inspect
import pydoc
import re
import subprocess
import sys
import tomllib
from importlib import import_module
from importlib.util import find_spec

import pytest

import pyg_sage
from pyg_sage._lazy import exports
from tests.commands import ENVIRONMENT, ROOT
from tests.sources import MODULES

#: A part imports only itself and the rows below its own.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"tables", "experiment"},
    {"training"},
    {"datasets", "sampling", "nn"},
    {"graph"},
    {"kernels"},
    {"_pyg"},
    {"_compat", "_lazy", "files", "__version__"},
]
PUBLIC = {
    f"{package}.{name}".lstrip("."): getattr(module, name)
    for package in ["", "nn", "sampling", "datasets", "training", "tables"]
    for module in [import_module(f"pyg_sage.{package}".rstrip("."))]
    for name in module.__all__
}
NODES = {name: list(ast.walk(ast.parse(source))) for name, source in MODULES.items()}
DOCS = "".join(page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])


def imports(module):
    """Dotted names, with those imported in functions or only for type checking."""
    for node in NODES[module]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way():
    upward = []
    for module in MODULES.keys() - {"pyg_sage"}:
        part = module.split(".")[1]
        rows = [i for i, layer in enumerate(LAYERS) if part in layer]
        assert rows, f"LAYERS has no place for {part}"
        allowed = {part}.union(*LAYERS[rows[0] + 1 :])
        for name in imports(module):
            top, *rest = name.split(".")
            if top in ("experiments", "tests") or (
                top == "pyg_sage" and rest and rest[0] not in allowed
            ):
                upward.append(f"{module} imports {name}")
    assert not upward


def test_imports_stay_light():
    code = """
import sys
import pyg_sage
assert "torch" not in sys.modules
# PyG loads some of these where they are installed, so they are made to look absent.
sys.modules.update(dict.fromkeys(["ogb", "pandas", "matplotlib", "pyarrow", "sklearn"]))
from pyg_sage import WeightedSAGEConv
"""
    subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT, check=True)


@pytest.mark.parametrize("module", ["experiment", "datasets", "tables.learning", "tables.serving"])
def test_importing_pyg_shows_no_warning_about_torchscript_and_hides_no_other(module):
    code = f"""
import sys, warnings
import pyg_sage.{module}
assert "torch_geometric" in sys.modules
assert not [entry for entry in warnings.filters if "script" in str(entry[1])]
"""
    done = subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT, capture_output=True)
    assert done.returncode == 0 and b"torch.jit.script" not in done.stderr, done.stderr


def test_every_library_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    required = project["dependencies"] + project["optional-dependencies"]["text"]
    declared = {name.split(">=")[0].replace("-", "_") for name in required}
    known = {*sys.stdlib_module_names, "pyg_sage", "llvmlite", "triton"}  # Numba's and torch's.
    imported = {name.split(".")[0] for module in MODULES for name in imports(module)} - known
    assert {"scikit_learn" if name == "sklearn" else name for name in imported} <= declared


def test_a_lazy_name_shows_why_its_import_failed(monkeypatch):
    monkeypatch.setattr("pyg_sage._lazy.import_module", lambda name: sys.no_such_attribute)
    with pytest.raises(ImportError, match="no_such_attribute"):
        exports("package", {"name": "module"})("name")


def test_dir_and_help_show_the_names_that_load_lazily():
    assert {*pyg_sage.__all__, "__version__", "__doc__"} <= set(dir(pyg_sage))
    text = pydoc.plain(pydoc.render_doc(pyg_sage))
    assert all(f"{name}(" in text for name in pyg_sage.__all__)
    assert pyg_sage.__version__ in text


@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if callable(value)])
def test_a_public_name_has_an_example(name):
    value = PUBLIC[name]
    assert ">>> " in (value.__doc__ or "")
    for method, function in inspect.getmembers(value, inspect.isroutine):
        ours = getattr(function, "__module__", None) in MODULES
        if ours and not method.startswith("_"):
            assert inspect.getdoc(function), f"{method} has no docstring"
            if f".{method}(" in DOCS:
                examples = re.findall(r"(?:>>>|\.\.\.) .*", f"{value.__doc__}\n{function.__doc__}")
                assert f".{method}(" in "".join(examples), f"{method} has no example"


def test_no_kernel_returns_a_tuple_of_arrays():
    """Ctrl-C while Numba builds one is lost or becomes a SystemError, and can crash the process."""
    kernels = {
        f"{module}.{node.name}": ast.unparse(node.returns)
        for module, nodes in NODES.items()
        for node in nodes
        if isinstance(node, ast.FunctionDef)
        and {"kernel", "float_kernel"} & set(map(ast.unparse, node.decorator_list))
    }
    assert kernels
    assert not [name for name, result in kernels.items() if re.search(r"\[.*[Aa]rray", result)]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def defined_names(nodes):
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif (
            isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and ast.unparse(node.value) == "self"
        ):
            yield node.attr


def attribute_names(nodes):
    for node in nodes:
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("attr"):
            yield from (str(arg.value) for arg in node.args[1:2] if isinstance(arg, ast.Constant))


def test_private_names_of_torch_and_pyg_are_used_only_in_compat():
    modules = MODULES.keys() - {"pyg_sage._compat"}
    ours = {name for module in modules for name in defined_names(NODES[module])}
    ours |= {"_asdict", "_fields", "_make", "_replace", "_exit"}  # Public in the standard library.
    ours.add("_load_overload")  # Numba's, in the one file that may use such names.
    found = set()
    for module in modules:
        names = set(attribute_names(NODES[module])) - ours
        for path in imports(module):
            if path.startswith("torch"):
                names.update(path.split("."))
        found |= {f"{module} uses {name}" for name in names if is_private(name)}
    assert not found


def test_private_methods_of_torch_and_pyg_are_overridden_only_in_compat():
    found = []
    for module in MODULES.keys() - {"pyg_sage._compat"}:
        if ".cuda." in module and find_spec("triton") is None:
            continue
        if any(isinstance(node, ast.ClassDef) and node.bases for node in NODES[module]):
            for ours in vars(import_module(module)).values():
                if inspect.isclass(ours) and ours.__module__ == module:
                    theirs = [base for base in ours.__mro__ if base.__module__.startswith("torch")]
                    found += [
                        f"{ours.__name__}.{name}"
                        for name in vars(ours).keys() & set(defined_names(NODES[module]))
                        if is_private(name) and any(name in vars(base) for base in theirs)
                    ]
    assert not found
