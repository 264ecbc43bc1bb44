"""What is said beside a score, under each protocol."""

from rllib_envs.tasks.webshop.goals import VERL_BATCH, VERL_EPISODES, goals_of, verl_draws
from rllib_envs.tasks.webshop.session import ShopArguments

_ITERATIONS, _GROUPS = 150, 16  # verl-agent's published training, whose seed is 0
_PUBLISHED_GOALS = 6910


def unseen_products(arguments: ShopArguments) -> str:
    return (
        'Training with split_by="product" plays none of these products. '
        "verl-agent and build_webshop_envs train on them, unless the latter is given that."
    )


def overlap(arguments: ShopArguments) -> tuple[int, int]:
    """How many of the validation draws verl-agent's training plays, and how many share a product with one."""
    catalogue = arguments.load_goals().catalogue

    def played(seed: int, split: str, workers: int, count: int) -> list[tuple[int, int]]:
        shuffles = [goals_of(catalogue, arguments.goals, seed + n, seed + n) for n in range(workers)]
        indices = shuffles[0].split(split, "goal")
        draws = verl_draws(seed, len(indices), workers, count)
        return [shuffles[n % workers].identity(int(indices[draw])) for n, draw in enumerate(draws)]

    trained = dict(played(0, "train", _GROUPS, _ITERATIONS * _GROUPS))
    products, validated = (
        set(trained.values()),
        played(arguments.shuffle_seed, "test", VERL_BATCH, VERL_EPISODES),
    )
    return sum(goal in trained for goal, _ in validated), sum(product in products for _, product in validated)


def verl_agent(arguments: ShopArguments) -> str:
    goals, (same, alike) = arguments.load_goals(), overlap(arguments)
    note = (
        f"verl-agent's training plays {same} of its {VERL_EPISODES} validation goals, "
        f"and the products of {alike}."
    )
    if goals.catalogue.generated or goals.size != _PUBLISHED_GOALS:
        return f"These are not the official 1,000 products, so no published score compares. {note}"
    return note
