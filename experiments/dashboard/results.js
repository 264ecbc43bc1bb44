// The tables: final keys beside the baselines, and every trial with its settings.

function resultsTable(runs) {
  const { headline, labels, episodes, bound, optimum, baselines, env_config: { split } } = runs[0].evaluation;
  const groups = runs.flatMap((run) => run.groups).filter((group) => group.final?.metrics);
  const keys = labels.map(({ name }) => metricKey(groups[0]?.final.metrics ?? {}, name));
  const metricCells = ({ metrics, intervals }) => keys.map((name, at) =>
    name === headline ? estimateCell(metrics[name], intervals[name], name) : metricCell(metrics, labels[at]));
  const gap = (estimate) => estimate && estimateCell(estimate.mean, estimate.interval, "_mean", true);
  const rivals = Object.keys(baselines);
  const first = groups.find((group) => group.against)?.against.name;
  const rows = groups.map(({ name, colour, final, against, stopped_at: stopped }) => ({
    colour,
    cells: [cell(stopped ? `${name} (stopped at ${format(stopped)} steps)` : name), ...metricCells(final), cell(final.seeds), ...(first ? [against?.name === first ? gap(against) : null] : []),
      ...rivals.map((rival) => gap(final.differences?.[rival]))],
  }));
  rows.push(...rivals.map((name) => ({ cells: [cell(name), ...metricCells(baselines[name])] })));
  for (const [name, value] of Object.entries({ optimum, bound })) if (isNumber(value)) rows.push({ cells: [cell(name), cell(value, "_mean")] });
  const headings = ["policy", ...labels.map(headingOf), "seeds", ...(first ? [`minus ${brief(first)}`] : []), ...rivals.map((name) => `minus ${name}`)];
  const usage = runs.filter((run) => run.usage).map(({ name, usage: used }) =>
    `${name}: ${format(used.invalid_reply_rate, "_rate")} of ${format(used.replies)} replies were invalid; ${format(used.prompt_tokens + used.completion_tokens)} tokens.`);
  const sample = episodes ? `${format(episodes)} fresh episodes${split ? ` of the ${split} split` : ""}, the same for every policy` : "Held-out recorded episodes";
  const partial = keys.filter((name) => [...groups.map((group) => group.final), ...Object.values(baselines)].some(({ counts }) => name in (counts ?? {})));
  const title = `Results on ${runs[0].evaluation.env ?? runs[0].env}`;
  const policies = [...groups.filter((group) => group.colour !== GREY).map(({ name, final }) => [name, final]), ...Object.entries(baselines)];
  return [
    table(title, headings, rows, `${sample}. ± and [low, high] are 95% intervals, over seeds too where there are several. Differences are paired.`, ...usage,
      partial.length && `Over only the episodes that have one: ${partial.map((key) => labels[keys.indexOf(key)].label).join(", ")}.`),
    folded(`${runs[0].name}/keys`, "Every metric", false, everyMetric(policies)),
  ];
}

function everyMetric(policies) {
  const names = [...new Set(policies.flatMap(([, { intervals }]) => Object.keys(intervals)))];
  const rows = names.map((name) => ({
    cells: [cell(words(name)), ...policies.map(([, { metrics, intervals }]) => estimateCell(metrics[name], intervals[name], name))],
  }));
  return table("Means and rates", ["metric", ...policies.map(([name]) => brief(name))], rows);
}

function trialsTable(runs) {
  const groups = runs.flatMap((run) => run.groups).filter((group) => group.trials.length);
  if (!groups.length) return null;
  const keys = [...new Set(groups.flatMap((group) => Object.keys(group.settings)))];
  const differs = (key) => new Set(groups.map((group) => JSON.stringify(group.settings[key]))).size > 1;
  const varied = keys.filter((key) => differs(key) && !keys.some((table) => key.startsWith(`${table}.`) && differs(table)));
  const rows = groups.flatMap((group) => group.trials.map((trial) => ({
    colour: group.colour,
    cells: [cell(runs.length > 1 ? `${group.run} / ${trial.name}` : trial.name), cell(trial.best_score, "_mean"),
      trial.final && estimateCell(trial.final.mean, trial.final.interval), cell(trial.state), cell(trial.seed), cell(trial.steps),
      cell(isNumber(trial.seconds) ? Math.round(trial.seconds) : null), ...varied.map((key) => cell(group.settings[key]))],
  })));
  const failures = groups.flatMap((group) => group.trials).filter((trial) => trial.failure).slice(0, 10);
  const shared = keys.filter((key) => !differs(key)).map((key) => `${key} = ${JSON.stringify(groups[0].settings[key])}`);
  return [
    table("Trials", ["trial", "best validation", "final", "state", "seed", "steps", "seconds", ...varied], rows,
      ...failures.map((trial) => `${trial.name} failed: ${trial.failure}`)),
    folded("settings", groups.length > 1 ? "Settings that all share" : "Settings", false, element("pre", {}, shared.join("\n"))),
  ];
}
