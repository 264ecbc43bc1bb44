"""The fast path: PPO's runner and learner, on arrays."""
