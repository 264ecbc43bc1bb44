"""A text env's episodes as chats, for supervised fine-tuning and few-shot prompts."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rllib_envs.adapters.episodes import EnvEpisodes, Episode
from rllib_envs.core.episodes import play_episodes
from rllib_envs.core.policy import Policy
from rllib_envs.core.streams import derive_seed
from rllib_envs.experiments.errors import EvaluationFailed
from rllib_envs.experiments.evaluation.env_setup import EnvSetup
from rllib_envs.text.chat import Prompting, assistant_message
from rllib_envs.text.turns import Turn

FILE, FORMAT = "messages.jsonl", 1
_AT_ONCE = 16


def write_messages(
    folder: Path, setup: EnvSetup, policies: Sequence[Policy], agent: str | None, count: int, seed: int
) -> int:
    """The policies take episodes in turn. The file appears only once it is whole."""
    unfinished = folder / f".{FILE}.unfinished"
    try:
        with unfinished.open("w", encoding="utf-8") as file:

            def begin(env: Any, number: int) -> Episode:
                return Episode(env, number, derive_seed("record", seed, number) % 2**31)

            def keep(episode: Episode) -> None:
                if episode.failure:
                    raise EvaluationFailed(f"episode {episode.number} was cut short: {episode.failure}")
                file.writelines(
                    json.dumps(line) + "\n" for line in _lines(episode, agent, setup.experiment.prompt)
                )

            for place, policy in enumerate(policies):
                with EnvEpisodes(
                    setup.make_env, begin, range(place, count, len(policies)), _AT_ONCE, keep
                ) as episodes:
                    play_episodes(episodes, policy)
        unfinished.rename(folder / FILE)
    finally:
        unfinished.unlink(missing_ok=True)
    return count


def _lines(episode: Episode, agent: str | None, prompting: Prompting) -> Iterator[dict[str, Any]]:
    """A line for each turn, or with history for the whole episode: what the model would be sent, and the reply."""
    places = [place for place, step in enumerate(episode.steps) if step["agent"] == agent]
    for span in [places] * bool(places) if prompting.history else [[place] for place in places]:
        *earlier, (observation, reply) = (
            (episode.steps[p]["observation"], episode.steps[p]["reply"]) for p in span
        )
        messages = prompting.messages(Turn("", agent, observation, tuple(earlier), {}))
        yield {
            "version": FORMAT,
            "messages": [*messages, assistant_message(reply)],
            "episode": episode.number,
            "return": episode.returns[agent],
            "valid": episode.invalid_steps.isdisjoint(span),
        }
