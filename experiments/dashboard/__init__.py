"""One HTML file that shows runs, and works offline."""

from rllib_envs.experiments.dashboard.page import report

__all__ = ["report"]
