"""ogb's own evaluators, imported without its check for updates."""

import sys
from importlib import import_module, metadata
from typing import Any


def ogb_evaluator(name: str) -> Any:
    """ogb's `Evaluator` for an "ogbn-" or "ogbl-" dataset. Makes no network contact.

    Example:
        >>> ogb_evaluator("ogbl-collab").eval_metric
        'hits@50'
    """
    task = {"ogbn": "nodeproppred", "ogbl": "linkproppred"}.get(name.partition("-")[0])
    if task is None:
        raise ValueError(f"a dataset's name starts with 'ogbn-' or 'ogbl-', unlike {name!r}")
    _import_offline()
    return import_module(f"ogb.{task}").Evaluator(name)


def ogb_version() -> str:
    """The version of the installed ogb package, which a leaderboard entry states.

    Example:
        >>> version = ogb_version()
    """
    return metadata.version("ogb")


def _import_offline() -> None:
    """`import ogb` asks PyPI for its latest version, unless `outdated` fails to import."""
    modules: dict[str, Any] = sys.modules
    outdated, modules["outdated"] = modules.get("outdated"), None
    try:
        import_module("ogb")
    finally:
        del modules["outdated"]
        if outdated is not None:
            modules["outdated"] = outdated
