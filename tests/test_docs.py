"""The manual's examples run, and its generated tables are fresh. `python tests/test_docs.py` rewrites them."""

import itertools
import re
import shlex
import subprocess

import huggingface_hub
import pytest
import typer
import yaml
from support import PROGRAM, ROOT, install, missing, python

import rllib_envs
from rllib_envs.experiments import cli
from rllib_envs.experiments.cli.options import parse_assignments
from rllib_envs.experiments.spec.loading import load_experiment
from rllib_envs.experiments.training.search import drawn_variants
from rllib_envs.experiments.training.tuning import trial_config
from rllib_envs.registry import spec_of, specs
from rllib_envs.utils.imports import import_named

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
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


def generated(name):
    if name.startswith("observation:"):
        return observation_table(*name.split(":")[1:])
    if name not in specs():
        return fields_table(import_named(f"rllib_envs.{name}"), "Field")
    spec, about = spec_of(name), ""
    if spec.task not in ("replay", "outcome"):
        env = rllib_envs.make(name)
        seen, acted = (
            s[env.possible_agents[0]] if spec.multi_agent else s
            for s in (env.observation_space, env.action_space)
        )
        outcome = ", ".join(f"`{key}`" for key in env.outcome_schema)
        about = f"By default, observations are `{seen}` and actions `{acted}`.\n\nOutcome: {outcome}.\n\n"
    return about + fields_table(spec.load("arguments"), "Argument")


def refreshed(text):
    return GENERATED.sub(lambda match: match[1] + generated(match[2]) + match[3], text)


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
    assert set(specs()) - {"ReplayMultiAgent-v0"} <= {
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
def test_every_documented_command_parses_and_its_experiment_is_sound(tmp_path, monkeypatch):
    write_named_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    lines = [line for code in blocks("sh") for line in code.splitlines() if line.startswith("rllib-envs ")]
    assert len(lines) > 20
    for line in lines:
        _, *words = shlex.split(line, comments=True)
        command = typer.main.get_command(cli.app)
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        given = command.make_context(line, words).params
        overrides = parse_assignments(given.get("assignments") or [])
        if "experiment" in given and not overrides.keys() & {
            "env_config.dataset_path",
            "env_config.corpus",
            "start_from",
        }:
            experiment = load_experiment(given["experiment"], overrides)
            for settings in (
                [] if experiment.is_offline else itertools.islice(drawn_variants(experiment.search), 2)
            ):
                assert trial_config(experiment.overridden(settings))


@pytest.mark.slow
def test_every_example_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # or the library retries the hub for each of the model's files
    write_named_files(tmp_path)
    examples = blocks("python")
    assert len(examples) > 3
    if not isinstance(huggingface_hub.try_to_load_from_cache(MODEL, "model.safetensors"), str):
        missing(f"run: hf download {MODEL}")
    # One Ray for all of them: an example's own `local_ray` reuses it.
    runner = "from rllib_envs.experiments import local_ray\nwith local_ray():\n"
    runner += f"    for code in {examples!r}: exec(code, {{}})"
    python(runner, cwd=tmp_path)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(refreshed(path.read_text()))
