import re
import warnings

import numpy as np
import pytest

import jaxgrid as jg


@pytest.fixture(scope="session")
def raw_text():
    """Return a writer of one four-bus grid in any revision, with sections to replace or add."""

    def text(revision=33, **changes):
        old, new, rates = revision == 30, revision >= 34, ",0" * (12 if revision >= 34 else 3)
        nreg, name = "0," * (revision >= 35), ",'L 1/2'" * new

        def bus(number, kv, kind, shunt="0,0"):
            return (
                f"{number},'BUS, {number}',{kv},{kind},{f'{shunt},' * old}1,1,{'1,' * (not old)}1,0"
            )

        switched = "1,1.1,0.9,0,100,''" if revision <= 31 else "1,0,1,1.1,0.9,0,100,''"
        sections = {
            "bus": [bus(1, 230, 3), bus(2, 230, 2), bus(3, 230, 1, "1,20"), bus(4, 20, 1)],
            "load": ["4,'A',1,1,1,50,10,20,5,10,-4", "3,'1',0,1,1,99,9"],
            "fixed_shunt": ["3,'1',1,1,20"],
            "generator": [
                f"1,'1',0,0,999,-999,1.02,0,{nreg}200,0,1,0,0,1,1",
                f"2,'G1',30,0,15,-15,1.01,3,{nreg}50,0,1,0,0,1,1",
                f"2,'G2',10,0,15,-15,1.01,3,{nreg}50,0,1,0,0,1,0",
            ],
            "branch": [
                f"1,-3,'1',0.01,0.1,0.05{name}{rates},0,-0.02,0.01,0,1",
                "2 3 '1' 0.02 0.15 / a short record, 'with blanks",
                f"1,2,'1',0.02,0.2,0{name}{rates},0,0,0,0,0",
            ],
            "switch": [],
            "transformer": ["3,4,0,'T',1,1,1,0.001,-0.002\n0,0.1\n1.05,0,30\n0.95"],
            **{key: [] for key in ("area", "hvdc", "vsc", "correction", "multi_terminal")},
            **{key: [] for key in ("multi_section", "zone", "transfer", "owner", "facts")},
            "switched_shunt": [
                "4,'1',1,0,1,1.1,0.9,0,0,100,'',5" if revision >= 35 else f"4,{switched},5"
            ],
        } | changes
        order = [k for k in sections if (k != "switch" or new) and (k != "fixed_shunt" or not old)]
        if revision == 36:
            sections |= {"droop": ["'Off',0"], "rating_set": ["'Breakers','',1,2"]}
            order[3:4] = "droop", "generator", "rating_set"
        if old:
            order.insert(order.index("correction"), order.pop())
        lines = [f"0,100,{revision},0,0,50 / saved today", "It's a title, with / in it", ""]
        lines += ["GENERAL, THRSHZ=0.0001", "0", "@! I, 'NAME'"] * new
        for key in order:
            lines += [*sections[key], f"0 / end of {key}"]
        return "\n".join([*lines, "Q", ""])

    return text


@pytest.fixture(scope="session")
def read_grid(tmp_path_factory):

    folder = tmp_path_factory.mktemp("grids")

    def read(content, name="case.raw"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return jg.read(folder / name)

    return read


@pytest.fixture(scope="session")
def refusals():
    def count(text, read):
        """Damage a text 600 times. Each ends in a case, or in an error with its line."""
        tokens, rng = re.findall(r"[\w.]+|.", text, re.DOTALL), np.random.default_rng(0)
        junk = ["", "0", "-1", "2", "3", "4", "1e999", "1e-300", "1e29", "nan", "Q", "ü"]
        junk, refused = [*junk, *"'/,;[]\n\0"], 0
        for _ in range(600):
            damaged = list(tokens)
            for i in rng.integers(len(tokens), size=rng.integers(1, 4)):
                damaged[i] = junk[rng.integers(len(junk))]
            try:
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    assert read("".join(damaged)).buses
            except ValueError as error:
                assert re.search(r"case\.\w+, line \d+: ", str(error))
                refused += 1
        return refused

    return count
