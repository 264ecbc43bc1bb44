// A task's own charts, and the matrix of cross-play.

function seriesTraces({ name, x, y, kind, low, high, text }, at) {
  const colour = colourOf(at);
  if (kind === "bars" || kind === "stacked") {
    const value = text && { text: [label(text)], textposition: "outside", cliponaxis: false };
    return [{ type: "bar", name, x: x.map((each) => (isNumber(each) ? each : label(each))), y, meta: { x }, marker: { color: colour }, ...value }];
  }
  if (kind === "points") return [{ name, x, y, mode: "markers", marker: x.length > 40 ? { color: `${colour}77`, size: 5 } : { color: colour, size: 9 } }];
  if (kind === "reference") return [line(name, x, y, INK, { line: { color: INK, width: 1.3, dash: "dash" } })];
  return [...(low && high ? band(name, x, low, high, colour) : []), line(name, x, y, colour, { mode: x.length > 40 ? "lines" : "lines+markers" })];
}

function seriesChart(block) {
  const [{ series }, x, layout] = [block, { ...block.x }, {}];
  const coloured = series.filter(({ kind }) => kind !== "reference");
  const xs = series.flatMap((each) => each.x).filter((each) => each !== null);
  const has = (wanted) => series.some(({ kind }) => kind === wanted);
  if (!xs.every(isNumber)) x.type = "category";
  if (xs.every((each) => Number.isInteger(each) && Math.abs(each) <= 12) && !has("points")) x.dtick = 1;
  if (has("stacked")) layout.barmode = "stack";
  if (series.every(({ text }) => text)) Object.assign(layout, { showlegend: false, barmode: "overlay", margin: { l: 10, r: 10, t: 24, b: 10 } });
  return chart({ ...block, x }, series.flatMap((each) => seriesTraces(each, Math.max(coloured.indexOf(each), 0))), { layout: () => layout });
}

function matrix(block) {
  const { rows, columns, values, texts, headings: [down, across] } = block;
  const cells = {
    type: "heatmap", z: values, x: columns.map(label), y: rows.map(label), meta: { x: columns, y: rows }, showscale: false, xgap: 2, ygap: 2,
    colorscale: [[0, "#f2f6fc"], [1, "#86b3ec"]], text: texts.map((row) => row.map(label)), texttemplate: "%{text}", textfont: { color: THEMES.light.ink },
    hovertemplate: "%{y} against %{x}: %{text}<extra></extra>",
  };
  const names = { type: "category", showgrid: false };
  const axes = { x: { label: across, ...names }, y: { label: down, ...names, autorange: "reversed" } };
  return chart({ ...block, ...axes }, [cells], { tall: true, leastWidth: 200 + 50 * columns.length });
}
