// The tables: final metrics beside the baselines, and every trial with its settings.

function verdict(groups, { headline, labels: [own], baselines, bound }) {
  const scoreOf = (group) => group.final.metrics[headline];
  const entrants = groups.filter((group) => group.is_winner ?? true).filter((group) => isNumber(scoreOf(group)));
  if (!entrants.length) return null;
  const best = entrants.reduce((a, b) => ((scoreOf(b) - scoreOf(a)) * signOf(own) > 0 ? b : a));
  const score = estimateCell(scoreOf(best), best.final.intervals[headline], headline, own).text;
  const sides = groupedBy(Object.keys(baselines).filter((name) => best.final.differences?.[name]), (name) => {
    const { mean, interval } = best.final.differences[name];
    const [low, high] = interval.map((end) => signOf(own) * (end ?? mean)).toSorted((a, b) => a - b);
    return low > 0 ? "It beats" : high < 0 ? "It trails" : "It cannot be told from";
  });
  const against = ["It beats", "It cannot be told from", "It trails"].filter((side) => sides.has(side)).map((side) => {
    const nearest = sides.get(side).toSorted((a, b) => Math.abs(best.final.differences[a].mean) - Math.abs(best.final.differences[b].mean));
    return `${side} ${listed(nearest.map((name) => `${name} (${gapCell(best.final.differences[name], own).text})`))}.`;
  });
  const opening = entrants.length > 1 ? `${best.name} has the best mean ${own.label}, ${score}` : `The ${own.label} of ${best.name} is ${score}`;
  const searched = best.is_winner ? "It won its search, on validation episodes." : "";
  return element("p", { className: "verdict" }, [`${opening}${isNumber(bound) ? `, where the bound is ${format(bound, headline, own)}` : ""}.`, searched, ...against].join(" "));
}

function resultsTable(task, runs) {
  const { headline, labels, episodes, bound, optimum, env_config: { split } } = runs[0].evaluation;
  const baselines = Object.assign({}, ...runs.map((run) => run.evaluation.baselines), runs[0].evaluation.baselines);
  const groups = runs.flatMap((run) => run.groups).filter((group) => group.final?.metrics).toSorted((a, b) => a.rank - b.rank);
  const keys = labels.map(({ name }) => metricKey(groups[0]?.final.metrics ?? {}, name));
  const metricCells = ({ metrics, intervals }) => keys.map((name, at) =>
    name === headline ? estimateCell(metrics[name], intervals[name], name, labels[at]) : metricCell(metrics, labels[at]));
  const rivals = Object.keys(baselines);
  const first = groups.find((group) => group.against)?.against.name;
  const rows = groups.map(({ name, colour, final, against, stopped_at: stopped, is_winner: isWinner }) => ({
    colour,
    cells: [cell(`${name}${isWinner ? " (winner)" : ""}${stopped ? ` (stopped at ${format(stopped)} steps)` : ""}`), ...metricCells(final), cell(final.seeds),
      ...(first ? [against?.name === first ? gapCell(against, labels[0]) : null] : []), ...rivals.map((rival) => gapCell(final.differences?.[rival], labels[0]))],
  }));
  rows.push(...rivals.map((name) => ({ cells: [cell(name), ...metricCells(baselines[name])] })));
  for (const [name, value] of Object.entries({ optimum, bound })) if (isNumber(value)) rows.push({ cells: [cell(name), cell(value, headline, labels[0])] });
  const headings = ["policy", ...labels.map(headingOf), "seeds", ...(first ? [`minus ${brief(first)}`] : []), ...rivals.map((name) => `minus ${name}`)];
  const usage = runs.filter((run) => run.usage).map(({ name, usage: used }) =>
    `${name}: ${format(used.invalid_reply_rate, "_rate")} of ${format(used.replies)} replies were invalid; ${format(used.prompt_tokens + used.completion_tokens)} tokens.`);
  const sample = episodes ? `${format(episodes)} fresh episodes${split ? ` of the ${split} split` : ""}, the same for every policy` : "Held-out recorded episodes";
  const partial = keys.filter((name) => [...groups.map((group) => group.final), ...Object.values(baselines)].some(({ counts }) => name in (counts ?? {})));
  const policies = [...groups.filter((group) => group.colour !== GREY).map(({ name, final }) => [name, final]), ...Object.entries(baselines)];
  const meanings = Object.assign({}, ...runs.map((run) => run.meanings));
  const explained = labels.filter(({ name }) => meanings[name]).map(({ name, label: text }) => [text, meanings[name].replaceAll("`", "")]);
  const results = table(runs[0].name, `Results on ${runs[0].evaluation.env ?? runs[0].env}`, headings, rows,
    `${sample}. ± and [low, high] are 95% intervals, over seeds too where there are several. Differences are paired.`, ...usage,
    ...new Set(runs.flatMap((run) => run.evaluation.notes)),
    partial.length && `Over only the episodes that have one: ${partial.map((key) => labels[keys.indexOf(key)].label).join(", ")}.`);
  if (explained.length) results.append(definitions(explained));
  const breakdowns = runs.filter((run) => run.evaluation.breakdown).map(({ name, evaluation: { breakdown } }) =>
    textTable(name, runs.length > 1 ? { ...breakdown, title: `${breakdown.title}: ${name}` } : breakdown));
  return [verdict(groups, { ...runs[0].evaluation, baselines }), results, ...breakdowns, folded(`${runs[0].name}/keys`, "Every metric", false, everyMetric(runs[0].name, policies, labels, meanings))];
}

