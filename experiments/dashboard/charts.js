// Charts, drawn by Plotly once their elements are in the page.

const COLOURS = ["#1f66c1", "#d9730d", "#1a8a5a", "#b0409b", "#00838f", "#c23b33", "#6f52c9", "#8a7400"];
const GREY = "#8791a0";
const undrawn = [];

// Plotly reads some HTML in every label.
const label = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const brief = (text) => (text.length > 44 ? `${text.slice(0, 43)}…` : text);

function chart(title, traces, { x, y, layout = {}, tall = false, leastWidth = 0, controls = [], notes = [] }) {
  const plot = element("div", { className: tall ? "plot tall" : "plot" });
  plot.style.minWidth = `${leastWidth}px`;
  const axis = (text, more) => ({ title: { text: label(text ?? ""), standoff: 6 }, gridcolor: "#edf0f4", zeroline: false, automargin: true, ...more });
  const fullLayout = {
    margin: { l: 10, r: 10, t: 10, b: 10 },
    font: { family: "system-ui, sans-serif", size: 12, color: "#3c4655" },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", maxheight: 0.45, font: { size: 11 }, tracegroupgap: 0 },
    hoverlabel: { namelength: -1 },
    ...layout,
    xaxis: axis(x, layout.xaxis),
    yaxis: axis(y, layout.yaxis),
  };
  const named = traces.map((trace) => ({ ...trace, name: label(brief(trace.name ?? "")) }));
  undrawn.push(() => Plotly.newPlot(plot, named, fullLayout, { responsive: true, displayModeBar: false }));

  const picture = (kind) => () => Plotly.downloadImage(plot, { format: kind, filename: fileName(title), width: 900, height: 540, scale: kind === "png" ? 2 : 1 });
  const values = () => downloadTable(title, [["series", x ?? "x", y ?? "y"], ...traces.flatMap(pointsOf)]);
  const buttons = [button("SVG", picture("svg")), button("PNG", picture("png")), button("CSV", values)];
  return card(title, [...controls, ...buttons], leastWidth ? element("div", { className: "scroll" }, plot) : plot, notes.filter(Boolean).map(note));
}

function pointsOf(trace) {
  const xs = trace.meta?.x ?? trace.x;
  if (trace.z) return trace.z.flatMap((row, at) => row.map((z, column) => [trace.meta.y[at], xs[column], z]));
  return xs.map((x, at) => [trace.name, x, trace.y?.[at]]);
}

function drawCharts() {
  for (const draw of undrawn.splice(0)) draw();
}

function line(name, x, y, colour, more = {}) {
  const mode = x.length > 1 ? "lines" : "markers";
  return { name, x, y, mode, line: { color: colour, width: 2 }, marker: { color: colour }, legendgroup: name, ...more };
}

function band(name, x, low, high, colour) {
  const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip", showlegend: false, legendgroup: name };
  return [{ ...edge, name: `${name}, low`, y: low }, { ...edge, name: `${name}, high`, y: high, fill: "tonexty", fillcolor: `${colour}2b` }];
}
