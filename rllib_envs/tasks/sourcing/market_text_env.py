"""`SourcingMarketText-v0`: every seat writes."""

from rllib_envs.adapters.multi_agent import PerAgent, TakingTurns
from rllib_envs.core.lifecycle import no_episode
from rllib_envs.tasks.sourcing.arguments import MarketArguments
from rllib_envs.tasks.sourcing.games import Market
from rllib_envs.tasks.sourcing.table import Table
from rllib_envs.tasks.sourcing.views import view
from rllib_envs.text.env import text_spaces


class SourcingMarketTextEnv(TakingTurns):
    cluster = None

    def __init__(self, arguments: MarketArguments) -> None:
        self.table = Table(Market(arguments, 1))
        self.table.slot["done"] = True  # until the first reset
        super().__init__(self.table.game, text_spaces)

    def valid_replies(self) -> tuple[str, ...]:
        return self.table.valid_replies()

    def start_episode(self, seed: int | None, options: dict[str, object] | None) -> None:
        self.table.start(seed, options)

    def play_turn(self, action: object) -> PerAgent | None:
        if self.table.slot["done"]:
            raise no_episode()
        return self.table.play(action)

    def _show(self, agent: str) -> tuple[str, dict[str, object]]:
        seen = view(self.table, self.table.game.seat_of(self.game.agents.index(agent)))
        return seen.text, seen.info()
