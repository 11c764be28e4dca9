"""Time the frequency study and its surrogate from 18 to 144 buses, on a GPU if there is one.

A GPU's batches grow until they fill its memory. Their rates stand beside that of the same
machine's CPU, and their results are checked against the CPU's. Each result is written to the JSON
file and the plot as soon as it is measured. Each size runs in a process of its own, so that its
compile time and its peak memory are its own. All times but compile times are warm.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # A clone needs no installing.

import argparse
import json
import math
import multiprocessing
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import stages
from report import draw, tables
from tqdm import tqdm

STOCK_BUSES = 36
QUICK_SECONDS = 460
# Where rounding changes the sequence of steps, two runs differ by about the error of each.
AGREEMENT_MHZ = 0.2


def _work(pipe: Any, platforms: str | None, stage: Callable[..., Any], *arguments: Any) -> None:
    jax.config.update("jax_enable_x64", True)
    if platforms:
        jax.config.update("jax_platforms", platforms)
    for row in stage(*arguments):
        pipe.send(row)


def in_process(deadline: float, *work: Any) -> Iterator[dict[str, Any]]:
    """Yield the rows of a stage from a new process, which is stopped at the deadline."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(theirs, *work))
    process.start()
    theirs.close()
    try:
        while ours.poll(None if deadline == math.inf else max(deadline - time.monotonic(), 0)):
            yield ours.recv()
        yield {"note": "time ran out, and the rest is not measured. Run without --quick for it."}
    except EOFError:
        process.join()
        if process.exitcode:
            yield {"note": "FAILED: a measurement ended with the error above.", "failed": True}
    finally:
        process.kill()


def _describe() -> Iterator[dict[str, Any]]:
    yield stages.describe_device()


def measure(args: argparse.Namespace, results: dict[str, Any]) -> Iterator[None]:
    """Add each row to `results`, and yield after it."""
    deadline = time.monotonic() + (QUICK_SECONDS if args.quick else math.inf)
    (device,) = in_process(deadline, None, _describe)
    if "platform" not in device:
        sys.exit("JAX cannot start. Check its installation with `jax.devices()`.")
    results["device"] = results["cpu"] = device
    for buses in args.buses or ([18] if args.quick else [18, 36, 72, 144]):
        size: dict[str, Any] = {"buses": buses, "batches": []}
        results["sizes"].append(size)
        reference, stock = None, buses == STOCK_BUSES and not args.no_stock
        for on_cpu in (False,) if device["platform"] == "cpu" else (True, False):
            work = None, stages.on_the_device, buses, args.batches, args.quick, stock, reference
            for row in in_process(
                deadline, *(("cpu", stages.on_the_cpu, buses) if on_cpu else work)
            ):
                reference = row.pop("reference", reference)
                results |= {key: row.pop(key) for key in ("device", "cpu", "failed") if key in row}
                if "note" in row:
                    results["notes"].append(f"At {buses} buses, {row['note']}")
                elif "batch" in row:
                    size["batches"].append(row)
                    if not row.get("apart_mhz", 0) <= AGREEMENT_MHZ:
                        results["failed"] = True
                        results["notes"].append(
                            f"FAILED: at {buses} buses, a batch of {row['batch']} has a run that "
                            f"failed or is over {AGREEMENT_MHZ} mHz from the CPU's."
                        )
                else:
                    size |= row
                yield
            if results["failed"] or time.monotonic() > deadline:
                return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="18 buses only, within 8 minutes")
    parser.add_argument("--buses", type=int, nargs="+", choices=(14, 18, 36, 72, 144, 288, 576))
    parser.add_argument("--batches", type=int, nargs="+", help="batch sizes besides 1")
    parser.add_argument("--no-stock", action="store_true", help="skip diffrax's own solver")
    parser.add_argument("--output", type=Path, default=Path("results"), help="folder for files")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    results: dict[str, Any] = {"sizes": [], "notes": [], "failed": False}
    for _ in tqdm(measure(args, results), "Measured", unit=" results", disable=None, leave=False):
        (args.output / "scaling.json").write_text(json.dumps(results, indent=2) + "\n")
        draw(results).savefig(args.output / "scaling.png", dpi=110)
    print(tables(results))
    print(f"Wrote scaling.json and scaling.png to {args.output}")
    sys.exit(results["failed"])


if __name__ == "__main__":
    main()
