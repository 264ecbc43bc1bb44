"""Runs the README's and the manual's commands and programs in order, in one folder, with long jobs cut short
and a tiny language model.

A command whose comment starts with "needs" is only parsed. So are the benchmarks, on the page of results.
The page on trainers is run by their own tests.
"""

import contextlib
import io
import re
import shlex
import sys
from pathlib import Path

import typer
import yaml
from support import PROGRAM, ROOT, serving
from test_docs import WORKED, write_named_files

from rllib_envs import experiments
from rllib_envs.experiments import cli
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.training import train as training
from rllib_envs.rllib.compat import cluster, preloading

TYPED = {"play": "quit\n", "advise": "14.50 12 EXW\nquit\n"}


def pages():
    def names(entries):
        for entry in entries:
            yield from [entry] if isinstance(entry, str) else names(*entry.values())

    listed = [
        ROOT / "docs" / name for name in names(yaml.safe_load((ROOT / "mkdocs.yml").read_text())["nav"])
    ]
    return [
        ROOT / "README.md",
        *(page for page in listed if page not in (*WORKED, ROOT / "docs/trainers.md")),
    ]


def shortened(train, corpus, model):
    def train_briefly(source, out=None, *, seeds=None, steps=None, overrides=None, **others):
        experiment = load_experiment(source, overrides)
        small = {"evaluation.episodes": 4, "evaluation.final_episodes": 8}
        if experiment.algorithm == "GRPO":
            small |= {"model.name": model, "training.groups": 2, "training.max_tokens": 8}
            if "warm_start" in experiment.training:  # the teacher's replies must fit
                small |= {"training.warm_start_episodes": 4, "training.max_tokens": 48}
        small |= {"env_config.corpus": corpus} if experiment.env == "Compression-v0" else {}
        small |= {"search.samples": 2} if experiment.search.samples > 1 else {}
        small |= {"search.generations": 2} if experiment.search.scheduler == "pbt" else {}
        steps = 1 if experiment.search.scheduler == "none" else 100
        return train(source, out, seeds=1, steps=steps, overrides={**(overrides or {}), **small}, **others)

    return train_briefly


def parse(words):
    command, words = typer.main.get_command(cli.app), list(words)
    while words and words[0] in getattr(command, "commands", ()):
        command = command.commands[words.pop(0)]
    command.make_context("rllib-envs", words)


def run(words, servers, corpus, model):
    words = [re.sub(r"^hf:HuggingFace.*", f"hf:{model}", word) for word in words]
    if words[0] == "serve" or "--watch" in words:
        assert servers.enter_context(serving(PROGRAM, *words))
        return
    if words[0] in ("eval", "tournament", "cross-play"):
        words += (
            ["--episodes=2", "--max-tokens=2"] if any("hf:" in word for word in words) else ["--episodes=2"]
        )
    words += ["--exploit=1"] * ("--exploit" in words) + [f"--set=env_config.corpus={corpus}"] * (
        "Compression-v0" in words
    )
    words += ["--episodes=20"] * (words[0] == "record" and "shots" not in words)
    sys.stdin = io.StringIO(TYPED.get(words[0], ""))
    try:
        cli.app(words)
    except SystemExit as ending:
        assert not ending.code


def main(corpus, model):
    write_named_files(Path.cwd())
    sys.path.insert(0, str(Path.cwd()))
    training.train = shortened(training.train, corpus, model)
    assert experiments.train is training.train
    with cluster.own_ray(preloading.import_rllib):
        for page in pages():
            with contextlib.ExitStack() as servers:
                for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
                    if language == "python":
                        print(f"@ran a program in {page.name}", flush=True)
                        exec(code.replace("400_000", "4_000"), {"__name__": "example"})
                    for line in code.splitlines() if language == "sh" else ():
                        is_run = "# needs" not in line and page.name != "results.md"
                        if found := re.search(r"(?:^|-- |bin/)rllib-envs (.*)", line):
                            print(f"@{'ran' if is_run else 'parsed'} {line}", flush=True)
                            words = shlex.split(found[1], comments=True)
                            run(words, servers, corpus, model) if is_run else parse(words)
                        else:  # the README's installation, and these tests themselves
                            assert page.name == "README.md" and "pip install" in line, line


if __name__ == "__main__":
    main(*sys.argv[1:])
