// Zooming by keys and buttons. It narrows x and fits y to what is left, so that there is always data in view.

const ZOOMS = { "+": [0.5, 0], "=": [0.5, 0], "-": [2, 0], ArrowLeft: [1, -0.25], ArrowRight: [1, 0.25] };

function padded([least, most]) {
  const room = 0.08 * (most - least || Math.abs(most) || 1);
  return [least - room, most + room];
}

function zoomBy(plot, key) {
  const [[scale, shift], { range: [low, high], type }] = [ZOOMS[key], plot.layout.xaxis];
  // Bands and baselines span the chart, and say nothing of where the data is.
  const shown = plot.data.filter((trace) => trace.visible && trace.hoverinfo !== "skip" && !trace.meta?.isLevel);
  const names = [...new Set(shown.flatMap((trace) => trace.x))];
  const points = shown.flatMap((trace) => trace.x.map((x, at) => [type === "category" ? names.indexOf(x) : x, trace.y[at]])).filter(([x]) => isNumber(x));
  const [first, last] = extent(points.map(([x]) => x));
  const half = (scale * (high - low)) / 2;
  if (2 * half >= last - first) return view.zooms.delete(plot.zoomKey);
  let centre = Math.min(Math.max((low + high) / 2 + shift * (high - low), first + half), last - half);
  const inside = () => points.filter(([x]) => Math.abs(x - centre) <= half * 1.0001);
  if (!inside().length) [centre] = points.reduce((a, b) => (Math.abs(b[0] - centre) < Math.abs(a[0] - centre) ? b : a));
  const heights = inside().map(([, y]) => y).filter(isNumber);
  const fitsY = heights.length && shown.every((trace) => !["bar", "heatmap"].includes(trace.type));
  view.zooms.set(plot.zoomKey, { x: [centre - half, centre + half], y: fitsY ? padded(extent(heights)) : undefined });
}

function zoomByKey(event) {
  const plot = event.currentTarget;
  const isOurs = event.key === "0" || (event.key in ZOOMS && (!event.key.startsWith("Arrow") || view.zooms.has(plot.zoomKey)));
  if (!isOurs || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  event.key === "0" ? view.zooms.delete(plot.zoomKey) : zoomBy(plot, event.key);
  draw();
}

function zoomButtons(zoomKey) {
  const pressing = (key) => changing(({ target }) => zoomBy(target.closest(".card").querySelector(".js-plotly-plot"), key));
  const isOn = view.zooms.has(zoomKey);
  return [
    button("+", pressing("+"), "Zoom in"), button("−", pressing("-"), "Zoom out"),
    button(isOn ? "Zoomed: reset" : "Reset", changing(() => view.zooms.delete(zoomKey)), "Reset the zoom", { ariaPressed: String(isOn) }),
  ];
}

function followDrags(plot) {
  plot.on("plotly_relayout", (change) => {
    if (!Object.keys(change).some((name) => name.includes(".range"))) return;
    view.zooms.set(plot.zoomKey, { x: [...plot.layout.xaxis.range], y: [...plot.layout.yaxis.range] });
    setTimeout(draw); // once Plotly has finished with the drag
  });
  plot.on("plotly_doubleclick", changing(() => view.zooms.delete(plot.zoomKey)));
}
