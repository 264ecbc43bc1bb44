// Episodes to read, move by move.

// A text env states its rules again in every observation.
function withoutRepeats(observation, before) {
  const [now, then] = [observation, before].map((text) => (text ?? "").split("\n\n"));
  const first = now.findIndex((paragraph, at) => paragraph !== then[at]);
  return first > 0 ? ["[…]", ...now.slice(first)].join("\n\n") : observation;
}

function transcript(run, key, title, { steps, more, final_observation: final, outcome, ending }, open) {
  const said = (className, who, text) => element("div", { className }, element("b", {}, who), element("pre", {}, text));
  const turns = steps.flatMap(({ agent, observation, reply, refused }, at) => {
    const who = `The ${words(agent ?? run.role ?? "policy")}`;
    return [
      said("seen", `${who} sees`, withoutRepeats(observation, steps.findLast((step, n) => n < at && step.agent === agent)?.observation)),
      said(agent !== steps[0].agent ? "said other" : "said", `${who} plays`, reply),
      refused && said("said refused", "The move is refused", refused),
    ];
  });
  const last = more ? note("Later steps are left out.") : final && said("seen", "The last observation", final);
  const labelOf = (name) => run.labels?.find((each) => each.name === name);
  const text = (name, value) => (typeof value === "boolean" ? (value ? "yes" : "no") : format(value, "", labelOf(name)));
  const values = Object.entries(outcome).filter(([, value]) => value !== null).map(([name, value]) => `${words(name)} ${text(name, value)}`);
  return folded(key, title, open, turns, last, element("p", { className: "ending" }, ending), note(values.join(" · ")));
}

function episodeCards(run) {
  const headline = (episode) => (run.evaluation?.labels ?? run.labels ?? []).find(({ name }) => name in episode.outcome || name === "episode_return");
  const scoreOf = (episode) => `${headline(episode)?.label ?? "return"} ${format(episode.outcome[headline(episode)?.name] ?? episode.return, "", headline(episode))}`;
  const episodes = Object.entries(run.details?.episodes ?? {}).map(([rank, episode]) =>
    transcript(run, `${run.name}/${rank}`, `The ${rank} episode: ${scoreOf(episode)}`, episode, episode.steps.length <= 12));
  const kept = (run.kept ?? []).map((episode) =>
    transcript(run, `${run.name}/${episode.kept_as}/${episode.iteration}/${episode.episode}`, `Iteration ${episode.iteration}, ${episode.kept_as}: ${scoreOf(episode)}`, episode, false));
  return [
    episodes.length && element("div", { className: "grid episodes", key: run.name }, episodes),
    kept.length && folded(`${run.name}/kept`, `Episodes kept while training ${run.kept_by}`, false, kept),
  ].filter(Boolean);
}
