"""The scaling benchmark's results as Markdown tables and as a plot."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

# Each column is a heading, a key, a factor and a format.
_SIMULATION = (
    ("Buses", "buses", 1, "d"),
    ("Unknowns", "unknowns", 1, "d"),
    ("Compile, s", "compile_s", 1, ".0f"),
    ("Run, s", "run_s", 1, ".3f"),
    ("Error, mHz", "error_mhz", 1, ".3f"),
    ("Parameters", "parameters", 1, "d"),
    ("Gradient compile, s", "gradient_compile_s", 1, ".0f"),
    ("Gradient, s", "gradient_s", 1, ".2f"),
    ("Gradient, runs", "gradient_runs", 1, ".1f"),
    ("Peak memory, MB", "peak_memory_mb", 1, ".0f"),
)
_BATCHES = (
    ("Buses", "buses", 1, "d"),
    ("Batch", "batch", 1, "d"),
    ("Compile, s", "compile_s", 1, ".0f"),
    ("Memory, MB", "memory_mb", 1, ".0f"),
    ("Runs a minute", "runs_a_minute", 1, ",.0f"),
    ("CPU, all cores", "cpu_runs_a_minute", 1, ",.0f"),
    ("Apart from the CPU, mHz", "apart_mhz", 1, ".1e"),
)
_SURROGATE = (
    ("Buses", "buses", 1, "d"),
    ("Training compile, s", "training_compile_s", 1, ".0f"),
    ("Training, s", "training_s", 1, ".1f"),
    ("Frequencies, ms", "frequencies_s", 1e3, ".3f"),
    ("Speed-up", "frequencies_speedup", 1, ".0f"),
    ("Outputs", "outputs", 1, "d"),
    ("All outputs, ms", "all_s", 1e3, ".2f"),
    ("Speed-up", "all_speedup", 1, ".0f"),
    ("Nadir error, mHz", "nadir_error_mhz", 1, ".3f"),
    ("Baseline, mHz", "baseline_error_mhz", 1, ".2f"),
)
_STOCK = (
    ("Buses", "buses", 1, "d"),
    ("Stock tolerance", "stock_tolerance", 1, ".0e"),
    ("Stock compile, s", "stock_compile_s", 1, ".0f"),
    ("Stock run, s", "stock_s", 1, ".1f"),
    ("Stock error, mHz", "stock_error_mhz", 1, ".3f"),
    ("Tolerance", "tolerance", 1, ".0e"),
    ("Run, s", "run_s", 1, ".3f"),
    ("Error, mHz", "error_mhz", 1, ".3f"),
    ("Speed-up", "speedup", 1, ".0f"),
)


def _table(columns: tuple, rows: list[dict[str, Any]]) -> str:
    def line(cells: list[str]) -> str:
        pairs = zip(cells, columns, strict=True)
        return "| " + " | ".join(cell.rjust(len(column[0])) for cell, column in pairs) + " |"

    lines = [line([c[0] for c in columns]), line(["-" * (len(c[0]) - 1) + ":" for c in columns])]
    for row in rows:
        lines.append(
            line(["" if row.get(k) is None else f"{row[k] * f:{s}}" for _, k, f, s in columns])
        )
    return "\n".join(lines)


def _device(results: dict[str, Any]) -> str:
    device, cpu = results.get("device", results["cpu"]), results["cpu"]
    beside = "" if device["platform"] == "cpu" else f", beside {cpu['name']}"
    return f"{device['platform'].upper()}: {device['name']}{beside}; jax {device['jax']}"


def tables(results: dict[str, Any]) -> str:
    sizes = results["sizes"]
    batches = [size | batch for size in sizes for batch in size["batches"]]
    trained = [size for size in sizes if "training_s" in size]
    stock = [{"buses": size["buses"], **size["stock"]} for size in sizes if "stock" in size]
    sections = [
        ("Simulation", _SIMULATION, sizes),
        ("Batches under vmap", _BATCHES, batches),
        (
            "Surrogate from 20 runs; times per scenario of a batch, median errors",
            _SURROGATE,
            trained,
        ),
        ("diffrax's stock Kvaerno5, then ours at no larger an error", _STOCK, stock),
    ]
    text = [f"{title}\n\n{_table(columns, rows)}" for title, columns, rows in sections if rows]
    return "\n\n".join([_device(results), *text, *results["notes"]]) + "\n"


def draw(results: dict[str, Any]) -> Figure:
    sizes = results["sizes"]
    buses = [size["buses"] for size in sizes]
    figure = Figure(figsize=(14, 4.5), layout="constrained")
    times, batches, speedups = figure.subplots(1, 3)
    curves = {
        "gradient_compile_s": "compile a gradient",
        "compile_s": "compile a run",
        "training_s": "train on 20 runs",
        "gradient_s": "gradient",
        "run_s": "run",
        "all_s": "predict all outputs",
        "frequencies_s": "predict frequencies",
    }

    def curve(axes: Any, key: str, label: str) -> None:
        if points := [(size["buses"], size[key]) for size in sizes if key in size]:
            axes.loglog(*zip(*points, strict=True), "o:" if "compile" in key else "o-", label=label)

    for key, label in curves.items():
        curve(times, key, label)
    for key, label in (("frequencies_speedup", "frequencies"), ("all_speedup", "all outputs")):
        curve(speedups, key, label)
    for i, size in enumerate(sizes):
        counts, rates = (
            [row[key] for row in size["batches"]] for key in ("batch", "runs_a_minute")
        )
        if not counts:  # A logarithmic axis cannot be drawn empty.
            continue
        batches.loglog(counts, rates, "o-", color=f"C{i}", label=f"{size['buses']} buses")
        if "cpu_runs_a_minute" in size:
            label = "the CPU's cores, with no batch" if i == 0 else None
            batches.axhline(size["cpu_runs_a_minute"], color=f"C{i}", linestyle="--", label=label)
    counts = sorted({row["batch"] for size in sizes for row in size["batches"]} | {1})
    times.set(xlabel="Buses", ylabel="Time, s")
    batches.set(xlabel="Batch size", ylabel="Runs a minute")
    speedups.set(xlabel="Buses", ylabel="Surrogate's speed-up over the simulator")
    for axes, ticks in ((times, buses), (batches, counts), (speedups, buses)):
        axes.set_xticks(ticks, map(str, ticks))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(alpha=0.3)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=3)
    figure.suptitle(_device(results))
    return figure
