"""Run the README's example and the tutorial, which draw the pictures in docs/pictures."""

import contextlib
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

if __name__ == "__main__":
    with contextlib.chdir(ROOT / "docs" / "pictures"):
        for page in (ROOT / "README.md", ROOT / "docs" / "index.md"):
            exec("\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())), {})
        for path in Path().glob("kundur.*"):
            path.unlink()
