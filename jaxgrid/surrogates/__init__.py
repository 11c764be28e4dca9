"""Surrogates of any family of trajectories. They know no physics."""
