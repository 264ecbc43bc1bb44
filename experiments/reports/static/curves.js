// Learning curves: each group's mean over its seeds, against the baselines and the bound.

const curvesOf = (trial, metric) => trial.curves[metric === "score" ? "score" : "others"];

// Seeds are matched by iteration. A seed that has ended early drops out, and the band widens to match.
function overSeeds(trials, metric, multipliers) {
  const curves = trials.map((trial) => curvesOf(trial, metric)).filter((each) => each[metric]);
  const points = { x: [], y: [], low: [], high: [] };
  if (!curves.length) return points;
  const [fewest, most] = [Math.min, Math.max].map((pick) => pick(...curves.map((each) => each.steps.length)));
  // One seed may need an iteration more than another for the same steps, and alone it would make the line jump.
  for (let at = 0; at < (most - fewest <= 0.05 * most ? fewest : most); at++) {
    const present = curves.filter((each) => isNumber(each[metric][at]));
    if (!present.length) continue;
    const values = present.map((each) => each[metric][at]);
    const mean = average(values);
    const variance = values.length > 1 ? average(values.map((value) => (value - mean) ** 2)) / (values.length - 1) : 0;
    const margin = multipliers[values.length] * Math.sqrt(variance);
    points.x.push(average(present.map((each) => each.steps[at])));
    points.y.push(mean);
    points.low.push(mean - margin);
    points.high.push(mean + margin);
  }
  return points;
}

function groupTraces(group, metric, eachSeed) {
  const { x, y, low, high } = overSeeds(group.trials, metric, data.t);
  if (!x.length) return [];
  const mean = line(group.name, x, y, group.colour, { showlegend: group.colour !== GREY });
  if (group.colour === GREY) return [{ ...mean, line: { color: `${GREY}77`, width: 1 } }];
  if (group.trials.length < 2) return [mean];
  if (!eachSeed) return [...band(group.name, x, low, high, group.colour), mean];
  const seeds = group.trials.map((trial) => {
    const curves = curvesOf(trial, metric);
    const faint = { line: { color: `${group.colour}66`, width: 1 }, showlegend: false, legendgroup: group.name };
    return line(`${group.name}, seed ${trial.seed}`, curves.steps ?? [], curves[metric] ?? [], group.colour, faint);
  });
  return [...seeds, mean];
}

// Only if every run has the same ones, since a baseline says nothing about another task.
function referenceLines(runs, metric) {
  const levels = runs.map(({ reference, headline }) => {
    if (!reference || !/^(score$|validation\/)/.test(metric)) return [];
    const isHeadline = (metrics) => ["score", `validation/${metricKey(metrics, headline)}`].includes(metric);
    const all = Object.entries(reference.baselines);
    const found = all.map(([name, metrics]) => [name, metrics[isHeadline(metrics) ? metricKey(metrics, headline) : metric.slice(11)]]);
    return [...found, ["bound", isHeadline(all[0]?.[1] ?? {}) ? reference.bound : null]].filter(([, value]) => isNumber(value));
  });
  return levels.every((each) => JSON.stringify(each) === JSON.stringify(levels[0])) ? levels[0] : [];
}

// In the margin, where no curve crosses them. Names that would overlap move down.
function levelNames(levels, [low, high], rows) {
  let free = high;
  return levels.toSorted((a, b) => b.y[0] - a.y[0]).filter(({ y: [y] }) => low <= y && y <= high).map(({ name, y: [y] }) => {
    const at = Math.min(y, free);
    free = at - (high - low) / rows;
    return { text: label(name), y: Math.max(at, low), x: 1, xref: "paper", xanchor: "left", showarrow: false, font: { size: 11 } };
  });
}

function labelOf({ labels = [] }, metric) {
  const last = metric.split("/").at(-1);
  const own = metric === "score" ? labels[0] : labels.find(({ name }) => [`${name}_mean`, `${name}_rate`].includes(last));
  return own ?? { label: words(last) };
}

