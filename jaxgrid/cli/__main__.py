"""`python -m jaxgrid.cli` is the `jaxgrid` command."""

import sys

from ._main import main

sys.exit(main())
