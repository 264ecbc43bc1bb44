import pytest

from rllib_envs import InputError
from rllib_envs.registry import spec_of, specs
from rllib_envs.text import build_text_envs

ACCEPT = '<action>{"move_type": "accept"}</action>'


@pytest.mark.parametrize("env_id", [e.id for e in specs().values() if e.is_text and not e.multi_agent])
def test_a_group_shares_its_start_and_hidden_state(env_id):
    envs, spec = build_text_envs(env_id, seed=1, env_num=3, group_n=2), spec_of(env_id)
    first, _ = envs.reset()
    assert first[::2] == first[1::2] and len(set(first)) > 1
    assert first == build_text_envs(env_id, seed=1, env_num=3, group_n=2).reset()[0] != envs.reset()[0]
    assert not any(info["is_action_valid"] for info in envs.step(["no idea"] * 6)[3])
    envs.reset()  # one move may have ended the episode
    members = envs._workers[0].envs
    script = spec.load_baselines()[
        {"compression": "bz2", "sourcing": "equilibrium"}.get(spec.task, "oracle")
    ](members[0])
    texts, rewards, dones, infos = envs.step([script(env) for env in members])
    assert (texts[::2], rewards[::2], dones[::2]) == (texts[1::2], rewards[1::2], dones[1::2])
    assert all(info["is_action_valid"] for info in infos)


def test_an_env_that_is_done_earns_nothing_more(ray_cluster):
    steps = []
    for workers in (0, 1):
        envs = build_text_envs("NegotiationText-v0", env_num=8, group_n=2, num_workers=workers)
        envs.reset()
        steps.append([envs.step([ACCEPT] * 16)[1:] for _ in range(2)])
        envs.close()
    (rewards, dones, infos), (later, still, after) = steps[0]
    assert [step[:2] for step in steps[0]] == [step[:2] for step in steps[1]]
    assert [info["won"] for info in infos] == dones == still == [info["won"] for info in after]
    assert sum(rewards) > 0 == sum(later)


def test_validation_uses_the_test_split():
    envs = build_text_envs("CompressionCode-v1", env_num=10, is_train=False)
    held_out = {info["observation"]["essay_id"] for info in envs.reset()[1]}
    trained = {
        info["observation"]["essay_id"]
        for info in build_text_envs("CompressionCode-v1", env_num=60).reset()[1]
    }
    assert not held_out & trained
    with pytest.raises(InputError, match="not a single-agent text env"):
        build_text_envs("Negotiation-v0")
