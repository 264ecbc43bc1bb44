// One run's own part: its task's charts, cross-play, and episodes to read.

function seriesTraces({ name, x, y, kind, low, high }, at) {
  const colour = COLOURS[at % COLOURS.length];
  if (kind === "bars" || kind === "stacked") return [{ type: "bar", name, x: x.map((each) => (isNumber(each) ? each : label(each))), y, meta: { x }, marker: { color: colour } }];
  if (kind === "points") return [{ name, x, y, mode: "markers", marker: x.length > 40 ? { color: `${colour}55`, size: 5 } : { color: colour, size: 9 } }];
  if (kind === "reference") return [line(name, x, y, "#1b2330", { line: { color: "#1b2330", width: 1.3, dash: "dash" } })];
  return [...(low && high ? band(name, x, low, high, colour) : []), line(name, x, y, colour, { mode: x.length > 40 ? "lines" : "lines+markers" })];
}

function taskChart({ title, series, x_label: x, y_label: y, x_unit: xUnit, y_unit: yUnit, note: text }) {
  const axis = (unit) => (unit === "%" ? { tickformat: ".0%" } : { tickprefix: label(unit) });
  const coloured = series.filter(({ kind }) => kind !== "reference");
  const traces = series.flatMap((each) => seriesTraces(each, Math.max(coloured.indexOf(each), 0)));
  const layout = { xaxis: axis(xUnit), yaxis: axis(yUnit) };
  if (series.some(({ kind }) => kind === "stacked")) Object.assign(layout, { barmode: "stack", showlegend: true });
  if (series.some(({ x: values }) => values.some((each) => !isNumber(each)))) layout.xaxis.type = "category";
  const xs = series.flatMap((each) => each.x);
  if (xs.every((each) => Number.isInteger(each) && Math.abs(each) <= 12)) layout.xaxis.dtick = series.some(({ kind }) => kind === "points") ? null : 1;
  // One bar for each series, under its own name, needs no legend.
  if (series.every((each) => each.kind === "bars" && each.x.length === 1 && each.x[0] === each.name)) {
    Object.assign(layout, { showlegend: false, barmode: "overlay" });
    for (const trace of traces) trace.texttemplate = yUnit === "%" ? "%{y:.1%}" : "%{y:.3f}";
  }
  return chart(title, traces, { x: x || undefined, y: y || undefined, layout, notes: [text] });
}

function crossPlay({ cells, episodes, strangers, seats: [first, other], payoff }) {
  const [rows, columns] = [Object.keys(cells), Object.keys(Object.values(cells)[0])];
  const z = rows.map((row) => columns.map((column) => cells[row][column][payoff].mean));
  const grid = {
    type: "heatmap", z, x: columns.map(label), y: rows.map(label), meta: { x: columns, y: rows },
    colorscale: [[0, "#f2f6fc"], [1, COLOURS[0]]], texttemplate: "%{z:.3f}", showscale: false, xgap: 2, ygap: 2,
  };
  const against = Object.entries(strangers).map(([run, { mean, interval }]) => `${run} against strangers: ${estimateCell(mean, interval).text}.`);
  return chart(`Cross-play: the ${first}'s ${words(payoff)}`, [grid], {
    x: other, y: first, tall: true, leastWidth: 200 + 50 * columns.length, layout: { xaxis: { type: "category", showgrid: false }, yaxis: { type: "category", autorange: "reversed", showgrid: false } },
    notes: [`${format(episodes)} episodes in each cell. ${against.join(" ")}`],
  });
}

function exploitabilityTable({ trials, steps, lower_bound: overall }) {
  const agents = Object.keys(Object.values(trials)[0]).filter((key) => key !== "lower_bound");
  const rows = Object.entries(trials).map(([name, trial]) => ({
    cells: [cell(name), ...agents.map((agent) => estimateCell(trial[agent].mean, trial[agent].interval, "_mean", true)), cell(trial.lower_bound, "_mean")],
  }));
  return table("Exploitability", ["trial", ...agents.map((agent) => `a ${agent} gains`), "at least"], rows,
    `At least ${estimateCell(overall.mean, overall.interval).text}, from best responses of ${format(steps)} steps each.`);
}

function lineageTable(lineage) {
  const keys = Object.keys(lineage[0].settings);
  const rows = lineage.map(({ generation, member, parent, steps, score, settings }) => ({
    cells: [cell(member), cell(generation), cell(parent ?? (generation > 1 ? "its own" : "new")), ...keys.map((key) => cell(settings[key])), cell(steps), cell(score, "_mean")],
  }));
  return table("Lineage", ["member", "generation", "weights from", ...keys, "steps at the end", "score"], rows,
    "After each generation, the worst members take the weights of one of the best, and a variation of its settings. Each seed is a population of its own.");
}

// A text env states its rules again in every observation.
function withoutRepeats(observation, before) {
  const [now, then] = [observation, before].map((text) => (text ?? "").split("\n\n"));
  const first = now.findIndex((paragraph, at) => paragraph !== then[at]);
  return first > 0 ? ["[…]", ...now.slice(first)].join("\n\n") : observation;
}

function transcript(key, title, { steps, more, final_observation: final, outcome }, open) {
  const turns = steps.flatMap(({ agent, observation, reply }, at) => [
    element("pre", { className: "seen" }, withoutRepeats(observation, steps.findLast((step, n) => n < at && step.agent === agent)?.observation)),
    element("pre", { className: agent !== steps[0].agent ? "said other" : "said" }, agent && `${agent}: `, reply),
  ]);
  const ending = more ? note("Later steps are left out.") : final && element("pre", { className: "seen" }, final);
  const values = Object.entries(outcome).filter(([, value]) => value !== null).map(([name, value]) => `${words(name)} ${format(value)}`);
  return folded(key, title, open, element("div", { className: "turns" }, turns, ending), note(values.join(" · ")));
}

function runSection(run) {
  const { details, kept = [] } = run;
  const charts = groupedBy(details?.charts ?? [], ({ section }) => section ?? "").flatMap((same) =>
    [same[0].section && element("h2", {}, same[0].section), element("div", { className: "grid" }, same.map(taskChart))]);
  const scoreOf = (episode) => format(episode.outcome[run.evaluation?.labels.find(({ name }) => name in episode.outcome || name === "episode_return")?.name] ?? episode.return);
  const episodes = Object.entries(details?.episodes ?? {}).map(([rank, episode]) =>
    transcript(`${run.name}/${rank}`, `The ${rank} episode: ${scoreOf(episode)}`, episode, true));
  const earlier = kept.map((episode, at) =>
    transcript(`${run.name}/kept/${at}`, `Iteration ${episode.iteration}, ${episode.kept_as}: ${scoreOf(episode)}`, episode, false));
  if (!charts.length && !episodes.length && !earlier.length && !run.cross_play && !run.lineage?.length) return [];
  return [
    element("h2", {}, `Inside ${run.name}`),
    details && note(`${format(details.count)} episodes${details.trial ? ` of the best checkpoint, which is ${details.trial}'s` : ""}.`),
    ...charts,
    run.lineage?.length && lineageTable(run.lineage),
    run.cross_play && crossPlay(run.cross_play),
    run.exploitability && exploitabilityTable(run.exploitability),
    episodes.length && element("h2", {}, "Episodes"),
    element("div", { className: "grid" }, episodes),
    earlier.length && folded(`${run.name}/kept`, "Episodes kept while training", false, earlier),
  ].filter(Boolean);
}
