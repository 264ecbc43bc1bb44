import random

import gem
import pytest
from episodes import ENVS, metrics_of, played, snippet
from gem.wrappers.wrapper_factory import get_wrapper_fns

from rllib_envs import InputError, trainers


@pytest.mark.parametrize("env_id", ENVS)
def test_episodes_equal_the_envs_own(env_id):
    env = gem.make(trainers.for_gem(env_id))
    for seed in range(20):
        (turns, outcome), (shown, _) = played(env_id, seed), env.reset(seed)
        for observation, reply, reward in turns:
            assert shown == observation
            shown, paid, terminated, truncated, info = env.step(reply)
            assert paid == reward
        assert (terminated or truncated) and info["metrics"] == metrics_of(outcome)


@pytest.mark.parametrize("async_mode", [False, True])
@pytest.mark.parametrize("env_id", ENVS)
def test_wrapped_vector_envs_play_their_seeds_and_go_on(env_id, async_mode):
    wrappers = get_wrapper_fns("concat,episode_tracking")
    envs = gem.make_vec([trainers.for_gem(env_id)] * 2, wrappers, seed=4, async_mode=async_mode)
    envs.reset()
    for copy in range(2):
        turns, outcome = played(env_id, 4 + copy)
        for _, reply, reward in turns:
            _, paid, _, _, (info,) = envs.step({copy: reply})
            assert paid.tolist() == [reward]
        assert info["prev_ep_metrics"] == metrics_of(outcome)


def test_the_manuals_snippet_runs():
    names = {}
    exec(snippet("GEM"), names)
    assert len(names["rewards"]) == 4


def test_copies_of_a_gem_env_play_its_episodes_and_leave_the_global_generator_alone():
    env_id, theirs = "game:GuessTheNumber-v0-hard", []
    for seed in range(5):
        env = gem.make(env_id)
        theirs.append([env.reset(seed), *(env.step(f"\\boxed{{{guess}}}") for guess in (10, 25))])
    before, copies = random.getstate(), [trainers.from_gem(env_id) for _ in theirs]
    steps = [[copy.reset(seed=seed) for seed, copy in enumerate(copies)]]
    steps += [[copy.step(f"\\boxed{{{guess}}}") for copy in copies] for guess in (10, 25)]
    for ours, episode in zip(zip(*steps, strict=True), theirs, strict=True):
        assert list(ours) == [(f"{text}\n\n{rest[-1]['suffix']}", *rest) for text, *rest in episode]
    assert random.getstate() == before
    with pytest.raises(InputError, match="did you mean"):
        trainers.from_gem("game:GuessTheNumber")
