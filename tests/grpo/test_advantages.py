import pytest
from hypothesis import given
from hypothesis import strategies as st

from rllib_envs.grpo.advantages import Trajectory, set_advantages
from rllib_envs.grpo.samples import Sample
from rllib_envs.grpo.settings import Training


def advantages(groups, invalid=(), pages=(), **settings):
    """`pages` has a string for each episode, with a letter for the observation of each turn."""
    pages = iter(pages)
    trajectories = [
        Trajectory(
            number,
            [Sample(()) for _ in rewards],
            rewards,
            [rewards in invalid] * len(rewards),
            list(next(pages, "abc"[: len(rewards)])),
        )
        for number, group in enumerate(groups)
        for rewards in group
    ]
    ties = set_advantages(trajectories, Training(**settings))
    return [sample.advantage for each in trajectories for sample in each.samples], ties


def test_an_episode_is_measured_in_its_groups_standard_deviations():
    values, ties = advantages([[[0, 1], [2], [3, 0]], [[5], [5]]])
    assert (values, ties) == (pytest.approx([-1, -1, 0, 1, 1, 0, 0], abs=1e-3), 0.5)


def test_a_turn_is_measured_against_the_others_that_reached_it():
    values, _ = advantages([[[4], [0, 2], [0, 0, 8]]], advantage="turn", gamma=0.5)
    gaps = [4 - 1.5, 1 - 3, 2 - 4, 2 - 2.5, 4 - 2, 8 - 2]  # the last has only the turn before to go by
    assert [value / values[0] for value in values] == pytest.approx([gap / gaps[0] for gap in gaps])


def test_gigpo_adds_a_turns_lead_over_those_that_saw_the_same():
    groups, pages = [[[0, 8], [0, 0, 0, 8], [0, 2]], [[6], [0]]], ["ab", "abab", "ac", "a", "a"]
    values, _ = advantages(groups, pages=pages, advantage="gigpo", gamma=0.5, scale_advantages=False)
    # The episodes return 8, 8 and 2, so they lead by 2, 2 and -4. Discounted, the returns from page a are
    # 4, 1, 4 and 1, with a mean of 2.5, and those from b are 8, 2 and 8, with a mean of 6. Only one saw c.
    first = [2 + 1.5, 2 + 2, 2 - 1.5, 2 - 4, 2 + 1.5, 2 + 2, -4 - 1.5, -4]
    assert values == [*first, 3 + 3, -3 - 3]  # another group's page a is not compared with these


def test_gigpo_scales_each_part_by_its_own_standard_deviation():
    values, _ = advantages([[[0, 1], [0, 2], [0, 3]]], pages=["ab", "ab", "ac"], advantage="gigpo")
    assert values == pytest.approx([-1 - 1, -1 - 0.5**0.5, 0, 0.5**0.5, 1 + 1, 1], abs=1e-3)


def test_an_invalid_reply_breaks_a_tie():
    values, ties = advantages([[[0.0], [0.0, 0.0]]], invalid=[[0.0, 0.0]])
    assert ties == 0 and values[0] > 0 > values[1]


@given(st.floats(-1e6, 1e6), st.integers(1, 9), st.sampled_from(["group", "turn", "gigpo"]))
def test_equal_returns_teach_nothing(reward, size, kind):
    assert advantages([[[0.0, reward] for _ in range(size)]], advantage=kind) == ([0.0] * 2 * size, 1.0)
