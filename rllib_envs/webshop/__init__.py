"""WebShop: find and buy the product that an instruction describes."""

from rllib_envs.tasks.webshop.verl import build_webshop_envs

__all__ = ["build_webshop_envs"]
