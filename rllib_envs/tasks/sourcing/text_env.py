"""`SourcingText-v0`: one seat that writes, against scripts."""

from rllib_envs.tasks.sourcing.arguments import SeatArguments
from rllib_envs.tasks.sourcing.games import Seat
from rllib_envs.tasks.sourcing.table import Table
from rllib_envs.tasks.sourcing.views import view
from rllib_envs.text.env import TextEnv


class SourcingTextEnv(TextEnv):
    arguments: SeatArguments

    def __init__(self, arguments: SeatArguments) -> None:
        super().__init__(arguments)
        self.table = Table(Seat(arguments, 1))
        self.outcome_schema = self.table.game.outcome_schema

    def valid_replies(self) -> tuple[str, ...]:
        return self.table.valid_replies()

    def start_episode(self, seed: int | None, options: dict[str, object]) -> tuple[str, dict[str, object]]:
        self.table.start(seed, options)
        seen = view(self.table, self.arguments.seat)
        return seen.text, seen.info()

    def play_turn(self, reply: object) -> tuple[str, float, bool, bool, dict[str, object]]:
        outcome, seen = self.table.play(reply), view(self.table, self.arguments.seat)
        return seen.text, self.table.game.rewards.item(0), True, False, seen.info(outcome)
