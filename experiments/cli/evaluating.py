"""The commands that play policies against a task, or against each other."""

import contextlib
import math
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from rllib_envs import registry
from rllib_envs.experiments.cli.options import Assignments, Json, Trust, parse_assignments
from rllib_envs.experiments.console import plain_console, telling_of_stalls, waiting
from rllib_envs.experiments.errors import EvaluationFailed
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import to_json
from rllib_envs.utils.storage import as_given, is_uri
from rllib_envs.utils.terminal import printable
from rllib_envs.utils.trust import trusting

_POLICY = "A baseline, a run, a checkpoint, a Tune folder, module:function, hf:MODEL or openai:MODEL@URL."


def _model_option(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Language models")


Batch = Annotated[int | None, _model_option("Calls in progress at once; by default 16.")]
MaxTokens = Annotated[int | None, _model_option("The longest reply; by default 512.")]
Temperature = Annotated[float | None, _model_option("By default 0, which is greedy.")]
Constrain = Annotated[bool | None, _model_option("Hold a local model to the env's valid replies.")]
System = Annotated[str | None, _model_option("A system prompt.")]
Examples = Annotated[str | None, _model_option("Few-shot examples, in a file that record wrote.")]
History = Annotated[bool | None, _model_option("Also send the episode's earlier turns.")]
Timeout = Annotated[float | None, _model_option("Seconds for each try; by default 120.")]
Retries = Annotated[int | None, _model_option("Further tries of a failed call; by default 4.")]
SamplingSeed = Annotated[int | None, _model_option("Decides the draws above temperature 0; by default 0.")]
TemplateKwargs = Annotated[str | None, _model_option("Arguments of the chat template, as a JSON object.")]
ExtraBody = Annotated[str | None, _model_option("More fields for an endpoint's requests, as a JSON object.")]


def _model_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    from rllib_envs.experiments.algorithms.language_models import ModelSettings

    return {name: arguments[name] for name in ModelSettings.model_fields if arguments[name] is not None}


def _gate_option(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Checks for CI")


def eval_(
    source: Annotated[
        str,
        typer.Argument(
            help="A run, checkpoint or Tune folder; with --policy, also a preset, env id or TOML file."
        ),
    ],
    policy: Annotated[str | None, typer.Option(help=_POLICY)] = None,
    opponent: Annotated[
        str | None,
        typer.Option(help="With several agents, the policy for all but the first."),
    ] = None,
    episodes: Annotated[
        int | None, typer.Option(help="Fresh episodes; by default, the env's own number.")
    ] = None,
    protocol: Annotated[
        str | None, typer.Option(help="Play the episodes and settings that the env knows by this name.")
    ] = None,
    transcripts: Annotated[
        Path | None, typer.Option(help="Save text episodes to this JSON lines file, or go on from it.")
    ] = None,
    assignments: Assignments = None,
    as_json: Json = False,
    trust: Trust = False,
    fail_under: Annotated[
        float | None, _gate_option("Exit with 1 if the headline's mean is lower.", "SCORE")
    ] = None,
    fail_over: Annotated[
        float | None, _gate_option("The same for a cost, if its mean is higher.", "COST")
    ] = None,
    against: Annotated[
        str | None,
        _gate_option("Exit with 1 if worse than this run or policy, by a paired interval.", "OTHER"),
    ] = None,
    batch: Batch = None,
    max_tokens: MaxTokens = None,
    temperature: Temperature = None,
    constrain: Constrain = None,
    system: System = None,
    examples: Examples = None,
    history: History = None,
    timeout: Timeout = None,
    retries: Retries = None,
    seed: SamplingSeed = None,
    chat_template_kwargs: TemplateKwargs = None,
    extra_body: ExtraBody = None,
) -> None:
    """Evaluate a run, or any other policy, beside the baselines. This starts no Ray."""
    from rllib_envs.experiments.evaluation.evaluate import baseline, evaluate
    from rllib_envs.experiments.evaluation.printing import gap_text, print_evaluation
    from rllib_envs.experiments.evaluation.result import lacking, metrics_in, shortfall, verdict
    from rllib_envs.experiments.loading import is_experiment

    shared: dict[str, Any] = {"episodes": episodes, "against": against, "protocol": protocol, "trust": trust}
    shared["overrides"] = parse_assignments(assignments or [])
    options: dict[str, Any] = {"opponent": opponent, "transcripts": transcripts}
    given = {name: value for name, value in options.items() if value is not None} | _model_settings(locals())
    if (
        policy is None
        and not is_uri(source)
        and not Path(source).is_dir()
        and (is_experiment(source) or registry.is_user_env(source))
    ):
        raise InputError(f"{source} is an experiment, not a run; add --policy NAME, or train it first")
    if policy is None and given:
        raise InputError(f"--{next(iter(given)).replace('_', '-')} has no effect without --policy")
    for name, limit in (("--fail-under", fail_under), ("--fail-over", fail_over)):
        if limit is not None and not math.isfinite(limit):
            raise InputError(f"{name} takes a finite number, not {limit}")
    with contextlib.redirect_stdout(sys.stderr):  # a policy's own prints must not spoil the JSON
        if policy is None:
            with waiting(plain_console(stderr=True), "Evaluating"):
                evaluation = evaluate(source, **shared)
        else:
            with telling_of_stalls(plain_console(stderr=True)):
                evaluation = baseline(source, policy, quiet=False, **shared, **given)
    print(to_json(evaluation)) if as_json else print_evaluation(plain_console(), evaluation)
    if left_out := lacking(evaluation):
        fix = (
            " Run this again to play them."
            if transcripts
            else " With --transcripts, a rerun plays only those."
        )
        raise EvaluationFailed(f"{left_out}.{fix if policy and 'usage' in evaluation['trials'][0] else ''}")
    failures = [shortfall(evaluation, fail_under, fail_over)]
    if (gap := evaluation.get("against")) and verdict(gap, metrics_in(evaluation)[0]) == "worse":
        failures.append(f"worse than {against}, by a paired difference of {gap_text(gap, evaluation)}")
    for failure in filter(None, failures):
        print(f"failed: {printable(failure)}", file=sys.stderr)
    if any(failures):
        raise typer.Exit(1)


def show(
    source: Annotated[
        str, typer.Argument(help="A run or a checkpoint; with --policy, also a preset, env or TOML file.")
    ],
    policy: Annotated[str | None, typer.Option(help=_POLICY)] = None,
    opponent: Annotated[
        str | None, typer.Option(help="With several agents, the policy for all but the first.")
    ] = None,
    episode: Annotated[
        int, typer.Option(min=0, max=999_999, help="Which episode; each is the same for every policy.")
    ] = 0,
    assignments: Assignments = None,
    trust: Trust = False,
) -> None:
    """Print one episode of any policy, move by move. This starts no Ray."""
    from rllib_envs.experiments.evaluation.playing import episode_lines

    with trusting(trust):
        for line in episode_lines(source, policy, opponent, episode, parse_assignments(assignments or [])):
            print(printable(line))


def tournament(
    env: Annotated[str, typer.Argument(help="A multi-agent env's id, a preset, a TOML file or a run.")],
    policies: Annotated[list[str], typer.Argument(help=f"Two or more. {_POLICY}")],
    episodes: Annotated[
        int | None, typer.Option(help="For each pair; by default, the env's own number.")
    ] = None,
    assignments: Assignments = None,
    as_json: Json = False,
    trust: Trust = False,
    batch: Batch = None,
    max_tokens: MaxTokens = None,
    temperature: Temperature = None,
    constrain: Constrain = None,
    system: System = None,
    examples: Examples = None,
    history: History = None,
    timeout: Timeout = None,
    retries: Retries = None,
    seed: SamplingSeed = None,
    chat_template_kwargs: TemplateKwargs = None,
    extra_body: ExtraBody = None,
) -> None:
    """Seat any policies against each other in every role, and rank them by their own pay."""
    from rllib_envs.experiments.evaluation.printing import print_tournament
    from rllib_envs.experiments.evaluation.tournaments import tournament

    settings, overrides = _model_settings(locals()), parse_assignments(assignments or [])
    with contextlib.redirect_stdout(sys.stderr), waiting(plain_console(stderr=True), "Playing every pair"):
        record = tournament(env, policies, episodes=episodes, overrides=overrides, trust=trust, **settings)
    print(to_json(record)) if as_json else print_tournament(plain_console(), record)
    if unscored := record["unscored_episodes"]:
        raise EvaluationFailed(
            f"{unscored} episodes are left out, because calls or the env failed during them"
        )


def export(
    run: Annotated[str, typer.Argument(help="A run, a Tune folder or a checkpoint.")],
    out: Annotated[str, typer.Option(help="A new folder.")],
    seed: Annotated[
        int | None, typer.Option(help="Take this seed's best checkpoint; by default, the best of all.")
    ] = None,
    agent: Annotated[str | None, typer.Option(help="With several policies, the one to write.")] = None,
    trust: Trust = False,
) -> None:
    """Write a trained policy for use elsewhere: as ONNX or, for a language model, as an adapter."""
    from rllib_envs.experiments.evaluation.exporting import export

    print(f"Wrote the policy to {printable(as_given(export(run, out, seed=seed, agent=agent, trust=trust)))}")


def cross_play(
    runs: Annotated[list[str], typer.Argument(help="Runs on one multi-agent game, with the same arguments.")],
    episodes: Annotated[int, typer.Option(help="In each cell.")] = 5000,
    exploit: Annotated[
        int | None, typer.Option(metavar="STEPS", help="Also train best responses, for this many steps each.")
    ] = None,
    as_json: Json = False,
    trust: Trust = False,
) -> None:
    """Play each trial's first agent against every trial's others, and bound their exploitability."""
    from rllib_envs.experiments import self_play
    from rllib_envs.experiments.evaluation.printing import print_cross_play, print_exploitability

    console = plain_console(stderr=True)
    with waiting(console, "Playing every pair"):
        record = self_play.cross_play(runs, episodes=episodes, trust=trust)
    if exploit is not None:
        record["exploitability"] = {
            str(run): self_play.exploitability(
                run, steps=exploit, on_progress=lambda line: console.print(printable(line)), trust=trust
            )
            for run in runs
        }
    if as_json:
        return print(to_json(record))
    print_cross_play(plain_console(), record)
    for bounds in record.get("exploitability", {}).values():
        print_exploitability(plain_console(), bounds)


def record(
    source: Annotated[
        str, typer.Argument(help="A run, a dataset to convert, or with --policy a preset or env id.")
    ],
    out: Annotated[str, typer.Option(help="A new folder for the dataset.")],
    policy: Annotated[
        str | None, typer.Option(help="Any policy that eval takes, or several with commas to mix them.")
    ] = None,
    episodes: Annotated[int | None, typer.Option(help="By default 1,000, or all of a dataset.")] = None,
    seed: int = 0,
    agent: Annotated[
        str | None, typer.Option(help="With several agents, the one to record; by default the first.")
    ] = None,
    format_: Annotated[
        str | None, typer.Option("--format", help="rllib, the default, or minari; for a text env, messages.")
    ] = None,
    explore: Annotated[
        bool, typer.Option("--explore", help="Let a trained policy sample its actions.")
    ] = False,
    assignments: Assignments = None,
    trust: Trust = False,
) -> None:
    """Record episodes as a dataset for offline learning or fine-tuning, or convert a dataset."""
    from rllib_envs.experiments.evaluation.recording import record

    overrides = parse_assignments(assignments or [])
    count = record(
        source,
        out,
        policy=policy,
        episodes=episodes,
        seed=seed,
        agent=agent,
        format=format_ and format_.lower(),
        overrides=overrides,
        explore=explore,
        trust=trust,
    )
    print(f"Wrote {count:,} episodes to {printable(out)}")
