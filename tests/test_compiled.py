"""Numba's cache notices a change in what a compiled function takes from another file."""

import pytest
from support import python

HEADER = "from rllib_envs.core.compiled import compiled\n"


@pytest.mark.slow
def test_a_changed_constant_or_callee_is_compiled_again(tmp_path):
    (tmp_path / "outer.py").write_text(
        f"{HEADER}import inner\n@compiled\ndef f(x): return inner.g(x) + inner.N\n"
    )
    for factor, constant in [(2, 1), (2, 50), (300, 50)]:
        (tmp_path / "inner.py").write_text(
            f"{HEADER}N = {constant}\n@compiled\ndef g(x): return x * {factor}\n"
        )
        assert python("import outer; print(outer.f(1))", cwd=tmp_path).split()[-1] == str(factor + constant)
