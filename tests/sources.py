"""The source of each module of the package, by the module's name."""

from tests.commands import ROOT

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): (
        path.read_text("utf-8")
    )
    for path in sorted(ROOT.glob("pyg_sage/**/*.py"))
}
