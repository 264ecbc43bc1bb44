"""Population-based training. Each seed is a population, whose members are the search's variants.

All members train to the end of a generation, and what is decided there is stored before it takes effect.
"""

from typing import Any

from rllib_envs.core.streams import derive_seed
from rllib_envs.experiments.runs.store import Run
from rllib_envs.experiments.runs.trials import ITERATION, STEPS, Trial, measured_score
from rllib_envs.experiments.training.search import domains
from rllib_envs.rllib.compat.pbt import exploit_and_explore
from rllib_envs.utils.storage import as_given


class Populations:
    def __init__(self, run: Run) -> None:
        self._run, self._generations = run, run.lineage()

    @property
    def goal(self) -> int:
        """The steps at which this generation ends."""
        experiment, reached = self._run.experiment, self._generations[-1]["steps"] if self._generations else 0
        ahead = [rung for rung in experiment.rungs if rung > reached]
        return ahead[0] if ahead and not any(map(Trial.is_finished, self._run.trials())) else experiment.steps

    def settings_of(self, trial: Trial) -> dict[str, Any]:
        return dict(self._latest(trial).get("settings") or self._run.variants()[trial.variant or 0])

    def inheritance_of(self, trial: Trial) -> dict[str, object] | None:
        """The arguments of the `inherit` hook, for a member that is to go on from another's weights."""
        if not (parent := (member := self._latest(trial)).get("parent")):
            return None
        checkpoint = self._run.path / parent / self._generations[-1]["members"][parent]["checkpoint"]
        return {"iteration": member["iteration"], "checkpoint": str(as_given(checkpoint))}

    def has_arrived(self, trial: Trial, goal: int) -> bool:
        *_, last = {}, *trial.checkpoints().values()
        is_new = last.get(ITERATION, 0) > self._latest(trial).get("iteration", 0)
        return bool(is_new and last.get(STEPS, 0) >= goal and goal < self._run.experiment.steps)

    def advance(self) -> bool:
        """Ends the generation if every member has, and says whether there is more to train."""
        trials, goal = self._run.trials(), self.goal
        if not all(self.has_arrived(trial, goal) for trial in trials):
            return False
        members: dict[str, dict[str, Any]] = {}
        for seed in self._run.experiment.seeds:
            members |= self._decided([trial for trial in trials if trial.seed == seed])
        self._generations.append(
            {"steps": min(each["steps"] for each in members.values()), "members": members}
        )
        self._run.write("lineage", {"generations": self._generations})
        return True

    def _latest(self, trial: Trial) -> dict[str, Any]:
        return dict(self._generations[-1]["members"][trial.path.name]) if self._generations else {}

    def _decided(self, trials: list[Trial]) -> dict[str, dict[str, Any]]:
        search = self._run.experiment.search
        members: list[dict[str, Any]] = [
            {"score": measured_score(result), "steps": result[STEPS], "iteration": result[ITERATION]}
            | {"checkpoint": path.name, "parent": None, "settings": self.settings_of(trial)}
            for trial in trials
            for path, result in [*trial.checkpoints().items()][-1:]
        ]
        lists = {key: each.get("grid") or each.get("choice") for key, each in search.space.items()}
        mutations = {key: lists[key] or domain for key, domain in domains(search).items()}
        seed = derive_seed("pbt", search.seed, trials[0].seed, len(self._generations))
        settings, scores = ([member[key] for member in members] for key in ("settings", "score"))
        for number, (parent, new) in exploit_and_explore(settings, scores, mutations, seed).items():
            if not scores[parent] > scores[number]:  # Tune would copy between equals, or with no score at all
                continue
            for key in (key for key in new if not lists[key]):  # Tune's steps of a fifth can leave the range
                ((low, high),) = search.space[key].values()
                new[key] = min(max(new[key], low), high)
            members[number] |= {"parent": trials[parent].path.name, "settings": new}
        return {trial.path.name: member for trial, member in zip(trials, members, strict=True)}
