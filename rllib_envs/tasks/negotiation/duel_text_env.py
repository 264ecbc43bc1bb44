"""`NegotiationDuelText`: buyer and supplier both write."""

from rllib_envs.adapters.multi_agent import PerAgent, TakingTurns
from rllib_envs.core.lifecycle import no_episode
from rllib_envs.tasks.negotiation.arguments import DuelTextArguments
from rllib_envs.tasks.negotiation.contracts import DEAL
from rllib_envs.tasks.negotiation.duel_rules import AGENTS, SUPPLIER
from rllib_envs.tasks.negotiation.games import Duel
from rllib_envs.tasks.negotiation.table import Table, valid_replies
from rllib_envs.tasks.negotiation.views import view
from rllib_envs.text.env import text_spaces
from rllib_envs.utils.errors import refuse_unknown


class NegotiationDuelTextEnv(TakingTurns):
    cluster = None

    def __init__(self, arguments: DuelTextArguments) -> None:
        self.table = Table(Duel(arguments, 1), arguments)
        self._running = False
        super().__init__(self.table.game, text_spaces)

    @property
    def state(self) -> dict[str, object]:
        return self.table.state()

    def valid_replies(self) -> tuple[str, ...]:
        return valid_replies(self.table)

    def start_episode(self, seed: int | None, options: dict[str, object] | None) -> None:
        refuse_unknown("reset option", options or {}, [])
        self.table.start(seed)
        self._running = True

    def play_turn(self, action: object) -> PerAgent | None:
        if not self._running:
            raise no_episode()
        table, turn = self.table, int(self.table.slot["turn"])
        said = table.play(action)
        if table.slot["turn"] - turn + table.done > 1:  # a simulated supplier has answered
            is_deal = table.slot["ending"] == DEAL
            move_type, terms = ("accept", {}) if is_deal else ("make_offer", table.terms("quote"))
            table.record(said.round, AGENTS[SUPPLIER], move_type, terms, "")
        self._running = not self.table.done
        return self.table.outcome()

    def _show(self, agent: str) -> tuple[str, dict[str, object]]:
        seen = view(self.table, AGENTS.index(agent))
        return seen.text, seen.info()
