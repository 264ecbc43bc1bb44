"""How one side of a bargain gives ground, as a share of all that it could give.

These are the two classes of tactic that Faratin, Sierra and Jennings described in 1998.
"""

from rllib_envs.core.compiled import compiled


@compiled
def by_clock(elapsed: float, depth: float, exponent: float) -> float:
    """What has been given once this share of the time has gone. It reaches `depth` at the deadline.

    Above an exponent of 1 it comes late (Boulware), and below 1 early (Conceder).
    """
    return float(depth * min(elapsed, 1.0) ** exponent)


@compiled
def in_return(received: float, gift: float, reciprocity: float) -> float:
    """What has been given once the other side has given this much. A reciprocity of 1 is tit for tat.

    The `gift` comes first, since two sides that only answer each other would never move.
    """
    return gift + reciprocity * max(received, 0.0)
