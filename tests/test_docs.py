"""The manual's examples run, and its generated tables are fresh. `python tests/test_docs.py` rewrites them."""

import re

import pytest
from support import ROOT, python

import rllib_envs
from rllib_envs.registry import ENTRIES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GENERATED = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def fields_table(model, heading):
    rows = [f"| {heading} | Default | Meaning |", "|---|---|---|"]
    for name, field in model.model_fields.items():
        simple = isinstance(field.default, str | int | float | tuple) and field.default not in ("", ())
        default = "required" if field.is_required() else f"`{field.default!r}`" if simple else ""
        rows.append(f"| `{name}` | {default} | {field.description} |")
    return "\n".join(rows) + "\n"


def generated(name):
    if name not in ENTRIES:
        return fields_table(ENTRIES["Replay-v0"].load(name), "Field")
    entry, about = ENTRIES[name], ""
    if entry.group not in ("replay", "outcome"):
        env = rllib_envs.make(name)
        seen, acted = (
            s["buyer"] if entry.multi_agent else s for s in (env.observation_space, env.action_space)
        )
        outcome = ", ".join(f"`{key}`" for key in env.outcome_schema)
        about = f"By default, observations are `{seen}` and actions `{acted}`.\n\nOutcome: {outcome}.\n\n"
    return about + fields_table(entry.load(entry.arguments), "Argument")


def refreshed(text):
    return GENERATED.sub(lambda match: match[1] + generated(match[2]) + match[3], text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_are_fresh_and_links_lead_somewhere(page):
    text = page.read_text()
    assert text == refreshed(text), "run: python tests/test_docs.py"
    assert all((page.parent / target).exists() for target in re.findall(r"\]\((?!http)([^)#]+)", text))


def test_every_example_runs(tmp_path):
    examples = [
        code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    assert len(examples) > 3
    # One Ray for all of them: an example's own `local_ray` reuses it.
    runner = "from rllib_envs.experiments import local_ray\nwith local_ray():\n"
    runner += f"    for code in {examples!r}: exec(code, {{}})"
    python(runner, cwd=tmp_path)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(refreshed(path.read_text()))
