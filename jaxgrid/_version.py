"""The version, which the build reads from here, so that a clone needs no installing."""

__version__ = "0.2.0"
