"""The `anac` command: a tournament against the field, on a folder of domains."""

import collections
import dataclasses
import functools
import importlib.metadata
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from rllib_envs.core.charts import Chart, Series, Table
from rllib_envs.core.episodes import EpisodeResults, as_results
from rllib_envs.core.plugin import Played
from rllib_envs.core.streams import derive_seed
from rllib_envs.core.task import Metric
from rllib_envs.tasks.bargaining import field, players
from rllib_envs.tasks.bargaining.domains import MEASURES, measure
from rllib_envs.tasks.bargaining.field import Domain, Entrant, Pairing, Session
from rllib_envs.tasks.bargaining.task import BARGAINING
from rllib_envs.utils.cache import built_once
from rllib_envs.utils.imports import import_named
from rllib_envs.utils.terminal import printable

_RULES = 1  # raised when a session that is in the cache would end otherwise
_RIVAL = "schedule"
_SPEC = dataclasses.replace(
    BARGAINING,
    id="ANAC",
    summary="Alternating offers in NegMAS, against a field of agents",
    metrics=(*BARGAINING.metrics, Metric("failed")),
    meanings={
        **BARGAINING.meanings,
        "failed": "Whether either side raised an error or hung, which ends with no deal.",
    },
)


def anac(
    policy: Annotated[
        str, typer.Argument(help="A run, whose every seed plays; a checkpoint; or a baseline.")
    ],
    domains: Annotated[Path, typer.Argument(help="A domain's folder, or a folder of those.")],
    rounds: Annotated[int, typer.Option(min=2, max=100_000, help="Each session's deadline.")] = 40,
    opponent: Annotated[
        list[str] | None,
        typer.Option(help="One of the twelve, or module:Class. Repeat it to name the whole field."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(min=0.1, max=1e6, help="The seconds after which a session has hung.")
    ] = 60,
    out: Annotated[str | None, typer.Option(help="The folder for the results; by default runs/anac.")] = None,
    trust: Annotated[
        bool, typer.Option("--trust", help="Run any code that someone else's run names.")
    ] = False,
) -> None:
    """Play a negotiator against ANAC's past winners in NegMAS, and rank it among them.

    Everyone meets each of the field on each domain four times: with either profile, and opening or not.
    """

    def play() -> Played:
        baseline = players.baseline_named(policy)
        seeds = (
            {None: baseline}
            if baseline
            else import_named("rllib_envs.experiments:load_seeds")(policy, trust=trust)
        )
        ours = {
            seed: _entrant(policy, players.require_bargainer(each, policy)) for seed, each in seeds.items()
        }
        agents = list(dict.fromkeys(map(field.agent_named, opponent or field.FIELD)))
        rivals = [] if baseline is players.BASELINES[_RIVAL] else [_entrant(_RIVAL, _RIVAL)]
        tournament = Tournament(field.domains_in(domains), agents, rounds, timeout)
        tournament.play([*ours.values(), *rivals])
        return tournament.results(policy, ours, rivals)

    import_named("rllib_envs.experiments:report_played")(play, out, "anac")


def _entrant(name: str, policy: players.Named) -> Entrant:
    return Entrant(name, functools.partial(players.negotiator, policy), is_ours=True)


@dataclasses.dataclass
class Tournament:
    domains: Sequence[Domain]
    agents: Sequence[Entrant]
    rounds: int
    timeout: float
    sessions: dict[tuple[Domain, Pairing], Session] = dataclasses.field(default_factory=dict)

    def play(self, ours: Sequence[Entrant]) -> None:
        """The field's own sessions are played once, and serve both sides."""
        inner: list[Pairing] = list(itertools.product(self.agents, self.agents, (0, 1)))
        outer = [pairing for entrant in ours for _, _, pairing in self._meetings(entrant)]
        console = Console(stderr=True, markup=False, highlight=False)
        with Progress(
            *Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True
        ) as bar:
            task = bar.add_task("Sessions", total=(len(inner) + len(outer)) * len(self.domains))

            def played(domain: Domain, pairings: list[Pairing]) -> list[Session]:
                sessions = []
                for pairing in pairings:
                    sessions.append(domain.play(pairing, self.rounds, self.timeout))
                    bar.advance(task)
                return sessions

            for count, domain in enumerate(self.domains, 1):
                sessions = played(domain, outer) + self._kept(
                    domain, functools.partial(played, domain, inner)
                )
                self.sessions |= zip(((domain, pairing) for pairing in outer + inner), sessions, strict=True)
                bar.update(task, completed=len(self.sessions))
                if not console.is_terminal:
                    console.print(printable(f"Played {domain.name}: {count} of {len(self.domains)} domains"))

    def _kept(self, domain: Domain, play: Callable[[], list[Session]]) -> list[Session]:
        """Only the twelve are kept in the cache, since anyone else's code may change."""
        if any(agent.name not in field.FIELD for agent in self.agents):
            return play()
        versions = [importlib.metadata.version(package) for package in field.PACKAGES]
        key = derive_seed(
            _RULES, versions, domain.digests, [a.name for a in self.agents], self.rounds, self.timeout
        )

        def build(folder: Path) -> None:
            (folder / "sessions.json").write_text(json.dumps(play()))

        return [
            Session(*row)
            for row in json.loads((built_once(f"anac-{key:x}", build) / "sessions.json").read_text())
        ]

    def _meetings(self, entrant: Entrant) -> list[tuple[Entrant, int, Pairing]]:
        """Gives the opponent, the entrant's seat and the pairing, for each of its sessions on a domain."""
        return [
            (other, seat, (other, entrant, profile) if seat else (entrant, other, profile))
            for other, seat, profile in itertools.product(self.agents, (0, 1), (0, 1))
        ]

    def _results_of(self, entrant: Entrant) -> EpisodeResults:
        outcomes = []
        for domain, (other, seat, pairing) in itertools.product(self.domains, self._meetings(entrant)):
            session, profile = self.sessions[domain, pairing], pairing[2] ^ seat
            utilities = session.utilities[seat], session.utilities[1 - seat]
            measures = measure(domain.frontiers[profile], domain.reserved[[profile, 1 - profile]], *utilities)
            outcomes.append(
                dict(zip(MEASURES, measures, strict=True))
                | {"agreement": session.agreement, "failed": session.culprit is not None}
                | {"opponent": other.name, "domain": domain.name}
            )
        return as_results(outcomes, [outcome["domain"] for outcome in outcomes])

    def results(self, label: str, ours: Mapping[int | None, Entrant], rivals: Sequence[Entrant]) -> Played:
        seeds = {seed: self._results_of(entrant) for seed, entrant in ours.items()}
        others = {entrant.name: self._results_of(entrant) for entrant in (*rivals, *self.agents)}
        others = dict(sorted(others.items(), key=lambda item: -_mean([item[1]], "utility")))
        means = {name: _mean([results], "utility") for name, results in others.items()}
        utility, best = (
            _mean([*seeds.values()], "utility"),
            max((a.name for a in self.agents), key=means.__getitem__),
        )
        place = 1 + sum(means[agent.name] > utility for agent in self.agents)
        beside = {name: others[name] for name in (*(rival.name for rival in rivals), best)}
        tables = [_table(by, [*seeds.values()], beside) for by in ("opponent", "domain")]
        bars = [
            Series(label, [label], [utility], "bars"),
            Series("the others", [*means], [*means.values()], "bars"),
        ]
        notes = [
            f"It is in place {place} of {len(self.agents) + 1}, beside the field's own agents, at {self.rounds} rounds.",
            f"Intervals are over the domains, of which there are {len(self.domains)}. Discounts are ignored.",
        ]
        charts: list[Chart | Table] = [
            *tables,
            *self._failures(),
            Chart("Utility against the field", bars, y_label="mean utility"),
        ]
        arguments = {"rounds": self.rounds, "opponents": [agent.name for agent in self.agents]}
        arguments["domains"] = f"{derive_seed([domain.digests for domain in self.domains]):x}"
        return Played(_SPEC, arguments, label, seeds, others, charts, notes)

    def _failures(self) -> list[Table]:
        counts = collections.Counter(
            (each.culprit, each.cause) for each in self.sessions.values() if each.culprit
        )
        rows = [[str(culprit), str(cause), str(count)] for (culprit, cause), count in counts.most_common(20)]
        note = f"{counts.total():,} of {len(self.sessions):,} sessions failed. Each counts as no deal for both sides."
        return [Table("Failures", ["agent", "cause", "sessions"], rows, note)] if rows else []


def _mean(
    seeds: Sequence[EpisodeResults], outcome: str, by: str = "domain", value: str | None = None
) -> float:
    rows = slice(None) if value is None else seeds[0].columns[by] == value
    return float(np.mean([results.numbers(outcome)[rows] for results in seeds]))


def _table(by: str, seeds: Sequence[EpisodeResults], beside: Mapping[str, EpisodeResults]) -> Table:
    """The worst comes first."""
    values = sorted(
        dict.fromkeys(seeds[0].columns[by].tolist()), key=lambda value: _mean(seeds, "utility", by, value)
    )
    rows = [
        [
            value,
            f"{_mean(seeds, 'utility', by, value):.3f}",
            f"{_mean(seeds, 'agreement', by, value):.1%}",
            f"{_mean(seeds, 'opponent_utility', by, value):.3f}",
            *(f"{_mean([results], 'utility', by, value):.3f}" for results in beside.values()),
        ]
        for value in values
    ]
    headings = [by, "utility", "agreements", "opponent's utility", *(f"{name}: utility" for name in beside)]
    return Table(f"By {by}", headings, rows, f"The policy's worst {by} is {values[0]}.")
