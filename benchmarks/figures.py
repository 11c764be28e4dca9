"""Run the benchmarks that the manual quotes, and write their tables into its pages.

    python benchmarks/figures.py DATA [WORD ...]

A page asks for a table with the lines `<!-- table: COMMAND -->` and `<!-- end -->`. In the command,
DATA stands for the folder of reference data. With words, only the commands that hold one are run.
Commands that start with `1 core:` run on the first core that this process may use. It needs Linux.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
from datetime import date
from pathlib import Path

import jax

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"(?s)<!-- table: ([^\n]*?) -->\n.*?<!-- end -->")
# A table, with any title that stands in a paragraph of its own before it.
TABLE = re.compile(r"(?m)(?:^[^|\n].*\n\n)?(?:^\|.*\n)+")


def measured(line: str, data: Path) -> str:
    """Return a command's tables, and a sentence on where they come from."""
    command, cores = line.removeprefix("1 core: "), sorted(os.sched_getaffinity(0))
    cores = cores if command == line else cores[:1]
    script, *arguments = (word.replace("DATA", str(data)) for word in shlex.split(command))
    printed = subprocess.check_output(
        [sys.executable, ROOT / "benchmarks" / script, *arguments],
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    (processor,) = set(re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    machine = f"{len(cores)} core{'s' * (len(cores) > 1)} of {processor}, jax {jax.__version__}"
    source = f"*`python benchmarks/{command}`; {machine}; {date.today():%B %Y}.*"
    return "\n".join([*TABLE.findall(printed), source])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("words", nargs="*")
    args = parser.parse_args()
    for page in sorted((ROOT / "docs").glob("*.md")):
        for line in BLOCK.findall(page.read_text()):
            if any(word in line for word in args.words or [""]):
                print(f"{page.name}: {line}", flush=True)
                new = f"<!-- table: {line} -->\n\n{measured(line, args.data)}\n\n<!-- end -->"
                text = page.read_text()  # Another process may have written to it meanwhile.
                old = next(found[0] for found in BLOCK.finditer(text) if found[1] == line)
                page.write_text(text.replace(old, new))


if __name__ == "__main__":
    main()
