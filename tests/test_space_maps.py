"""Any space is played within itself."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from rllib_envs import InputError
from rllib_envs.adapters.space_maps import ActionMap, Layout, SpaceMap
from rllib_envs.core.outcomes import Tally, as_columns, joint_outcome

CHOICES = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 3), start=st.integers(-2, 2)),
    st.sampled_from(
        [
            spaces.MultiBinary(2),
            spaces.MultiBinary([1, 2]),
            spaces.MultiDiscrete([2, 3], start=[-1, 4]),
            spaces.MultiDiscrete([[2], [2]]),
            spaces.Box(-1, 1, (1,), np.int8),
        ]
    ),
)
REALS = st.sampled_from([spaces.Box(-3, 5, shape) for shape in [(), (2,), (2, 2), (3, 5, 5)]])


def nested(leaves):
    def join(parts):
        some = st.lists(parts, min_size=1, max_size=2)
        return some.map(spaces.Tuple) | some.map(lambda each: spaces.Dict([*zip("za", each, strict=False)]))

    return st.recursive(leaves, join, max_leaves=3)


@given(nested(CHOICES | REALS), st.booleans(), st.booleans())
def test_whatever_a_module_chooses_is_in_the_envs_space(space, is_flat, flatten):
    actions = ActionMap.of(space, Layout(flat_actions=is_flat, flatten=flatten))
    actions.space.seed(0)
    assert all(actions.decode(actions.space.sample()) in space for _ in range(5))


@given(nested(CHOICES), st.integers(0, 99))
def test_flat_and_factored_actions_reach_each_choice_once_and_mask_the_same(space, seed):
    flat, factored = (ActionMap.of(space, Layout(flat_actions=each)) for each in (True, False))
    parts = list(itertools.product(*map(range, factored.sizes)))
    joined = [spaces.flatten(space, flat.decode(number)).tolist() for number in range(flat.space.n)]
    assert len(set(map(tuple, joined))) == len(parts)
    apart = (factored.decode(np.reshape(each, factored.space.shape)[()]) for each in parts)
    assert joined == [spaces.flatten(space, each).tolist() for each in apart]
    mask = np.random.default_rng(seed).integers(2, size=sum(flat.sizes))
    mask[np.cumsum(flat.sizes) - 1] = 1  # each part has to allow something
    flags = factored.by_part(mask)
    assert flat.module_flags(mask).tolist() == [all(map(np.ndarray.item, flags, each)) for each in parts]


@given(nested(CHOICES | REALS))
def test_flattening_keeps_gymnasiums_order_and_any_layout_its_numbers(space):
    space.seed(0)
    seen, acted = space.sample(), spaces.Discrete(2)
    expected = spaces.flatten(space, seen).astype(np.float32)
    assert SpaceMap.of(space, acted, Layout(flatten=True)).features(seen).tolist() == expected.tolist()
    arranged = SpaceMap.of(space, acted, Layout(frames=3))
    stacked = arranged.stacked(None, arranged.features(seen))
    assert stacked in arranged.observation_space and not stacked[: 2 * len(expected)].any()
    assert sorted(stacked[2 * len(expected) :]) == sorted(expected)


def test_what_no_module_can_play_is_refused_by_name():
    with pytest.raises(InputError, match=r"Text.* is neither"):
        ActionMap.of(spaces.Dict(say=spaces.Text(5)), Layout())
    with pytest.raises(InputError, match="limit is 65,536"):
        ActionMap.of(spaces.MultiBinary(17), Layout(flat_actions=True))
    with pytest.raises(InputError, match="not a fixed set of numbers"):
        SpaceMap.of(spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(2), Layout())
    with pytest.raises(InputError, match="has 3 flags"):
        ActionMap.of(spaces.Discrete(2), Layout()).by_part(np.ones(3))


def test_a_flag_that_agents_differ_in_is_their_share_of_it():
    episodes = [{"a": {"won": True}, "b": {"won": False}}, {"a": {"won": False}, "b": {"won": False}}]
    for kept, expected in ((episodes[:1], (1, 0, 0.5)), (episodes, (0.5, 0, 0.25))):
        (tally := Tally()).add(as_columns([*map(joint_outcome, kept)]), len(kept))
        assert tuple(map(tally.metrics().get, ("a_won_rate", "b_won_rate", "won_rate"))) == expected
