"""A `Stepper` as a Gymnasium environment. It needs `pip install "jaxgrid[gym]"`."""

from ._env import GridEnv

__all__ = ["GridEnv"]
