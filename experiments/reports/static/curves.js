// Learning curves: each group's mean over its seeds, against the baselines and the bound.

const DASHES = ["solid", "dash", "dot", "dashdot", "longdash"];
const curveOf = (trial, metric) => {
  const { steps, [metric]: values } = trial[metric === "score" ? "score" : "others"];
  return { seed: trial.seed, x: steps ?? [], y: values ?? [] };
};

// Seeds are matched point by point, and the mean is drawn only where all of them have a value.
function overSeeds(seeds) {
  const points = { x: [], y: [], low: [], high: [] };
  for (let at = 0; at < seeds[0].y.length; at++) {
    const values = seeds.map(({ y }) => y[at]);
    if (!values.every(isNumber)) continue;
    const mean = average(values);
    const margin = data.t[values.length] * Math.sqrt(average(values.map((value) => (value - mean) ** 2)) / (values.length - 1));
    points.x.push(average(seeds.map(({ x }) => x[at])));
    points.y.push(mean);
    points.low.push(mean - margin);
    points.high.push(mean + margin);
  }
  return points;
}

function groupTraces({ name, colour: place, trials }, metric, eachSeed, isAlone) {
  const [seeds, colour] = [trials.map((trial) => curveOf(trial, metric)).filter(({ y }) => y.length), colourOf(place)];
  if (!seeds.length) return [];
  const { x, y, low, high } = overSeeds(seeds);
  if (place < 0) return [line(name, x, y, GREY, { line: { color: `${GREY}99`, width: 1 }, showlegend: false })];
  if (trials.length < 2) return [line(name, x, y, colour)];
  const thin = (seed, at, from) => {
    const style = isAlone && eachSeed ? { color: colourOf(at + 1) } : { color: colour, dash: DASHES[at % DASHES.length] };
    return line(`${name}, seed ${seed.seed}`, seed.x.slice(from), seed.y.slice(from), style.color, { line: { ...style, width: 1.3 }, ...(!eachSeed && { legendgroup: name, showlegend: false }) });
  };
  if (seeds.length < 2) return [{ ...thin(seeds[0], 0, 0), showlegend: true }];
  if (eachSeed) return [...seeds.map((seed, at) => thin(seed, at, 0)), line(name, x, y, colour)];
  // A seed that is ahead goes on alone. One iteration more is only how its steps were cut into batches.
  const [shortest] = extent(seeds.map((seed) => seed.y.length));
  const ahead = seeds.flatMap((seed, at) => (seed.y.length > shortest + 1 ? [thin(seed, at, shortest - 1)] : []));
  return [...ahead, ...band(name, x, low, high, colour), line(name, x, y, colour)];
}

// In the margin, where no curve crosses them. Names that would overlap move apart, and a leader ties each to its line.
function levelNames(levels, [low, high], rows) {
  const gap = (high - low) / rows;
  const shown = Object.entries(levels).filter(([, y]) => low <= y && y <= high).toSorted(([, a], [, b]) => b - a);
  let free = high;
  return shown.map(([name, y], at) => {
    const place = Math.max(Math.min(y, free), low + gap * (shown.length - 1 - at));
    free = place - gap;
    return {
      text: label(name), x: 1, xref: "paper", y, ax: 22, ay: place, ayref: "y", xanchor: "left", font: { size: 11 }, borderpad: 0, arrowhead: 0, arrowwidth: 1, arrowcolor: GREY,
    };
  });
}

function curveChart({ owner, groups, metrics }, title, metric, options = {}) {
  const { name: subject, levels, y, note: text } = metrics[metric];
  const traces = groups.toSorted((a, b) => (b.colour < 0) - (a.colour < 0)).flatMap((group) => groupTraces(group, metric, view.seeds.has(owner), groups.length === 1));
  const [, end] = extent([1, ...traces.map((trace) => trace.x.at(-1) ?? 0)]);
  const lines = Object.entries(levels).map(([name, value]) => {
    const style = name === "bound" ? { color: INK, dash: "dash" } : { color: GREY, dash: "dot" };
    return line(name, [0, end], [value, value], GREY, { line: { ...style, width: 1.2 }, showlegend: false, meta: { isLevel: true } });
  });
  // Early bands over few seeds are wide, and would flatten everything else.
  const range = padded(extent([...traces, ...lines].filter((trace) => trace.hoverinfo !== "skip").flatMap((trace) => trace.y).filter(isNumber)));
  const longest = Math.max(0, ...Object.keys(levels).map((name) => name.length));
  const margin = { l: 10, t: 10, b: 10, r: longest ? Math.min(30 + 6.2 * longest, 150) : 10 };
  const layout = (inView) => ({ margin, annotations: levelNames(levels, inView, options.tall ? 24 : 16) });
  const about = { owner, title, x: { label: "env steps", range: [0, end], exponentformat: "SI", hoverformat: ",.0f" }, y: { ...y, range }, notes: options.tall ? [text] : [] };
  return chart(about, [...lines, ...traces], { layout, subject, ...options });
}

function curves(block) {
  const { owner, metrics, groups, beside } = block;
  const chosen = view.metrics.get(owner) in metrics ? view.metrics.get(owner) : "score";
  const choice = element("select", { ariaLabel: "Metric", value: chosen, onchange: changing(({ target }) => view.metrics.set(owner, target.value)) },
    Object.entries(metrics).map(([key, { name }]) => element("option", { value: key, key }, name)));
  const seeds = groups.some((group) => group.trials.length > 1) && checkbox(view.seeds.has(owner), () => toggle(view.seeds, owner), "each seed");
  return [
    curveChart(block, "Learning curve", chosen, { tall: true, controls: [seeds, choice] }),
    element("div", { className: "grid", key: owner }, beside.map((metric) => curveChart(block, metrics[metric].title, metric))),
  ];
}
