"""GRPO's env runner. It plays whole episodes from given seeds, with the loop that evaluation uses."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import gymnasium as gym
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.framework import get_device

from rllib_envs import registry
from rllib_envs.adapters.episodes import EnvEpisodes, Episode
from rllib_envs.core.episodes import play_episodes
from rllib_envs.core.policy import Agent, MultiAgentPolicy, Policy
from rllib_envs.core.streams import SEEDS, derive_seed
from rllib_envs.grpo.episodes import TRAJECTORIES, ModelEpisode, naming_env_errors
from rllib_envs.grpo.policy import Imitated, RandomValidReplies, SampledReply
from rllib_envs.grpo.samples import Sample
from rllib_envs.grpo.settings import Decoding, Training
from rllib_envs.grpo.workers import PolicyOnLearners
from rllib_envs.rllib.compat.private import tune_env_creator
from rllib_envs.text.env import TextEnv, text_spaces
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.imports import import_named
from rllib_envs.utils.terminal import say_once

if TYPE_CHECKING:
    from rllib_envs.grpo.config import GRPOConfig

Env: TypeAlias = gym.Env[str, object]
Start: TypeAlias = tuple[int, int]  # an episode's number, which seeds the model's draws, and the env's seed


class GroupRunner(SingleAgentEnvRunner):
    """With several agents, an RLlib episode has the turns and rewards of those that the model plays."""

    evaluates_fairly = True  # with any number of envs
    remote_learners: LearnerGroup | None = None  # if set, they sample the model's replies

    def __init__(self, *, config: "GRPOConfig", **arguments: object) -> None:
        self.settings: Training = config.training_settings()
        self._envs: list[Env] = []
        self._starts: Sequence[Start] | None = None
        self._calls = itertools.count()
        super().__init__(config=config, **arguments)

    def make_env(self) -> None:
        self.stop()
        self._envs = [self._new_env()]
        self.env, self.num_envs = self._envs[0], self.config.num_envs_per_env_runner
        spaces = getattr(self.env, "action_spaces", None) or {None: self.env.action_space}
        if not all(isinstance(space, gym.spaces.Text) for space in spaces.values()):
            raise InputError(f"GRPO trains on text envs, and {self.config.env} takes {self.env.action_space}")
        self._run_callbacks("on_environment_created", env=self.env.unwrapped, env_context=self._context())

    def make_module(self) -> None:
        if not self.worker_index and not self.config.num_learners:  # it shares the learner's model
            self._device = get_device(self.config, self.config.num_gpus_per_learner)
        super().make_module()

    def get_spaces(self) -> dict[str, tuple[gym.spaces.Text, gym.spaces.Text]]:
        return dict.fromkeys((INPUT_ENV_SPACES, INPUT_ENV_SINGLE_SPACES, DEFAULT_MODULE_ID), text_spaces())

    def assert_healthy(self) -> None:
        assert self.env is not None

    def stop(self) -> None:
        while self._envs:
            self._envs.pop().close()  # type: ignore[no-untyped-call]

    def _run_callbacks(self, hook: str, **arguments: object) -> None:
        functions = getattr(self.config, f"callbacks_{hook}")
        make_callback(
            hook,
            self._callbacks,
            functions,
            kwargs=arguments | {"env_runner": self, "metrics_logger": self.metrics},
        )

    def sample_from(self, starts: Sequence[Start]) -> list[SingleAgentEpisode]:
        """Episodes with one env seed are a group."""
        self._starts = starts
        try:
            return list(self.sample(explore=True))
        finally:
            self._starts = None

    def greedy_seats(self) -> dict[Agent, Policy]:
        """Each agent's policy, as in evaluation."""
        return dict.fromkeys(self._seats, self._policy(self.settings.decoding(False))) | self._opponents

    def demonstrations(self, teacher: str | None, starts: Sequence[Start]) -> list[Sample]:
        """The valid replies of a policy, or with None random ones, as if the model had written them."""
        model = self.module.policy(self.settings.decoding(explore=True))
        imitated = Imitated(self._resolve(teacher, self._seats) if teacher else RandomValidReplies(), model)
        played = self._play(imitated, starts, with_callbacks=False)
        valid = [
            sample
            for episode in played
            for trajectory in episode.custom_data[TRAJECTORIES]
            for sample, invalid in zip(trajectory.samples, trajectory.invalid, strict=True)
            if not invalid
        ]
        self._increase_sampled_metrics(sum(map(len, played)), 0)
        return valid

    def _sample(
        self,
        *,
        num_timesteps: int | None = None,
        num_episodes: int | None = None,
        explore: bool,
        random_actions: bool = False,
        force_reset: bool = False,
    ) -> list[SingleAgentEpisode]:
        starts = self._starts
        if starts is None:
            if num_episodes is None:
                raise InputError("GRPO plays whole episodes, so ask for episodes, and not timesteps")
            # Evaluation always plays the same episodes, so that scores are paired and prompts are cached.
            call = "validation" if self.config.in_evaluation else (self.config.seed, next(self._calls))
            starts = [(n, derive_seed(call, self.worker_index, n) % SEEDS) for n in range(num_episodes)]
        seed = derive_seed(self.config.seed, self._starts is None and next(self._calls))
        policy = self._policy(self.settings.decoding(explore, seed))
        episodes = self._play(policy, starts, with_callbacks=True)
        self._done_episodes_for_metrics.extend(episodes)
        self._increase_sampled_metrics(sum(map(len, episodes)), len(episodes))
        return episodes

    def _policy(self, decoding: Decoding) -> Policy:
        if self.remote_learners is not None:
            return PolicyOnLearners(self.remote_learners, decoding)
        policy: Policy = self.module.policy(decoding)
        return policy

    def _play(
        self, policy: Policy, starts: Sequence[Start], with_callbacks: bool
    ) -> list[SingleAgentEpisode]:
        seeds, ended, failures = dict(starts), list[ModelEpisode](), collections.Counter[str]()

        def begin(env: Env, number: int) -> Episode:
            is_ordered = self.config.in_evaluation and not self.config.num_env_runners
            options = env.evaluation_options(number) if is_ordered and isinstance(env, TextEnv) else None
            return ModelEpisode(
                env,
                number,
                seeds[number],
                options,
                self._seats,
                self._on_episode_event if with_callbacks else lambda *_: None,
            )

        def end(episode: Episode) -> None:
            if episode.failure:
                failures[episode.failure] += 1
            elif isinstance(episode, ModelEpisode):
                ended.append(episode)

        seats = dict.fromkeys(self._seats, policy) | self._opponents
        copies = self._copies()
        # The envs are kept for the next call, so this is never closed.
        episodes = EnvEpisodes(lambda: next(copies), begin, seeds, self.num_envs, end)
        with self._releasing_sessions():
            play_episodes(episodes, MultiAgentPolicy(seats))
        if failures and not ended:
            raise InputError(f"no episode could be played: {failures.most_common(1)[0][0]}")
        for cause in failures:
            say_once(f"some episodes are left out of training, because {cause}. See unscored_episodes.")
        self.metrics.log_value("unscored_episodes", len(starts) - len(ended), reduce="sum")
        if with_callbacks and (replies := [reply for episode in ended for reply in episode.replies]):
            self._log_replies(replies)
        return [each.logged for each in sorted(ended, key=lambda episode: episode.number)]

    def _log_replies(self, replies: Sequence[SampledReply]) -> None:
        if cut_off := sum(reply.is_cut_off for reply in replies):
            say_once(
                f"some replies were cut off at {self.settings.max_tokens} tokens, and are invalid; "
                f"see replies_cut_off, and raise training.max_tokens if they should not be."
            )
        self.metrics.log_value("replies_cut_off", cut_off, reduce="sum")
        for name, side in (("prompt_tokens", 0), ("completion_tokens", 1)):
            self.metrics.log_value(name, sum(reply.tokens[side] for reply in replies), reduce="sum")

    def _on_episode_event(self, hook: str, episode: ModelEpisode) -> None:
        more: dict[str, object] = {"prev_episode_chunks": []} if hook == "on_episode_end" else {}
        place = episode.number % self.num_envs
        self._run_callbacks(
            hook, episode=episode.logged, env=episode.env, rl_module=self.module, env_index=place, **more
        )

    def _copies(self) -> Iterator[Env]:
        for place in itertools.count():
            if place == len(self._envs):
                self._envs.append(self._new_env())
            yield self._envs[place]

    @contextlib.contextmanager
    def _releasing_sessions(self) -> Iterator[None]:
        """A server has few sessions, and evaluation needs them too."""
        try:
            yield
        finally:
            spec = registry.find_spec(self.config.env)
            if spec and spec.parse(self.config.env_config).uses_server():
                self.stop()

    def _context(self) -> EnvContext:
        return EnvContext(self.config.env_config, self.worker_index or 0, num_workers=self.num_workers)

    def _new_env(self) -> Any:
        env, arguments = self.config.env, self._context()
        if spec := registry.find_spec(env):
            return registry.make(spec.id, **arguments)
        creator = tune_env_creator(env) if isinstance(env, str) else env
        with naming_env_errors():
            return creator(arguments) if creator else gym.make(env, **arguments)

    @functools.cached_property
    def _seats(self) -> list[Agent]:
        """The model plays these agents."""
        spec = registry.find_spec(self.config.env)
        return self.settings.seats(getattr(self.env, "possible_agents", [None]), spec.roles if spec else {})

    @functools.cached_property
    def _opponents(self) -> dict[Agent, Policy]:
        others = [agent for agent in getattr(self.env, "possible_agents", ()) if agent not in self._seats]
        return dict.fromkeys(others, self._resolve(str(self.settings.opponent), others)) if others else {}

    def _resolve(self, name: str, agents: Sequence[Agent]) -> Policy:
        policy: Policy = import_named(self.config.policy_resolver)(name, self.config, agents)
        return policy
