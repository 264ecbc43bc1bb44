"""Training progress: live bars on a terminal, plain lines when piped."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ray import tune
from rich import progress
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from rllib_envs.experiments.runs import Run
from rllib_envs.experiments.tables import figure, heading

_LINES_PER_TRIAL = 10


class TrainingProgress(tune.Callback):
    """Shows the greedy policy's figures on the validation episodes."""

    def __init__(self, run: Run, console: Console) -> None:
        self._entry, self._steps = run.experiment.entry, run.experiment.steps
        self._console = console
        self._lines_printed = dict.fromkeys(run.seeds, -1)
        self._figures = dict.fromkeys(run.seeds, "starting")
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(bar_width=30),
            progress.TextColumn("{task.completed:>10,.0f} steps"),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=console,
        )
        self._tasks = {seed: self._bars.add_task(f"seed {seed}", total=self._steps) for seed in run.seeds}

    def __reduce__(self) -> tuple[Any, ...]:
        # Tune pickles its callbacks with the experiment. A restored run has no terminal to draw on.
        return tune.Callback, ()

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        if not self._console.is_terminal:
            yield
            return
        with Live(
            console=self._console, get_renderable=self._render, redirect_stdout=False, redirect_stderr=False
        ):
            yield

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **_: Any
    ) -> None:
        seed, steps = trial.config["seed"], int(result["num_env_steps_sampled_lifetime"])
        figures = result["evaluation"]["env_runners"][self._entry.group]
        self._figures[seed] = "  ".join(
            f"{heading(name)} {figure(figures, name)}"
            for name in self._entry.shown
            if figures.keys() & {f"{name}_mean", f"{name}_rate"}
        )
        self._bars.update(self._tasks[seed], completed=steps)
        line = min(_LINES_PER_TRIAL * steps // self._steps, _LINES_PER_TRIAL)
        if not self._console.is_terminal and line > self._lines_printed[seed]:
            self._lines_printed[seed] = line
            self._console.print(f"seed {seed}  {steps:>10,} steps  {self._figures[seed]}")

    def _render(self) -> Group:
        rows: list[Any] = []
        for task, figures in zip(self._bars.tasks, self._figures.values(), strict=True):
            rows += [
                self._bars.make_tasks_table([task]),
                Text(f"  {figures}", overflow="fold", no_wrap=False),
            ]
        return Group(*rows)
