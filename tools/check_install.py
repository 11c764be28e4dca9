"""Run the README's example and the command line with an installed jaxgrid, outside the checkout.

Run it with the Python of the environment that is to be checked.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WRITE_CASE = """
assert not jg.__file__.startswith({root!r}), "This is the checkout, not an installed copy."
jg.write_raw("case.raw", jg.cases.kundur())
jg.write_dyr("case.dyr", jg.cases.kundur())
"""


def main() -> None:
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "README.md").read_text())
    code = "\n".join(blocks) + WRITE_CASE.format(root=str(ROOT / "jaxgrid"))
    command, files = (
        Path(sys.executable).with_name("jaxgrid"),
        ["case.raw", "case.dyr", "--no-cache"],
    )
    with tempfile.TemporaryDirectory() as folder:
        for arguments in (
            [sys.executable, "-c", code],
            [command, "check", *files],
            [command, "screen", *files, "--each", "bus_7", "--save", "report.html"],
        ):
            subprocess.run(arguments, cwd=folder, check=True)


if __name__ == "__main__":
    main()
