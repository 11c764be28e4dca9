"""Complex numbers as pairs of real ones, which every accelerator has and compilers vectorise."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Scalar: TypeAlias = Float[Array, ""] | float


def _is_complex(x: Any) -> bool:
    return isinstance(x, Phasor) or jnp.iscomplexobj(x)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Phasor:
    """`real + j imag`. It combines with phasors, and with real and complex numbers."""

    real: Scalar
    imag: Scalar

    __array_ufunc__ = None  # NumPy then leaves `array * phasor` to this class.

    @staticmethod
    def unit(angle: Scalar) -> "Phasor":
        """Return `exp(j angle)`."""
        return Phasor(jnp.cos(angle), jnp.sin(angle))

    @property
    def j(self) -> "Phasor":
        """This phasor times `j`: a quarter turn ahead."""
        return Phasor(-self.imag, self.real)

    def conj(self) -> "Phasor":
        return Phasor(self.real, -self.imag)

    def angle(self) -> Scalar:
        return jnp.arctan2(self.imag, self.real + 1e-18)  # The offset serves as in `abs`.

    def __abs__(self) -> Scalar:
        # The offset keeps the derivative finite at zero, and is lost in rounding elsewhere.
        return jnp.sqrt(self.real * self.real + self.imag * self.imag + 1e-36)

    def __neg__(self) -> "Phasor":
        return Phasor(-self.real, -self.imag)

    def __add__(self, other: Any) -> "Phasor":
        if _is_complex(other):
            return Phasor(self.real + other.real, self.imag + other.imag)
        return Phasor(self.real + other, self.imag)

    def __sub__(self, other: Any) -> "Phasor":
        if _is_complex(other):
            return Phasor(self.real - other.real, self.imag - other.imag)
        return Phasor(self.real - other, self.imag)

    def __rsub__(self, other: Any) -> "Phasor":
        return -self + other

    def __mul__(self, other: Any) -> "Phasor":
        if _is_complex(other):
            return Phasor(
                self.real * other.real - self.imag * other.imag,
                self.real * other.imag + self.imag * other.real,
            )
        return Phasor(self.real * other, self.imag * other)

    def __truediv__(self, other: Any) -> "Phasor":
        if _is_complex(other):
            return self * (1 / Phasor(other.real, other.imag))
        return Phasor(self.real / other, self.imag / other)

    def __rtruediv__(self, other: Any) -> "Phasor":
        return self.conj() * (other / (self.real * self.real + self.imag * self.imag))

    __radd__ = __add__
    __rmul__ = __mul__
