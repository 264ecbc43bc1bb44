"""The manual's tutorials work, and its generated parts are fresh. `python tests/test_docs.py` rewrites them."""

import functools
import importlib
import inspect
import re
import shlex
import subprocess
import textwrap

import pytest
import yaml
from support import PROGRAM, ROOT, install, python

import rllib_envs
from rllib_envs.registry import spec_of, specs
from rllib_envs.utils.imports import import_named

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GENERATED = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


# The reference explains these once, at its top.
COMMON = ("trust", "overrides", "quiet", "address", "checkpoint", "env_kwargs", "env_config", "num_workers")
# These are for the package's own use, though their classes are public.
INTERNAL = ("as_stored", "as_env_config", "load", "load_all", "frozen", "is_declared", "given", "sign")
INTERNAL += ("fallback_reason", "evaluates_late", "share", "learn", "imitate", "replies")


def field_rows(model):
    rows = {}
    for name, field in model.model_fields.items():
        simple = isinstance(field.default, str | int | float | tuple | list) and field.default not in ("", ())
        default = "required" if field.is_required() else f"`{field.default!r}`" if simple else ""
        rows[name] = f"| `{name}` | {default} | {field.description} |\n"
    return rows


def table(headings, rows):
    return (
        f"| {' | '.join(headings)} |\n|{'---|' * len(headings)}\n{''.join(rows.values())}\n" if rows else ""
    )


def new_rows(what, headings, rows_of, env_id, earlier):
    """Leaves out the rows that an env further up the page has."""
    rows, others = rows_of(env_id), {other: rows_of(other) for other in earlier}
    base = min(others, key=lambda other: len(rows.items() ^ others[other].items()), default=None)
    if base is None or len(rows.items() & others[base].items()) < 2:
        return table(headings, rows)
    new = {name: row for name, row in rows.items() if row != others[base].get(name)}
    absent = ", ".join(f"`{name}`" for name in others[base] if name not in rows)
    less, more = absent and f", less {absent}", ". These are new or differ:" if new else "."
    return f"Its {what} are those of `{base}`{less}{more}\n\n{table(headings, new)}"


def observation_table(env_id, agent="0", task=None):
    game, rows, start = spec_of(env_id).make_game({"task": task} if task else {}, 1), {}, 0
    for field in game.observation_fields(int(agent)):
        place = f"{start} to {start + field.size - 1}" if field.size > 1 else start
        steps = [] if field.scale == 1 else [f"times {field.scale:.4g}"]
        if field.offset:
            steps.append(f"{'plus' if field.offset > 0 else 'minus'} {abs(field.offset):.4g}")
        rows[field.name] = f"| {place} | `{field.name}` | {field.meaning} | {', '.join(steps)} |\n"
        start += field.size
    return table(("Index", "Name", "Quantity", "Scaling"), rows)


@functools.cache
def schema_of(env_id):
    return rllib_envs.make(env_id).outcome_schema


def outcome_rows(env_id):
    spec, forms = spec_of(env_id), {bool: "{}_rate", float: "{}_mean"}
    kinds = dict.fromkeys(spec.meanings, float) if spec.task == "replay" else dict(schema_of(env_id))
    kinds |= {name: float for name in spec.shown if name not in kinds and spec.task != "replay"}
    metrics = {name: forms.get(isinstance(kind, type) and kind, "by_{}") for name, kind in kinds.items()}
    return {name: f"| `{form.format(name)}` | {spec.meanings[name]} |\n" for name, form in metrics.items()}


