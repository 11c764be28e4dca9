"""Every kind of saved file, damaged or hostile, gives a clear refusal and runs no code."""

import json
import os
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxgrid as jg

FILES = sorted((Path(__file__).parent / "data").glob("*_format_1.npz"))
each_file = pytest.mark.parametrize("file", FILES, ids=lambda path: path.stem)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def refusal(path, message=""):
    with pytest.raises(ValueError, match=rf"Cannot load .*{path.name}: .*{message}"):
        jg.load(path)


@each_file
def test_saving_again_gives_the_same_entries(file, tmp_path):
    jg.save(tmp_path / "again.npz", jg.load(file))
    old, new = dict(np.load(file)), dict(np.load(tmp_path / "again.npz"))
    assert json.loads(old.pop("jaxgrid").item()) == json.loads(new.pop("jaxgrid").item())
    jax.tree.map(np.testing.assert_array_equal, old, new)


@each_file
def test_a_changed_byte_is_refused_or_harmless(file, tmp_path):
    whole, path, random = file.read_bytes(), tmp_path / "bad.npz", np.random.default_rng(0)
    expected, refused = jax.tree.leaves(jg.load(file)), 0
    for place in random.integers(len(whole), size=60):
        changed = bytearray(whole)
        changed[place] ^= random.integers(1, 256)
        path.write_bytes(changed)
        try:
            found = jax.tree.leaves(jg.load(path))
        except ValueError as error:
            assert str(error).startswith(f"Cannot load {path}: ")
            refused += 1
        else:
            jax.tree.map(np.testing.assert_array_equal, found, expected)
        path.write_bytes(whole[:place])
        refusal(path, "damaged")
    assert refused > 30


@each_file
def test_foreign_contents_are_refused(file, tmp_path):
    arrays, path = dict(np.load(file)), tmp_path / "bad.npz"
    header, trap = json.loads(arrays["jaxgrid"].item()), np.array(Trap(tmp_path / "ran"), object)
    largest = max(set(arrays) - {"jaxgrid"}, key=lambda name: (arrays[name].size, name))
    for changes, message in [
        ({"jaxgrid": json.dumps(header | {"format": 2})}, "format 2.*upgrade"),
        ({"jaxgrid": json.dumps(header | {"kind": "os.system"})}, "'os.system'.*does not know"),
        ({"jaxgrid": json.dumps({"format": 1, "kind": []})}, "damaged"),
        ({"jaxgrid": "{"}, "damaged"),
        ({"jaxgrid": trap}, "Python objects"),
        ({largest: trap}, "Python objects"),
        ({largest: arrays[largest] * np.nan}, "damaged"),
        ({largest: arrays[largest][None]}, "damaged"),
    ]:
        np.savez(path, **arrays | changes)
        refusal(path, message)
    assert not (tmp_path / "ran").exists()


def test_an_array_that_claims_a_petabyte_is_refused(tmp_path):
    path = tmp_path / "bad.npz"
    path.write_bytes(FILES[0].read_bytes())
    with zipfile.ZipFile(path, "a") as archive, archive.open("huge.npy", "w") as entry:
        header = {"descr": "<f8", "fortran_order": False, "shape": (2**47,)}
        np.lib.format.write_array_header_1_0(entry, header)
    refusal(path, "does not hold the shape")
    np.savez(path, x=np.ones(3))
    refusal(path, "not written by jaxgrid")
