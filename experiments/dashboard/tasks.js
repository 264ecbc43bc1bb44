// One run's own part: its task's pictures, cross-play, and episodes to read.

function negotiationPictures({ deal_prices: prices, rounds, shares }) {
  const pictures = [];
  if (prices?.length) {
    const distinct = [...new Set(prices)].sort((a, b) => a - b);
    const counts = distinct.map((price) => prices.filter((each) => each === price).length);
    const bars = { type: "bar", name: "deals", x: distinct, y: counts, marker: { color: COLOURS[0] } };
    pictures.push(chart("Deal prices", [bars], { x: "price", y: "deals", layout: { xaxis: { tickprefix: "$" } } }));
  }
  if (shares?.length) {
    const [buyer, supplier] = [0, 1].map((side) => shares.map((deal) => deal[side]));
    const deals = { name: "deals", x: buyer, y: supplier, mode: "markers", marker: { color: `${COLOURS[0]}55`, size: 5 } };
    const frontier = line("Pareto frontier", [0, 1], [1, 0], "#1b2330", { line: { color: "#1b2330", width: 1.3, dash: "dash" } });
    pictures.push(chart("Deals against the Pareto frontier", [frontier, deals], {
      x: "buyer's share", y: "supplier's share",
      notes: ["Shares of the largest surplus that each episode allowed."],
    }));
  }
  if (rounds) {
    const traces = Object.entries(rounds).flatMap(([name, rows], side) => {
      const [x, low, median, high] = [0, 1, 2, 3].map((column) => rows.map((row) => row[column]));
      return [...band(name, x, low, high, COLOURS[side]), line(name, x, median, COLOURS[side], { mode: "lines+markers" })];
    });
    pictures.push(chart("Offers round by round", traces, {
      x: "round", y: "price", layout: { xaxis: { dtick: 1 }, yaxis: { tickprefix: "$" } },
      notes: ["Median and quartiles, of the talks that got that far."],
    }));
  }
  return pictures;
}

function comparisons({ evaluation, algorithm }) {
  if (!evaluation) return [];
  const policies = [[algorithm ?? "policy", evaluation.over_seeds], ...Object.entries(evaluation.baselines)];
  const bars = (title, figures, y) => {
    if (!(figures[0] in evaluation.over_seeds.metrics)) return [];
    const names = figures.map((name) => words(name).replace(/^beat | rate$| score$/g, ""));
    const traces = policies.map(([name, { metrics }], at) =>
      ({ type: "bar", name, x: names, y: figures.map((figure) => metrics[figure]), marker: { color: COLOURS[at % COLOURS.length] } }));
    const yaxis = { rangemode: "nonnegative", tickformat: figures[0].endsWith("_rate") ? ".0%" : "" };
    if (figures.length > 1) return [chart(title, traces, { y, layout: { yaxis } })];
    const apart = traces.map((trace) => ({ ...trace, x: [trace.name], texttemplate: "%{y:.3f}" }));
    return [chart(title, apart, { y, layout: { yaxis, showlegend: false, barmode: "overlay" } })];
  };
  return [
    ...bars("Compression ratio", ["compression_ratio_mean"], "original ÷ compressed size"),
    ...bars("Beats per baseline", ["zlib", "bz2", "lzma", "best_baseline"].map((name) => `beat_${name}_rate`), "episodes"),
    ...bars("Score by part", ["attribute", "option", "price", "type", "task"].map((part) => `${part}_score_mean`), "mean score"),
  ];
}

function crossPlay({ cells, episodes, strangers }) {
  const [buyers, suppliers] = [Object.keys(cells), Object.keys(Object.values(cells)[0])];
  const z = buyers.map((buyer) => suppliers.map((supplier) => cells[buyer][supplier].grade.mean));
  const grid = {
    type: "heatmap", z, x: suppliers.map(label), y: buyers.map(label), meta: { x: suppliers, y: buyers },
    colorscale: [[0, "#f2f6fc"], [1, COLOURS[0]]], texttemplate: "%{z:.3f}", showscale: false, xgap: 2, ygap: 2,
  };
  const against = Object.entries(strangers).map(([run, { mean, interval }]) => `${run} against strangers: ${estimateCell(mean, interval).text}.`);
  return chart("Cross-play: the buyer's grade", [grid], {
    x: "supplier", y: "buyer", tall: true, leastWidth: 200 + 50 * suppliers.length, layout: { xaxis: { type: "category", showgrid: false }, yaxis: { type: "category", autorange: "reversed", showgrid: false } },
    notes: [`${format(episodes)} episodes in each cell. ${against.join(" ")}`],
  });
}

function exploitabilityTable({ trials, steps, lower_bound: overall }) {
  const rows = Object.entries(trials).map(([name, trial]) => ({
    cells: [cell(name), ...[trial.buyer, trial.supplier].map((gain) => estimateCell(gain.mean, gain.interval, "_mean", true)), cell(trial.lower_bound, "_mean")],
  }));
  return table("Exploitability", ["trial", "a buyer gains", "a supplier gains", "at least"], rows,
    `At least ${estimateCell(overall.mean, overall.interval).text}, from best responses of ${format(steps)} steps each.`);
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
    element("pre", { className: agent === "supplier" ? "said supplier" : "said" }, agent && `${agent}: `, reply),
  ]);
  const ending = more ? note("Later steps are left out.") : final && element("pre", { className: "seen" }, final);
  const figures = Object.entries(outcome).filter(([, value]) => value !== null).map(([name, value]) => `${words(name)} ${format(value)}`);
  return folded(key, title, open, element("div", { className: "turns" }, turns, ending), note(figures.join(" · ")));
}

function runSection(run) {
  const { details, kept = [] } = run;
  const pictures = [...negotiationPictures(details ?? {}), ...comparisons(run)];
  const scoreOf = (episode) => format(episode.outcome[run.evaluation?.shown[0]] ?? episode.return);
  const episodes = Object.entries(details?.episodes ?? {}).map(([rank, episode]) =>
    transcript(`${run.name}/${rank}`, `The ${rank} episode: ${scoreOf(episode)}`, episode, true));
  const earlier = kept.map((episode, at) =>
    transcript(`${run.name}/kept/${at}`, `Iteration ${episode.iteration}, ${episode.kept_as}: ${scoreOf(episode)}`, episode, false));
  if (!pictures.length && !episodes.length && !earlier.length && !run.cross_play) return [];
  return [
    element("h2", {}, `Inside ${run.name}`),
    details && note(`${format(details.count)} episodes${details.trial ? ` of the best checkpoint, which is ${details.trial}'s` : ""}.`),
    element("div", { className: "grid" }, pictures),
    run.cross_play && crossPlay(run.cross_play),
    run.exploitability && exploitabilityTable(run.exploitability),
    element("div", { className: "grid" }, episodes),
    earlier.length && folded(`${run.name}/kept`, "Episodes kept while training", false, earlier),
  ].filter(Boolean);
}