def described(name, value):
    """A public name's part of the reference, from its signature and its docstring."""
    if not callable(value):
        return ""
    function = vars(value).get("__init__") if inspect.isclass(value) else value
    is_own = callable(function) and not getattr(value, "_is_protocol", False)
    given = (
        [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
        if is_own
        else []
    )
    plain = [
        each.replace(
            annotation=each.empty,
            default=each.default
            if re.fullmatch(r"[^<]*", repr(each.default)) or each.default is each.empty
            else ...,
        )
        for each in given
    ]
    call = f"{name}{inspect.Signature(plain)}".replace("Ellipsis", "...") if is_own else name
    text = re.sub(r"\n {8}", " ", inspect.cleandoc(value.__doc__))
    text = re.sub(r"^ {4}(\**\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^Args:\n", "", text.replace("Raises:\n", "It raises:\n\n"), flags=re.MULTILINE)
    text = re.sub(
        rf"^- `({'|'.join(COMMON)})`: (?!Changes to its|verl-agent's).*\n?", "", text, flags=re.MULTILINE
    )
    members = [
        f"- `{key}`: {' '.join(member.__doc__.split(chr(10) * 2)[0].split())}\n"
        for key, member in (vars(value).items() if inspect.isclass(value) else ())
        if not key.startswith("_")
        and key not in INTERNAL
        and (inspect.isfunction(member) or isinstance(member, property))
        and member.__doc__
        and getattr(getattr(member, "fget", member), "__module__", "").startswith("rllib_envs")
        and not any(
            hasattr(base, key) and not base.__module__.startswith("rllib_envs") for base in value.__bases__
        )
    ]
    methods = f"Its members include:\n\n{''.join(members)}\n" if members else ""
    signature = textwrap.fill(f"{'class ' * inspect.isclass(value)}{call}", 100, subsequent_indent="    ")
    shown = f"```text\n{signature}\n```\n\n" if is_own else ""
    return f"### `{name}`\n\n{shown}{text.strip()}\n\n{methods}"


def reference(package):
    module = importlib.import_module(package)
    return "".join(described(name, getattr(module, name)) for name in sorted(module.__all__, key=str.lower))


def generated(name, earlier):
    if name.startswith("api:"):
        return reference(name.removeprefix("api:"))
    if name.startswith("observation:"):
        return observation_table(*name.split(":")[1:])
    if name not in specs():
        return table(("Field", "Default", "Meaning"), field_rows(import_named(f"rllib_envs.{name}")))
    spec, about = spec_of(name), ""
    if spec.game:
        env = rllib_envs.make(name)
        seen, acted = (
            s[env.possible_agents[0]] if spec.multi_agent else s
            for s in (env.observation_space, env.action_space)
        )
        about = f"By default, observations are `{seen}` and actions `{acted}`.\n\n"
    if spec.task != "outcome":
        about += new_rows("metrics", ("Metric", "Meaning"), outcome_rows, name, earlier)
    headings = "Argument", "Default", "Meaning"
    return about + new_rows(
        "arguments", headings, lambda each: field_rows(spec_of(each).settings), name, earlier
    )


def refreshed(text):
    def part(match):
        earlier = [each[2] for each in GENERATED.finditer(text, 0, match.start()) if each[2] in specs()]
        return f"{match[1]}\n{generated(match[2], earlier).strip()}\n\n{match[3]}"

    return GENERATED.sub(part, text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_are_fresh_and_links_lead_somewhere(page):
    text = page.read_text()
    assert text == refreshed(text), "run: python tests/test_docs.py"
    assert all((page.parent / target).exists() for target in re.findall(r"\]\((?!http)([^)#]+)", text))


WORKED = [ROOT / "docs/write-a-task.md", ROOT / "docs/ci.md"]  # whose commands are really run


def blocks(language, pages=None):
    texts = [page.read_text() for page in pages or PAGES if pages or page not in WORKED]
    return [code for text in texts for code in re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)]


def test_every_env_has_its_generated_part():
    told_in_prose = {
        "ReplayMultiAgent-v0",
        "NegotiationText-v0",
        "NegotiationDuelText-v0",
        "NegotiationDuelText-v1",
    }
    assert set(specs()) - told_in_prose <= {
        match[2] for page in PAGES for match in GENERATED.finditer(page.read_text())
    }


def write_named_files(folder, pages=None):
    """A block that starts with `# NAME` is a file that other examples use."""
    for code in blocks("python", pages) + blocks("toml", pages):
        if named := re.match(r"# ([\w/-]+\.(py|toml))\n", code):
            (folder / named[1]).parent.mkdir(exist_ok=True)
            (folder / named[1]).write_text(code)


def run_lines(lines, **options):
    outputs = []
    for line in lines:
        name, *arguments = shlex.split(line)
        done = subprocess.run(
            [PROGRAM.with_name(name), *arguments], capture_output=True, text=True, **options
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        outputs.append(done.stdout)
    return "".join(outputs)


@pytest.mark.slow
def test_the_task_that_the_manual_writes_installs_and_learns(tmp_path):
    (source := tmp_path / "source").mkdir()
    write_named_files(source, WORKED[:1])
    (entry,) = re.findall(r"Add `(.*?)` to the entry points", WORKED[0].read_text())
    (project := source / "pyproject.toml").write_text(
        project.read_text().replace('TASK"\n', f'TASK"\n{entry}\n')
    )
    options = install(source, tmp_path / "site")
    python("from rllib_envs.testing import check_task; check_task('haggle')", **options)
    output = run_lines("".join(blocks("sh", WORKED[:1])).splitlines(), cwd=source, **options)
    assert (
        "1 passed" in output and "NewsvendorText-v0" in output and "Paired against mean_demand: +" in output
    )
    assert "Haggle-v0" in output and "Days sold out" in (source / "runs/newsvendor/report.html").read_text()


@pytest.mark.slow
def test_the_manuals_ci_job_passes(tmp_path):
    write_named_files(tmp_path, [ROOT / "docs/extending.md", WORKED[1]])
    (shell,), (job,) = blocks("sh", WORKED[1:]), blocks("yaml", WORKED[1:])
    (steps,) = (each["steps"] for each in yaml.safe_load(job)["jobs"].values())
    _, *lines = (step["run"] for step in steps if "run" in step)  # the first installs
    output = run_lines([*shell.splitlines(), *lines], cwd=tmp_path)
    assert "3 passed" in output and "Paired against runs/released" in output
    assert (tmp_path / steps[-1]["with"]["path"]).is_file()


@pytest.mark.slow
def test_the_site_builds_and_can_be_read_and_searched_from_disk(tmp_path, browser):
    run_lines([f"mkdocs build --strict --site-dir {shlex.quote(str(tmp_path))}"], cwd=ROOT)
    assert (
        "<table>" in (tmp_path / "glossary.html").read_text()
        and 'id="ppo_config"' in (tmp_path / "api.html").read_text()
    )
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    cut_off = "[...document.querySelectorAll('table')].filter(t => t.parentNode.scrollWidth > t.parentNode.clientWidth + 1)"
    for file in sorted(tmp_path.glob("[a-z]*.html")):
        page.goto(file.as_uri())
        assert page.evaluate(f"{cut_off}.map(table => table.innerText.slice(0, 60))") == [], file.name
    page.get_by_placeholder("Search docs").first.fill("--watch")
    page.keyboard.press("Enter")
    page.locator("#mkdocs-search-results a[href^='dashboard.html']").first.click()
    assert "--watch" in page.inner_text("body")


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(refreshed(path.read_text()))
