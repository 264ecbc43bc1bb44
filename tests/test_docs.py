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
from support import PROGRAM, ROOT, install

import rllib_envs
from rllib_envs.registry import spec_of, specs
from rllib_envs.utils.imports import import_named

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GENERATED = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def fields_table(model, heading):
    rows = [f"| {heading} | Default | Meaning |", "|---|---|---|"]
    for name, field in model.model_fields.items():
        simple = isinstance(field.default, str | int | float | tuple | list) and field.default not in ("", ())
        default = "required" if field.is_required() else f"`{field.default!r}`" if simple else ""
        rows.append(f"| `{name}` | {default} | {field.description} |")
    return "\n".join(rows) + "\n"


def observation_table(env_id, agent="0", task=None):
    game, rows, start = spec_of(env_id).make_game({"task": task} if task else {}, 1), [], 0
    for field in game.observation_fields(int(agent)):
        place = f"{start} to {start + field.size - 1}" if field.size > 1 else start
        rows.append(
            f"| {place} | `{field.name}` | {field.meaning} | {field.scale:.4g} | {field.offset + 0:.4g} |\n"
        )
        start += field.size
    return "| Index | Name | Quantity | Scale | Offset |\n|---|---|---|---|---|\n" + "".join(rows)


@functools.cache
def schema_of(env_id):
    return rllib_envs.make(env_id).outcome_schema


def outcomes_of(spec):
    kinds = {name: kind if kind in (bool, float) else str for name, kind in schema_of(spec.id).items()}
    return kinds | {name: float for name in spec.shown if name not in kinds}


def outcomes_table(spec, kinds):
    forms = {bool: "{}_rate", float: "{}_mean", str: "by_{}"}
    rows = (
        f"| `{name}` | `{forms[kind].format(name)}` | {spec.meanings[name]} |\n"
        for name, kind in kinds.items()
    )
    return "| Outcome | Metric | Meaning |\n|---|---|---|\n" + "".join(rows) + "\n"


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
    members = [
        f"- `{key}`: {' '.join(member.__doc__.split(chr(10) * 2)[0].split())}\n"
        for key, member in (vars(value).items() if inspect.isclass(value) else ())
        if not key.startswith("_")
        and (inspect.isfunction(member) or isinstance(member, property))
        and member.__doc__
        and getattr(getattr(member, "fget", member), "__module__", "").startswith("rllib_envs")
        and not any(
            hasattr(base, key) and not base.__module__.startswith("rllib_envs") for base in value.__bases__
        )
    ]
    methods = f"Its methods and properties include:\n\n{''.join(members)}\n" if members else ""
    signature = textwrap.fill(f"{'class ' * inspect.isclass(value)}{call}", 100, subsequent_indent="    ")
    return f"### `{name}`\n\n```text\n{signature}\n```\n\n{text}\n\n{methods}"


def reference(package):
    module = importlib.import_module(package)
    return "".join(described(name, getattr(module, name)) for name in sorted(module.__all__, key=str.lower))


def generated(name):
    if name.startswith("api:"):
        return reference(name.removeprefix("api:"))
    if name.startswith("observation:"):
        return observation_table(*name.split(":")[1:])
    if name not in specs():
        return fields_table(import_named(f"rllib_envs.{name}"), "Field")
    spec, about = spec_of(name), ""
    if spec.task == "replay":
        about = outcomes_table(spec, dict.fromkeys(spec.meanings, float))
    elif spec.task != "outcome":
        env = rllib_envs.make(name)
        seen, acted = (
            s[env.possible_agents[0]] if spec.multi_agent else s
            for s in (env.observation_space, env.action_space)
        )
        about = f"By default, observations are `{seen}` and actions `{acted}`.\n\n"
        kinds, ids = outcomes_of(spec), [other.id for other in specs().values() if other.task == spec.task]
        earlier = {other: outcomes_of(spec_of(other)) for other in ids[: ids.index(name)]}
        within = [other for other, theirs in earlier.items() if theirs.items() <= kinds.items()]
        if base := max(within, key=lambda other: len(earlier[other]), default=None):
            kinds = {key: kind for key, kind in kinds.items() if key not in earlier[base]}
            about += f"Its outcomes are those of `{base}`{', and these:' if kinds else '.'}\n\n"
        about += outcomes_table(spec, kinds) if kinds else ""
    return about + fields_table(spec.settings, "Argument")


def refreshed(text):
    return GENERATED.sub(lambda match: f"{match[1]}\n{generated(match[2]).strip()}\n\n{match[3]}", text)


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
    options = install(source, tmp_path / "site")
    output = run_lines("".join(blocks("sh", WORKED[:1])).splitlines(), cwd=source, **options)
    assert (
        "1 passed" in output and "NewsvendorText-v0" in output and "Paired against mean_demand: +" in output
    )
    assert "Days sold out" in (source / "runs/newsvendor/report.html").read_text()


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
