"""Training progress: live bars on a terminal, plain lines when piped."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from rich import progress
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from rllib_envs.core.task import EnvSpec
from rllib_envs.experiments.console import STALL_SECONDS, filling_silence
from rllib_envs.experiments.evaluation.formats import heading, metric_text
from rllib_envs.experiments.runs.store import Run
from rllib_envs.experiments.runs.trials import STEPS
from rllib_envs.rllib.compat.tune_trials import DriverCallback
from rllib_envs.utils.terminal import printable

_LINES_PER_TRIAL = 10


class TrainingProgress(DriverCallback):
    """Shows the greedy policy's metrics on the validation episodes, or training's if there are none."""

    def __init__(self, run: Run, spec: EnvSpec, console: Console) -> None:
        self._spec, self._console = spec, console
        self._population_steps = run.experiment.steps if run.is_population else None
        self._left = sum(not trial.is_finished() for trial in run.trials())
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(bar_width=30),
            progress.TextColumn("{task.completed:>10,.0f} steps"),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=console,
        )
        self.activity = "Starting Ray"
        self._running: dict[str, progress.Task] = {}
        self._last_heard: dict[str, tuple[float, float]] = {}  # when, and how long that iteration had taken

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        if not self._console.is_terminal:
            with filling_silence(
                self._console,
                lambda: "; ".join(["Training" if self._running else self.activity, *self._stalls()]),
            ):
                yield
            return
        options: dict[str, Any] = {"redirect_stdout": False, "redirect_stderr": False, "transient": True}
        with Live(console=self._console, get_renderable=self._render, **options):
            yield

    def _stalls(self) -> Iterator[str]:
        """Tells of each trial that has been silent for longer than its iterations take."""
        for name, (at, usual) in list(self._last_heard.items()):
            if (seconds := time.monotonic() - at) > max(3 * usual, STALL_SECONDS):
                event = "last reported a step" if name in self._running else "began, with no step reported"
                yield f"it is {seconds:.0f} s since {name.replace('-', ' ')} {event}"

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._last_heard[str(trial)] = time.monotonic(), STALL_SECONDS

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **_: Any
    ) -> None:
        steps, total = int(result[STEPS]), self._population_steps or trial.stopping_criterion[STEPS]
        self._last_heard[str(trial)] = time.monotonic(), result["time_this_iter_s"]
        if str(trial) not in self._running:
            self._bars.add_task(
                str(trial).replace("-", " "), total=total, completed=steps, lines=-1, metrics=""
            )
            self._running[str(trial)] = self._bars.tasks[-1]
        task, runners = self._running[str(trial)], result.get("evaluation", result)["env_runners"]
        metrics = runners | runners[self._spec.task]
        shown = "  ".join(
            f"{heading(metric)} {metric_text(metrics, metric)}"
            for metric in self._spec.metrics
            if metrics.keys() & {f"{metric.name}_mean", f"{metric.name}_rate"}
        )
        lines = min(_LINES_PER_TRIAL * steps // total, _LINES_PER_TRIAL)
        if result["done"] or (not self._console.is_terminal and lines > task.fields["lines"]):
            early = "  (ended early)" if result["done"] and steps < trial.stopping_criterion[STEPS] else ""
            self._console.print(printable(f"{task.description}  {steps:>10,} steps  {shown}{early}"))
        self._bars.update(task.id, completed=steps, lines=lines, metrics=printable(shown))

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._last_heard.pop(str(trial), None)
        task = self._running.pop(str(trial), None)
        self._left -= not (self._population_steps and task and task.completed < self._population_steps)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self.on_trial_complete(iteration, trials, trial)
        self._console.print(f"{str(trial).replace('-', ' ')} failed")

    def _render(self) -> Group:
        rows: list[RenderableType] = []
        running = list(self._running.values())
        for task in running:
            rows += [self._bars.make_tasks_table([task]), Text(f"  {task.fields['metrics']}", no_wrap=False)]
        if waiting := self._left - len(running):
            rows.append(Text(f"{waiting} trial(s) waiting" if running else self.activity, style="dim"))
        return Group(*rows, *(Text(stall, style="yellow") for stall in self._stalls()))
