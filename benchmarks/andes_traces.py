"""Write a grid that drives controls into their limits, and ANDES's traces of it, for the tests.

Each unit hangs on its own line from the bus of one large machine, so the units hardly feel each
other. A fault pulls the voltage down; later a resistor draws the frequency down and lets it go.
It needs the package `andes`, and not jaxgrid.

python benchmarks/andes_traces.py tests/data/andes
"""

import argparse
import json
import tempfile
from pathlib import Path

import andes
import numpy as np

HUB, STEP, END = 100, 1e-3, 8.0
FAULTS = [
    {"at": 0.5, "clear": 0.65, "r": 0.0, "x": 1.5e-5},
    {"at": 2.5, "clear": 4.5, "r": 3e-3, "x": 0.0},
]
MACHINE = "GENROU 8 0.03 0.4 0.05 4 6 1.8 1.7 0.3 0.55 0.25 0.2 0.05 0.3"
SEXS = "SEXS 0.2 10 100 0.05 -4 6"
DC = "3.2 -0.5 1 0.5 0.04 0.8 0 2.3 0.1 3.1 0.33"
# The data keeps to where ANDES has the same equations. Its ESDC2A has no lag TR, its ESST4B has
# another anti-windup, and its EXAC2 raises VLR to just what the start needs.
UNITS = [
    [f"IEEET1 0.02 60 0.05 {DC}"],
    [f"IEEEX1 0.02 60 0.05 0.4 0.2 {DC}"],
    [f"EXDC2 0 60 0.05 0.3 0.2 {DC}"],
    [f"ESDC1A 0.02 60 0.05 0.2 0.3 {DC}"],
    [f"ESDC2A 0 60 0.05 0.2 0.3 {DC}"],
    ["EXAC2 0.02 0.5 0.3 200 0.02 8 -8 10 12 -10 0.6 4 0.8 0.03 1 0.1 0.35 1 1 3.3 0.02 4.4 0.1"],
    ["ESST3A 0.02 0.2 -0.2 8 1 5 100 0.02 3 -1 1 4.5 0.5 5.5 0.2 0.08 2.8 10 0.4 0.8 0.1"],
    ["ESST4B 0.02 4 4 99 -99 0.02 1 0 99 -99 0 5.5 0 5 0.08 0 0"],
    ["ESST4B 0.02 10 10 99 -99 0.02 0.3 2 99 -99 1 5.5 0.3 5 0.08 0.05 5"],
    [SEXS, "IEEEG1 0 0 25 0.2 0.1 0.15 0.1 -0.15 0.9 0.3 0.25 0.3 0 5 0.3 0 0.4 0.25 0 0.2 0.15 0"],
    [SEXS, "ST2CUT 1 0 0 0 15 0 0.03 0 5 4 0.2 0.05 0.3 0.1 0.1 0.08 0.05 -0.04 0 0"],
    [SEXS, "ST2CUT 1 0 3 0 10 -0.3 0.03 0.1 5 4 0.2 0.05 0.3 0.1 0.1 0.08 0.05 -0.04 0 0"],
]
# Its EXDC2 has fixed limits, and its ESDC1A does not start, so it is given their equals.
FOR_ANDES = {"'EXDC2'": "'ESDC2A'", "'ESDC1A'": "'IEEEX1'"}
CHANNELS = {"field_voltage": "vf", "mechanical_power": "tm", "speed": "omega"}


def raw() -> str:
    units = range(1, len(UNITS) + 1)
    rest = "0, 0, 9999, -9999, 1.0, 0, 500000, 0, 0.05"
    sections = [
        [*(f"{n}, 'UNIT', 20, 2" for n in units), f"{HUB}, 'HUB', 20, 3"],
        [f"{HUB}, '1', 1, 1, 1, 2000, 200, 0, 0, 0, 0, 1, 1"],
        [],
        [f"{n}, '1', 80, 0, 99, -99, 1.03, 0, 100, 0, 0.25" for n in units]
        + [f"{HUB}, '1', {rest}"],
        [f"{n}, {HUB}, '1', 0.01, 0.2, 0, 0, 0, 0, 0, 0, 0, 0, 1" for n in units],
    ]
    sections[0] = [f"{line}, 1, 1, 1, 1.0, 0.0" for line in sections[0]]
    sections[3] = [f"{line}, 0, 0, 1, 1, 100, 9999, -9999, 1, 1" for line in sections[3]]
    lines = [line for section in [*sections, *[[]] * 13] for line in [*section, "0 /"]]
    return "\n".join(["0, 100, 33, 0, 0, 60 /", "Units on one hub", "", *lines, "Q", ""])


def dyr() -> str:
    records = [(n, record) for n, unit in enumerate(UNITS, 1) for record in (MACHINE, *unit)]
    parts = [(n, *record.split(" ", 1)) for n, record in [*records, (HUB, "GENCLS 3 10")]]
    return "".join(f"{n} '{model}' 1 {values} /\n" for n, model, values in parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    (folder / "case.raw").write_text(raw())
    (folder / "case.dyr").write_text(dyr())
    (folder / "faults.json").write_text(json.dumps(FAULTS) + "\n")
    text = dyr()
    for ours, theirs in FOR_ANDES.items():
        text = text.replace(ours, theirs)
    with tempfile.TemporaryDirectory() as scratch:
        (peer := Path(scratch) / "peer.dyr").write_text(text)
        system = andes.load(
            str(folder / "case.raw"), addfile=str(peer), setup=False, no_output=True
        )
    for f in FAULTS:
        system.add("Fault", bus=HUB, tf=f["at"], tc=f["clear"], rf=f["r"], xf=f["x"])
    for model in system.models.values():
        model.config.allow_adjust = 0  # Limits stay as given.
    system.setup()
    system.PFlow.run()
    config = system.TDS.config
    config.tf, config.tstep, config.tol, config.criteria, config.no_tqdm = END, STEP, 1e-8, 0, 1
    if not system.TDS.run():
        raise SystemExit("ANDES did not reach the end.")

    ts, series = np.arange(0.02, END, 0.04), system.dae.ts
    columns = {"t": ts}
    for name, theirs in CHANNELS.items():
        variable = getattr(system.GENROU, theirs)
        values = (series.x if theirs == "omega" else series.y)[:, variable.a]
        for bus, column in zip(system.GENROU.bus.v, values.T, strict=True):
            if np.ptp(column) > 1e-6:
                columns[f"gen_{bus}_1.{name}"] = np.interp(ts, series.t, column)
    table, header = np.transpose(list(columns.values())), ",".join(columns)
    np.savetxt(folder / "traces.csv", table, "%.7g", ",", header=header, comments="")


if __name__ == "__main__":
    main()
