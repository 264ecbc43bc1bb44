"""Episodes for callbacks and connectors. Each is only a list of steps until something reads more than its totals."""

import copy
import dataclasses
from typing import Any, NamedTuple, TypeAlias

from ray.rllib.core.columns import Columns
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.metrics import WEIGHTS_SEQ_NO

from rllib_envs.rllib.fast.blocks import Table
from rllib_envs.rllib.modules.states import States

AgentId: TypeAlias = Any  # None in a single-agent env


@dataclasses.dataclass(slots=True)
class Decisions:
    """What a module gave for the agents that were due in one step."""

    outputs: Table
    weights_number: int
    states: States | None

    def of(self, place: int) -> tuple[Any, dict[str, Any]]:
        """Gives one agent's action, and its other outputs in the form that RLlib's episodes keep."""
        outputs = {name: column[place] for name, column in self.outputs.items() if name != Columns.STATE_IN}
        if self.states:
            outputs[Columns.STATE_OUT] = self.states.unflattened(outputs[Columns.STATE_OUT])
        return outputs.pop(Columns.ACTIONS), outputs | {WEIGHTS_SEQ_NO: self.weights_number}


class Step(NamedTuple):
    """A reset has only the first two. With one agent, the observations and the moves alone are by agent."""

    observations: dict[AgentId, Any]
    infos: Any
    rewards: Any = None
    terminated: Any = None
    truncated: Any = None
    moves: dict[AgentId, tuple[Decisions, int]] | None = None


