"""A config's own env-to-module connectors. Two of RLlib's work on whole batches, and the rest on episodes."""

from collections.abc import Sequence
from typing import Any

from ray.rllib.connectors import env_to_module
from ray.rllib.connectors.common.flatten_observations import FlattenObservations
from ray.rllib.connectors.common.frame_stacking import FrameStacking
from ray.rllib.connectors.env_to_module import MeanStdFilter, PrevActionsPrevRewards
from ray.rllib.connectors.env_to_module.observation_preprocessor import (
    MultiAgentObservationPreprocessor,
    SingleAgentObservationPreprocessor,
)
from ray.rllib.core.columns import Columns

from rllib_envs.rllib.compat.filters import filtered, flattened
from rllib_envs.rllib.fast.chunks import AgentId
from rllib_envs.rllib.fast.seats import Seat, stacked, unstacked

_ON_BATCHES = {MeanStdFilter.__call__: filtered, FlattenObservations.__call__: flattened}
# These give a module nothing but an observation.
_ON_EPISODES = {
    each.__call__
    for each in (
        PrevActionsPrevRewards,
        FrameStacking,
        SingleAgentObservationPreprocessor,
        MultiAgentObservationPreprocessor,
    )
}


def custom_connectors(pipeline: Any) -> list[Any]:
    """Those before RLlib's defaults."""
    kinds = [type(connector) for connector in pipeline.connectors]
    first = env_to_module.AddObservationsFromEpisodesToBatch
    return list(pipeline.connectors[: len(kinds) - 1 - kinds[::-1].index(first) if first in kinds else None])


def unserved_connector(pipeline: Any) -> str | None:
    calls = ((type(each).__name__, type(each).__call__) for each in custom_connectors(pipeline))
    return next((name for name, call in calls if call not in _ON_BATCHES and call not in _ON_EPISODES), None)


class Pipeline:
    def __init__(self, runner: Any, is_read: bool) -> None:
        """`is_read` says that something else reads the episodes."""
        self._runner, self.connectors = runner, custom_connectors(runner._env_to_module)
        self.are_episodes_read = is_read or any(
            type(each).__call__ not in _ON_BATCHES for each in self.connectors
        )

    def __call__(self, seats: Sequence[Seat], explore: bool) -> None:
        """Turns each seat's new observation into what its module takes."""
        batch: dict[str, Any] = {}
        for connector in self.connectors if seats else ():
            if type(connector).__call__ in _ON_BATCHES:
                self._on_batches(connector, seats)
            else:
                batch = self._on_episodes(connector, seats, batch, explore)
        for seat, episode in _with_episodes(seats) if batch else ():
            key = (episode.multi_agent_episode_id, episode.agent_id, episode.module_id)
            (seat.observation,) = batch[Columns.OBS][(episode.id_,) if seat.agent is None else key]

    def _on_batches(self, connector: Any, seats: Sequence[Seat]) -> None:
        groups: dict[AgentId, list[Seat]] = {}
        for seat in seats:
            groups.setdefault(seat.agent, []).append(seat)
        given = connector.observation_space
        for agent, group in groups.items():
            space = (
                connector.input_observation_space
                if agent is None
                else connector.input_observation_space[agent]
            )
            batch = stacked(space, [seat.observation for seat in group])
            results = unstacked(_ON_BATCHES[type(connector).__call__](connector, agent, batch))
            for seat, observation in zip(group, results, strict=True):
                seat.observation = observation
                if self.are_episodes_read and seat.play.chunk is not None:
                    seat.play.chunk.replace_observation(agent, observation, given)

    def _on_episodes(
        self, connector: Any, seats: Sequence[Seat], batch: dict[str, Any], explore: bool
    ) -> dict[str, Any]:
        plays = dict.fromkeys(seat.play for seat in seats)
        episodes, runner = [play.chunk.built() for play in plays if play.chunk is not None], self._runner
        given = {"rl_module": runner.module, "explore": explore, "shared_data": {}, "metrics": runner.metrics}
        columns: dict[str, Any] = connector(batch=batch, episodes=episodes, **given)
        for seat, episode in _with_episodes(seats):
            seat.observation = episode.get_observations(-1)
        return columns


def _with_episodes(seats: Sequence[Seat]) -> list[tuple[Seat, Any]]:
    return [(seat, seat.play.chunk.of_agent(seat.agent)) for seat in seats if seat.play.chunk is not None]
