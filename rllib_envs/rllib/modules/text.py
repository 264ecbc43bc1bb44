"""Text envs on RLlib's env runners. The default connectors stack strings as numbers, so these replace them."""

import copy
from collections import defaultdict
from typing import Any

from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

from rllib_envs.text.space import as_objects
from rllib_envs.text.turns import Turn, replies_of

TURNS = "turns"
_HISTORY, _ADDRESSES = "text_history", "text_addresses"


class TextModule(TorchRLModule):
    """Wraps `model_config["policy"]`, a function from a list of turns to as many replies."""

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return {Columns.ACTIONS: as_objects(replies_of(self.model_config["policy"], batch[TURNS]))}


class EpisodesToTurns(ConnectorV2):
    def __call__(self, *, episodes: list[Any], shared_data: dict[str, Any], **_: Any) -> dict[str, Any]:
        turns, addresses = defaultdict(list), defaultdict(list)
        for index, episode in enumerate(episodes):
            # An env that is about to reset ignores its action, so the policy is not asked for one.
            if episode.is_done or not episode.is_reset:
                continue
            multi_agent = isinstance(episode, MultiAgentEpisode)
            for agent in episode.get_agents_to_act() if multi_agent else [None]:
                own = episode.agent_episodes[agent] if multi_agent else episode
                history = tuple(episode.custom_data.get(_HISTORY, {}).get(agent, ()))
                info = copy.deepcopy(
                    {key: value for key, value in own.get_infos(-1).items() if key != "outcome"}
                )
                turn, module_id = (
                    Turn(episode.id_, agent, own.get_observations(-1), history, info),
                    own.module_id,
                )
                turns[module_id].append(turn)
                addresses[module_id].append((index, turn))
        shared_data[_ADDRESSES] = addresses
        if isinstance(episodes[0], MultiAgentEpisode):
            return {module_id: {TURNS: batch} for module_id, batch in turns.items()}
        return {TURNS: turns[None]}


class RepliesToActions(ConnectorV2):
    def __call__(
        self, *, batch: dict[str, Any], episodes: list[Any], shared_data: dict[str, Any], **_: Any
    ) -> dict[str, Any]:
        multi_agent = isinstance(episodes[0], MultiAgentEpisode)
        actions: list[Any] = [{} if multi_agent else "" for _ in episodes]
        for module_id, addressed in shared_data[_ADDRESSES].items():
            replies = (batch[module_id] if multi_agent else batch)[Columns.ACTIONS]
            for (index, turn), reply in zip(addressed, replies, strict=True):
                # In `custom_data`, which outlives the cut at the end of a sample.
                episodes[index].custom_data.setdefault(_HISTORY, {})[turn.agent] = [
                    *turn.history,
                    (turn.observation, reply),
                ]
                actions[index] = actions[index] | {turn.agent: reply} if multi_agent else reply
        return {Columns.ACTIONS: actions if multi_agent else as_objects(actions)}
