"""The lead-lag of the published study's controls, whose state is part of their definition."""

from typing import NamedTuple

from ._phasor import Scalar


class LeadLag(NamedTuple):
    r"""$(1 + s T_n) / (1 + s T_d)$, with a state $x$ of mass $T_d$:

    $$T_d \dot x = (1 - T_n / T_d) u - x, \qquad y = x + (T_n / T_d) u.$$

    With $T_d = 0$ the block passes $u$ through.
    """

    lead: Scalar
    lag: Scalar

    def _direct(self) -> Scalar:
        return self.lead / (self.lag + (self.lag == 0))

    def steady(self, u: Scalar) -> Scalar:
        """Return the state at rest."""
        return (1 - self._direct()) * u

    def rate(self, x: Scalar, u: Scalar) -> Scalar:
        return self.steady(u) - x

    def output(self, x: Scalar, u: Scalar) -> Scalar:
        return x + self._direct() * u