class Chunk:
    """Stands for the part of an episode that is in one sample, and builds RLlib's own object when it has to."""

    __slots__ = (
        "_episode",
        "_is_closed",
        "_next",
        "_pending",
        "_previous",
        "_runner",
        "_space",
        "_steps",
        "custom_data",
        "id_",
    )
    kind: type

    def __init__(self, runner: Any, id_: str, previous: "Chunk | None" = None) -> None:
        self.id_, self.custom_data = id_, dict[str, Any]()
        self._runner, self._previous = runner, previous
        self._next: Chunk | None = None
        self._episode: Any = None
        self._space: Any = None  # of its observations, once a connector has replaced one
        self._steps, self._pending, self._is_closed = list[Step](), list[Step](), False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind

    def __getattr__(self, name: str) -> Any:
        return getattr(self.built(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OWN:
            object.__setattr__(self, name, value)
        else:
            setattr(self.built(), name, value)

    def __getitem__(self, part: slice) -> Any:
        return self.built()[part]

    def __repr__(self) -> str:
        return repr(self.built())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return copy.copy, (self.built(),)

    def __len__(self) -> int:
        return len(self._steps)

    env_steps = __len__

    @property
    def is_built(self) -> bool:
        return self._episode is not None

    def add(self, step: Step) -> None:
        self._pending.append(step)
        if step.moves is not None:
            self._steps.append(step)

    def replace_observation(self, agent: AgentId, observation: Any, space: Any) -> None:
        self._space = space
        if self._pending:
            self._pending[-1].observations[agent] = observation
        else:
            (episode := self.of_agent(agent)).set_observations(at_indices=-1, new_data=observation)
            episode.observation_space = space

    def of_agent(self, agent: AgentId) -> Any:
        """Gives its `SingleAgentEpisode`, or None if it has none here."""
        return self.built()

    def close(self) -> None:
        """No more is added, so it is stored as arrays, as RLlib's runner would leave it."""
        self._is_closed = True
        if self.is_built:
            self._catch_up()
            self._finish()

    def cut_here(self) -> "Chunk":
        """Closes it, and gives the chunk that goes on from it."""
        self._next = following = type(self)(self._runner, self.id_, self)
        following.custom_data = copy.deepcopy(self.custom_data)
        self.close()
        return following

    def built(self) -> Any:
        unbuilt, chunk = list[Chunk](), self
        while not chunk.is_built:
            unbuilt.append(chunk)
            if chunk._previous is None:
                chunk._adopt(chunk._new_episode())
                break
            chunk = chunk._previous
        for chunk in reversed(unbuilt):  # finishing one gives the next its episode
            chunk._catch_up()
            if chunk._is_closed:
                chunk._finish()
        self._catch_up()
        return self._episode

    def _adopt(self, episode: Any) -> None:
        self._episode, episode._custom_data = episode, self.custom_data

    def _catch_up(self) -> None:
        pending, self._pending = self._pending, []
        for step in pending:
            self._apply(step)

    def _finish(self) -> None:
        if self._next is not None:
            self._next._adopt(
                self._episode.cut(len_lookback_buffer=self._runner.config.episode_lookback_horizon)
            )
        self._prune()
        if self._runner.config.episodes_to_numpy and self._episode.is_reset:
            self._episode.to_numpy()

    def _prune(self) -> None:
        pass

    def _new_episode(self) -> Any:
        raise NotImplementedError

    def _apply(self, step: Step) -> None:
        raise NotImplementedError


class SingleAgentChunk(Chunk):
    __slots__ = ()
    kind = SingleAgentEpisode

    def get_return(self) -> float:
        return float(
            self.built().get_return() if self.is_built else sum(step.rewards for step in self._steps)
        )

    def get_infos(self, indices: Any = None, **options: Any) -> Any:
        is_last = type(indices) is int and indices == -1 and not options
        if is_last and self._steps and not self.is_built:
            return self._steps[-1].infos
        return self.built().get_infos(indices, **options)

    def _new_episode(self) -> Any:
        env = self._runner.env
        space = env.single_observation_space if self._space is None else self._space
        return SingleAgentEpisode(self.id_, observation_space=space, action_space=env.single_action_space)

    def _apply(self, step: Step) -> None:
        if step.moves is None:
            return self._episode.add_env_reset(step.observations[None], step.infos)  # type: ignore[no-any-return]
        decisions, place = step.moves[None]
        action, outputs = decisions.of(place)
        ends = {"terminated": step.terminated, "truncated": step.truncated}
        self._episode.add_env_step(
            step.observations[None], action, step.rewards, step.infos, extra_model_outputs=outputs, **ends
        )


class MultiAgentChunk(Chunk):
    __slots__ = ("modules",)
    kind = MultiAgentEpisode

    def __init__(self, runner: Any, id_: str, previous: "MultiAgentChunk | None" = None) -> None:
        super().__init__(runner, id_, previous)
        self.modules: dict[AgentId, str] = {} if previous is None else previous.modules

    def module_for(self, agent_id: AgentId) -> str:
        if agent_id not in self.modules:
            self.modules[agent_id] = self._runner.config.policy_mapping_fn(agent_id, self)
        return self.modules[agent_id]

    def of_agent(self, agent: AgentId) -> Any:
        return self.built().agent_episodes.get(agent)

    def _adopt(self, episode: Any) -> None:
        super()._adopt(episode)
        episode._agent_to_module_mapping = self.modules

    def _new_episode(self) -> Any:
        env = self._runner.env.unwrapped.envs[0].unwrapped
        return MultiAgentEpisode(
            self.id_,
            observation_space={agent: env.get_observation_space(agent) for agent in env.possible_agents},
            action_space={agent: env.get_action_space(agent) for agent in env.possible_agents},
            agent_to_module_mapping_fn=self._runner.config.policy_mapping_fn,
        )

    def _apply(self, step: Step) -> None:
        if step.moves is None:
            return self._episode.add_env_reset(observations=step.observations, infos=step.infos)  # type: ignore[no-any-return]
        moves = {agent: decisions.of(place) for agent, (decisions, place) in step.moves.items()}
        self._episode.add_env_step(
            step.observations,
            {agent: action for agent, (action, _) in moves.items()},
            step.rewards,
            step.infos,
            terminateds=step.terminated,
            truncateds=step.truncated,
            extra_model_outputs={agent: outputs for agent, (_, outputs) in moves.items()},
        )

    def _prune(self) -> None:
        self._runner._prune_zero_len_sa_episodes(self._episode)


_OWN = {*Chunk.__slots__, *MultiAgentChunk.__slots__}
