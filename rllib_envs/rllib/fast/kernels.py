"""Compiling the fast path's loops before their first call."""

from typing import Any

from numba.core import sigutils

from rllib_envs.rllib.fast import blocks, categorical, connector, layers, loss, rollout, sgd

_ROW, _ROWS, _INDEX, _INDICES = "f4[::1]", "f4[:,::1]", "i8[::1]", "i8[:,::1]"
_FLAGS, _REWARDS = "b1[::1]", "f8[:,::1]"

SIGNATURES: dict[Any, tuple[str, ...]] = {
    layers.forward: (_ROWS, _ROWS, _ROW, "i8", _ROWS),
    layers.backward: (_ROWS, _ROWS, _ROWS, "i8", _ROWS, _ROW),
    categorical._below_greatest: (_ROWS, _INDEX),
    categorical._normalise: (_ROWS, _ROWS, _INDEX),
    categorical._invert_cdf: (_ROWS, _INDEX, _ROWS),
    categorical._log_probability: (_ROWS, _INDEX, _INDICES),
    rollout._account: (_INDEX, _REWARDS, _FLAGS, _REWARDS, _INDICES, _INDEX),
    blocks._link: ("i8", _INDEX, _REWARDS, _FLAGS, _FLAGS),
    blocks.renumber: (_INDEX, _INDEX),
    connector._advantages: (_ROW, _ROW, _INDEX, "f8", "f8"),
    loss.policy_gradient: (_ROWS, _ROWS, _INDEX, _INDICES, _ROW, _ROW, "f8", "f8"),
    loss.value_gradient: (_ROW, _ROW, "f8", "f8"),
    sgd._adam: (*[_ROW] * 5, *["f8"] * 5),
}


def compile_for_choices() -> None:
    """Those that a plain network with discrete actions uses."""
    for function, kinds in SIGNATURES.items():
        if hasattr(function, "compile"):  # else Numba is switched off
            function.compile(
                sigutils.normalize_signature(f"({', '.join(kinds)})")[0]
            )  # a call's key in the cache