function everyMetric(owner, policies, labels, meanings) {
  const names = [...new Set(policies.flatMap(([, { intervals }]) => Object.keys(intervals)))];
  const outcomeOf = (name) => name.replace(/_(mean|rate)$/, "");
  const rows = names.map((name) => {
    const own = labels.find((each) => each.name === outcomeOf(name));
    return { cells: [cell(words(name)), ...policies.map(([, { metrics, intervals }]) => estimateCell(metrics[name], intervals[name], name, own))] };
  });
  const explained = names.filter((name) => meanings[outcomeOf(name)]).map((name) => [words(name), meanings[outcomeOf(name)].replaceAll("`", "")]);
  return [table(owner, "Means and rates", ["metric", ...policies.map(([name]) => brief(name))], rows), definitions(explained)];
}

function trialsTable(task, runs) {
  const groups = runs.flatMap((run) => run.groups).filter((group) => group.trials.length);
  if (!groups.length) return null;
  const keys = [...new Set(groups.flatMap((group) => Object.keys(group.settings)))];
  const differs = (key) => new Set(groups.map((group) => JSON.stringify(group.settings[key]))).size > 1;
  const varied = keys.filter((key) => differs(key) && !keys.some((table) => key.startsWith(`${table}.`) && differs(table)));
  const rows = groups.flatMap((group) => group.trials.map((trial) => ({
    colour: group.colour,
    cells: [cell(data.runs.length > 1 ? `${group.run} / ${trial.name}` : trial.name), cell(trial.best_score, "_mean"),
      trial.final && estimateCell(trial.final.mean, trial.final.interval), cell(trial.state), cell(trial.seed), cell(trial.steps),
      cell(isNumber(trial.seconds) ? Math.round(trial.seconds) : null), ...varied.map((key) => settingCell(group.settings[key]))],
  })));
  const failures = groups.flatMap((group) => group.trials).filter((trial) => trial.failure).slice(0, 10);
  const shared = keys.filter((key) => !differs(key)).map((key) => `${key} = ${JSON.stringify(groups[0].settings[key])}`);
  return [
    table(task, "Trials", ["trial", "best validation", "final", "state", "seed", "steps", "seconds", ...varied], rows,
      ...failures.map((trial) => `${trial.name} failed: ${trial.failure}`)),
    folded(`${task}/settings`, groups.length > 1 ? "Settings that all share" : "Settings", false, element("pre", {}, shared.join("\n"))),
  ];
}
