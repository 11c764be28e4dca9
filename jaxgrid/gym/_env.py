"""The adapter."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from ..common import check_positive
from ..grid.run import AbstractEvent, Stepper, StepperState

Events = Sequence[AbstractEvent]


class GridEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    """A `Stepper` as a Gymnasium environment, with arrays in the stepper's order.

    An episode is truncated at `duration`. It terminates if the run fails or passes the stepper's
    `max_angle`. The last reward is then counted once for every remaining period, so that an agent
    cannot avoid penalties by failing early.

    Args:
        stepper: Gives the system, the period, the actions and the observations.
        reward: A function that returns the reward after each period. It takes two dicts: the
            observations and the actions' offsets, by path.
        limit: The offset that an action of 1 stands for: one number, or one for each action.
        duration: The length of an episode, s.
        events: A list of events, or a function that draws such a list from a NumPy random
            generator.
    """

    def __init__(
        self,
        stepper: Stepper,
        reward: Callable[[Mapping[str, Any], Mapping[str, Any]], ArrayLike],
        *,
        limit: ArrayLike | Sequence[float],
        duration: float,
        events: Events | Callable[[np.random.Generator], Events] = (),
    ) -> None:
        count, self._limit = len(stepper.actions), np.asarray(limit, float)
        if not count or self._limit.shape not in ((), (count,)) or not np.all(self._limit > 0):
            raise ValueError(
                f"The stepper has {count} actions, and `limit` is {limit}. Give it at least one "
                "action, and a positive limit for all or for each."
            )
        check_positive(duration=duration)
        self.stepper, self._reward, self._events = stepper, reward, events
        self._periods = math.ceil(duration / float(np.asarray(stepper.dt)) - 1e-9)
        self._state: StepperState | None = None
        self._left, far = 0, float(np.finfo(np.float32).max)
        self.action_space = gymnasium.spaces.Box(-1, 1, (count,), np.float32)
        self.observation_space = gymnasium.spaces.Box(
            -far, far, (len(stepper.observations),), np.float64
        )

    def _observed(self, seen: Mapping[str, Any]) -> Float[np.ndarray, " observations"]:
        return np.array([seen[name] for name in self.stepper.observations], float)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode. `options={"events": [...]}` gives it those events."""
        super().reset(seed=seed)
        events: Any = (options or {}).get("events", self._events)
        drawn: Any = events(self.np_random) if callable(events) else events
        state, seen = self.stepper.reset(drawn)
        self._state, self._left = state, self._periods
        return self._observed(seen), {"t": float(state.t)}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Run one period. Each action is clipped to the range from -1 to 1."""
        if self._state is None or not self._left:
            raise gymnasium.error.ResetNeeded("No episode is under way. Call `reset`.")
        if np.shape(action) != self.action_space.shape:
            raise ValueError(
                f"The action has shape {np.shape(action)}, but must have {self.action_space.shape}."
            )
        offsets = dict(zip(self.stepper.actions, self._limit * np.clip(action, -1, 1), strict=True))
        self._state, seen = self.stepper.step(self._state, offsets)
        seen, failed = jax.device_get(seen), not self._state.ok
        periods = self._left if failed else 1
        self._left -= periods
        reward = periods * float(np.asarray(self._reward(seen, offsets)))
        info = {"t": float(self._state.t), "reason": self._state.reason}
        return self._observed(seen), reward, failed, not (failed or self._left), info
