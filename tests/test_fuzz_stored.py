"""Damaged models, checkpoints and stores: a result or a one-line error, in bounded time and memory.

In format 2 the result must be the undamaged one. Format 1 cannot notice every change, nor can a
description that was edited and given a right checksum.
"""

import json
import random
import shutil
import sys
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import pytest
import torch

from pyg_sage import NeighborLoader
from pyg_sage.datasets import open_store, write_store
from pyg_sage.files import Format
from pyg_sage.training import Execution, Settings, load_model, save_model, train_nodes
from pyg_sage.training.engine import checkpoint
from tests.training.test_formats import DATA

FIELDS = asdict(Settings())
TESTS = Path(__file__).parent
ROUNDS = 150
ODD_VALUES = [None, True, -1, 0, 1, 3, 10**5, 10**9, 10**30, 0.5, float("nan"), float("inf")]
ODD_VALUES += ["", "x", "a\nb", "../0.bin", "qint32", [], [[]], [10**9] * 2, [0, 10**18], {}]


@contextmanager
def capped(seconds=60, more_bytes=1 << 30):
    """A reader that hangs is stopped, and one that allocates too much gets MemoryError."""
    import resource
    import signal

    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    handler = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("the reader hangs"))
    resource.setrlimit(resource.RLIMIT_DATA, (used + more_bytes, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_DATA, limits)
        signal.signal(signal.SIGPROF, handler)


def plain(tensors):
    return {name: (value.dtype, value.tolist()) for name, value in tensors.items()}


def model_case(folder, version):
    shutil.copytree(TESTS / "training/formats_v1/model", folder)
    if version == 2:
        save_model(load_model(folder), folder, overwrite=True)

    def read():
        model = load_model(folder)
        return asdict(model.settings), model.shape, model.extra, plain(model.state_dict())

    return read


def checkpoint_case(folder, version):
    folder.mkdir()
    path = folder / "run-0.safetensors"
    shutil.copy(TESTS / "training/formats_v1/unfinished.safetensors", path)
    run = checkpoint.Checkpoint(path, checkpoint.read(path)["owner"])
    if version == 2:
        run.save(*run.start(resume=True, restart=False))

    def read():
        groups, record = run.start(resume=True, restart=False)
        return record, {name: plain(group) for name, group in groups.items()}

    return read


def resumed_case(folder, version):
    checkpoint_case(folder, version)
    path = folder / "run-0.safetensors"
    settings = Settings(**{k: v for k, v in checkpoint.read(path)["owner"].items() if k in FIELDS})

    def read():
        content = path.read_bytes()
        report = train_nodes(DATA, settings, execution=Execution("cpu", False, folder, resume=True))
        path.write_bytes(content)  # Training has replaced it.
        return report.valid, plain(report.model.state_dict())

    return read


def store_case(folder, version):
    shutil.copytree(TESTS / "graph/store_v1", folder)
    if version == 2:
        write_store(open_store(folder), folder)

    def read():
        data = open_store(folder)
        batch = next(iter(NeighborLoader(data, [-1, -1], batch_size=4)))
        return plain({k: v for k, v in batch if isinstance(v, torch.Tensor)}), data.get("name")

    return read


def edit_json(text, rng):
    """Replaces or removes one entry, at any depth, and now and then mends the checksum."""
    root = json.loads(text)
    node = root
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key] and rng.random() < 0.9):
            break
        node = node[key]
    if rng.random() < 0.15:
        del node[key]
    else:
        node[key] = rng.choice(ODD_VALUES)
    if "checksum" in root and rng.random() < 0.5:
        del root["checksum"]
        return Format("", 2).dumps(root), True
    return json.dumps(root), False


def damage(path, rng):
    """Returns whether the file got a right checksum for its new content."""
    content, resealed = bytearray(path.read_bytes()), False
    place, choice = rng.randrange(len(content)), rng.random()
    if choice < 0.5 and path.suffix == ".json":
        text, resealed = edit_json(content, rng)
        content = text.encode()
    elif choice < 0.5 and path.suffix == ".safetensors":
        end = 8 + int.from_bytes(content[:8], "little")
        header = json.loads(content[8:end])
        if choice < 0.3 and (metadata := header.get("__metadata__")):
            metadata["pyg_sage"], resealed = edit_json(metadata["pyg_sage"], rng)
            text = json.dumps(header)
        else:
            text = edit_json(json.dumps(header), rng)[0]
        content[:end] = len(text).to_bytes(8, "little") + text.encode()
    elif choice < 0.6:
        del content[place:]
    elif choice < 0.7:
        content[place:] = bytes(len(content) - place)
    else:
        content[place] ^= 1 << rng.randrange(8)
    path.write_bytes(content)
    return resealed


@pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("case", [model_case, checkpoint_case, resumed_case, store_case])
def test_damage_gives_a_result_or_one_line(case, version, tmp_path):
    folder, rng, refused = tmp_path / "stored", random.Random(version), 0
    read = case(folder, version)
    expected = read()
    paths = sorted(path for path in folder.iterdir() if path.stat().st_size and path.name[0] != ".")
    weights = [len(paths) if path.suffix == ".json" else 1 for path in paths]
    with capped():
        for path in rng.choices(paths, weights, k=ROUNDS):
            whole = path.read_bytes()
            resealed = damage(path, rng)
            try:
                found = read()
            except ValueError as error:
                message, refused = str(error), refused + 1
                assert "\n" not in message and len(message) < 1000 and "allocate" not in message
            else:
                assert version == 1 or resealed or found == expected
            path.write_bytes(whole)
    assert refused > ROUNDS / 3
