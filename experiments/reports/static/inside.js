// One run's own part: its task's charts, cross-play, and its episodes.

function seriesTraces({ name, x, y, kind, low, high }, at) {
  const colour = COLOURS[at % COLOURS.length];
  if (kind === "bars" || kind === "stacked") return [{ type: "bar", name, x: x.map((each) => (isNumber(each) ? each : label(each))), y, meta: { x }, marker: { color: colour } }];
  if (kind === "points") return [{ name, x, y, mode: "markers", marker: x.length > 40 ? { color: `${colour}55`, size: 5 } : { color: colour, size: 9 } }];
  if (kind === "reference") return [line(name, x, y, INK, { line: { color: INK, width: 1.3, dash: "dash" } })];
  return [...(low && high ? band(name, x, low, high, colour) : []), line(name, x, y, colour, { mode: x.length > 40 ? "lines" : "lines+markers" })];
}

function taskChart(owner, { title, series, x_label: x, y_label: y, x_unit: xUnit, y_unit: yUnit, note: text }) {
  const coloured = series.filter(({ kind }) => kind !== "reference");
  const traces = series.flatMap((each) => seriesTraces(each, Math.max(coloured.indexOf(each), 0)));
  const layout = { xaxis: unitAxis(xUnit), yaxis: unitAxis(yUnit) };
  if (series.some(({ kind }) => kind === "stacked")) layout.barmode = "stack";
  if (series.some(({ x: values }) => values.some((each) => !isNumber(each)))) layout.xaxis.type = "category";
  const xs = series.flatMap((each) => each.x);
  if (xs.every((each) => Number.isInteger(each) && Math.abs(each) <= 12)) layout.xaxis.dtick = series.some(({ kind }) => kind === "points") ? null : 1;
  // One bar for each series, under its own name, needs no legend.
  if (series.every((each) => each.kind === "bars" && each.x.length === 1 && each.x[0] === each.name)) {
    Object.assign(layout, { showlegend: false, barmode: "overlay" });
    for (const trace of traces) Object.assign(trace, { text: trace.y.map((value) => label(format(value, yUnit === "%" ? "_rate" : "_mean"))), textposition: "outside", cliponaxis: false });
    layout.margin = { l: 10, r: 10, t: 24, b: 10 };
  }
  return chart(owner, title, traces, { x: x || undefined, y: y || undefined, layout, notes: [text] });
}

function crossPlay(owner, { cells, episodes, strangers, seats: [first, other], payoff }) {
  const [rows, columns] = [Object.keys(cells), Object.keys(Object.values(cells)[0])];
  const z = rows.map((row) => columns.map((column) => cells[row][column][payoff].mean));
  const grid = {
    type: "heatmap", z, x: columns.map(label), y: rows.map(label), meta: { x: columns, y: rows }, showscale: false, xgap: 2, ygap: 2,
    colorscale: [[0, "#f2f6fc"], [1, "#86b3ec"]], text: z.map((row) => row.map((value) => format(value, "_mean"))), texttemplate: "%{text}", textfont: { color: THEMES.light.ink },
  };
  const against = Object.entries(strangers).map(([run, { mean, interval }]) => `${run} against strangers: ${estimateCell(mean, interval).text}.`);
  return chart(owner, `Cross-play: the ${first}'s ${words(payoff)}`, [grid], {
    x: other, y: first, headings: [first, other, words(payoff)], tall: true, leastWidth: 200 + 50 * columns.length,
    layout: { xaxis: { type: "category", showgrid: false }, yaxis: { type: "category", autorange: "reversed", showgrid: false } },
    notes: [
      `Each row's ${first} meets each column's ${other}, for ${format(episodes)} episodes. Darker is better for the ${first}.`,
      `Strangers are the opponents that it never trained with: other seeds and the scripts. ${against.join(" ")}`,
    ],
  });
}

function exploitabilityTable(owner, { trials, steps, lower_bound: overall }) {
  const agents = Object.keys(Object.values(trials)[0]).filter((key) => key !== "lower_bound");
  const rows = Object.entries(trials).map(([name, trial]) => ({
    cells: [cell(name), ...agents.map((agent) => gapCell(trial[agent])), cell(trial.lower_bound, "_mean")],
  }));
  return table(owner, "Exploitability", ["trial", ...agents.map((agent) => `a new ${agent} gains`), "in all, at least"], rows,
    `For each agent, a new policy was trained for ${format(steps)} steps against the others, who were held still. Exploitability is the sum of what these gain ` +
    `over the policies that they replace, and is 0 at an equilibrium. Here it is at least ${estimateCell(overall.mean, overall.interval).text}: longer training might find more.`);
}

function lineageTable(owner, lineage) {
  const keys = Object.keys(lineage[0].settings);
  const rows = lineage.map(({ generation, member, parent, steps, score, settings }) => ({
    cells: [cell(member), cell(generation), cell(parent ?? (generation > 1 ? "its own" : "new")), ...keys.map((key) => settingCell(settings[key])), cell(steps), cell(score, "_mean")],
  }));
  return table(owner, "Lineage", ["member", "generation", "weights from", ...keys, "steps at the end", "score"], rows,
    "After each generation, the worst members take the weights of one of the best, and a variation of its settings. Each seed is a population of its own.");
}

function caption({ details: { trial, count }, evaluation }) {
  if (!trial) return `The charts and episodes are from the file's ${format(count)} episodes.`;
  const all = evaluation?.episodes ?? count;
  return `The charts and episodes are of the best checkpoint of ${trial}, on ${count < all ? `the first ${format(count)} of the` : "all"} ${format(all)} evaluation episodes. ` +
    "A chart that compares policies has the numbers of the results table instead.";
}

function runSection(run, id) {
  const charts = [...groupedBy(run.details?.charts ?? [], ({ section }) => section ?? "")].flatMap(([section, same]) => [
    section && element("p", { className: "part" }, section),
    ...same.filter((each) => each.rows).map((each) => textTable(run.name, each)),
    element("div", { className: "grid", key: `${run.name}/${section}` }, same.filter((each) => each.series).map((each) => taskChart(run.name, each))),
  ]);
  const episodes = episodeCards(run);
  const parts = [
    ...charts,
    run.lineage?.length && lineageTable(run.name, run.lineage),
    run.cross_play && crossPlay(run.name, run.cross_play),
    run.exploitability && exploitabilityTable(run.name, run.exploitability),
    episodes.length && element("p", { className: "part" }, "Episodes"),
    ...episodes,
  ].filter(Boolean);
  return parts.length ? element("section", { key: `inside ${run.name}` }, element("h3", { id }, `Inside ${run.name}`), run.details && note(caption(run)), parts) : null;
}
