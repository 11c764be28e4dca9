"""Turn the LaTeX in a built manual into MathML, which a browser shows without any script.

python tools/mathml.py build/site
"""

import html
import re
import sys
from pathlib import Path

from latex2mathml.converter import convert

MATH = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def mathml(found: re.Match[str]) -> str:
    return convert(html.unescape(found[2]), display="block" if found[1] == "div" else "inline")


if __name__ == "__main__":
    for page in Path(sys.argv[1]).rglob("*.html"):
        page.write_text(MATH.sub(mathml, page.read_text("utf-8")), "utf-8")