function curveChart(owner, title, runs, metric, options = {}) {
  const groups = runs.flatMap((run) => run.groups).toSorted((a, b) => (b.colour === GREY) - (a.colour === GREY));
  const traces = groups.flatMap((group) => groupTraces(group, metric, view.seeds.has(owner)));
  const end = traces.reduce((most, trace) => Math.max(most, trace.x.at(-1) ?? 0), 1);
  const levels = referenceLines(runs, metric).map(([name, value]) => {
    const style = name === "bound" ? { color: INK, dash: "dash" } : { color: GREY, dash: "dot" };
    return line(name, [0, end], [value, value], GREY, { line: { ...style, width: 1.2 }, showlegend: false });
  });
  // Early bands over few seeds are wide, and would flatten everything else.
  const drawn = [...traces, ...levels].filter((trace) => trace.hoverinfo !== "skip").flatMap((trace) => trace.y).filter(isNumber);
  const [least, most] = [Math.min, Math.max].map((pick) => drawn.reduce((a, b) => pick(a, b), drawn[0] ?? 0));
  const room = 0.08 * (most - least || Math.abs(most) || 1);
  const [own, range, subject] = [labelOf(runs[0], metric), [least - room, most + room], words(metric)];
  const annotations = levelNames(levels, view.zooms.get(`${owner}/${title}/${subject}`)?.y ?? range, options.tall ? 27 : 18);
  const margin = { l: 10, t: 10, b: 10, r: Math.min(10 + 6.5 * Math.max(0, ...levels.map(({ name }) => name.length)), 140) };
  const yaxis = { range, ...unitAxis(metric.endsWith("_rate") ? "%" : own.unit) };
  return chart(owner, title, [...levels, ...traces], { x: "env steps", y: headingOf(own), subject, layout: { yaxis, annotations, margin }, ...options });
}

function learningCurves(task, runs) {
  const owner = data.runs.length > 1 ? (task.startsWith(runs[0].env) ? task : `${task}, from ${runs[0].env}`) : runs[0].name;
  const trials = runs.flatMap((run) => run.groups).flatMap((group) => group.trials);
  const metrics = [...new Set(trials.flatMap((trial) => Object.keys(trial.curves.others)))].filter((name) => name !== "steps");
  if (!metrics.length) return [note("No results yet.")];
  const chosen = metrics.includes(view.metrics.get(owner)) ? view.metrics.get(owner) : "score";
  const choice = element("select", { ariaLabel: "Metric", value: chosen, onchange: changing(({ target }) => view.metrics.set(owner, target.value)) },
    ["score", ...metrics].map((name) => element("option", { value: name, key: name }, words(name))));
  const several = runs.some((run) => run.groups.some((group) => group.trials.length > 1));
  const stride = data.strides[chosen === "score" ? "score" : "others"];
  const meaning = runs[0].meanings?.[labelOf(runs[0], chosen).name ?? chosen.split("/").at(-1).replace(/_(mean|rate)$/, "")];
  const main = curveChart(owner, "Learning curve", runs, chosen, {
    tall: true,
    controls: [several && checkbox(view.seeds.has(owner), () => toggle(view.seeds, owner), "each seed"), choice],
    notes: [[
      meaning?.replaceAll("`", ""),
      runs[0].headline && chosen === "score" && (runs[0].validated ? "This is the greedy policy, on validation episodes." : "These are training episodes."),
      several && "Lines are means over seeds, and bands 95% t intervals.",
      stride > 1 && `One iteration in ${stride} is drawn; result.json has them all.`,
    ].filter(Boolean).join(" ")],
  });
  const others = (runs[0].labels ?? []).slice(1, 4).flatMap(({ name }) => ["mean", "rate"].map((kind) => `validation/${name}_${kind}`)).filter((each) => metrics.includes(each));
  return [main, element("div", { className: "grid", key: owner }, others.map((metric) => curveChart(owner, labelOf(runs[0], metric).label, runs, metric)))];
}
