// Charts, drawn by Plotly once their elements are in the page. The legend and the zoom are ours, for the keyboard's sake.

const COLOURS = ["#2f7bdb", "#d9730d", "#1f9d67", "#c253ae", "#0d98a5", "#d6524a", "#8a70dd", "#9c8500"];
const GREY = "#8791a0";
const THEMES = {
  light: { ink: "#1b2330", soft: "#3c4655", grid: "#edf0f4", paper: "#ffffff" },
  dark: { ink: "#e8ecf2", soft: "#b7c0cd", grid: "#2b3442", paper: "#1a212c" },
};
const INK = "ink"; // in a trace, stands for the theme's own
const theme = () => view.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

// Plotly reads some HTML in every label.
const label = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function unitAxis(unit) {
  if (unit === "%") return { tickformat: ".1~%", hoverformat: ".2~%" };
  return isMoney(unit) ? { tickprefix: label(unit), tickformat: ",~f", hoverformat: ",.2~f" } : { ticksuffix: unit ? ` ${label(unit)}` : "" };
}

// `owner` names the run or the task that it is about.
function chart(owner, title, traces, { x, y, layout = {}, tall = false, leastWidth = 0, controls = [], notes = [], headings, subject = "" }) {
  const key = `${owner}/${title}`;
  const [zoomKey, name] = [`${key}/${subject}`, fileName(owner, title, subject)];
  const groupOf = (trace) => `${key}/${trace.legendgroup ?? trace.name}`;

  function figure({ ink, soft, grid, paper }, more = {}) {
    const axis = (text, own, range) => ({
      title: { text: label(text ?? ""), standoff: 6 }, gridcolor: grid, zeroline: false, automargin: true, ...own, ...(range && { range, autorange: false }),
    });
    const zoom = view.zooms.get(zoomKey);
    return {
      data: traces.map((trace) => ({
        ...trace, name: label(brief(trace.name ?? "")), visible: !view.hidden.has(groupOf(trace)), ...(trace.line?.color === INK && { line: { ...trace.line, color: ink } }),
      })),
      layout: {
        margin: { l: 10, r: 10, t: 10, b: 10 }, font: { family: "system-ui, sans-serif", size: 12, color: soft }, paper_bgcolor: paper, plot_bgcolor: paper,
        hoverlabel: { namelength: -1 }, ...layout, showlegend: false, xaxis: axis(x, layout.xaxis, zoom?.x), yaxis: axis(y, layout.yaxis, zoom?.y), ...more,
      },
    };
  }

  function move(plot, scale, right, up) {
    const moved = ({ range: [low, high] }, shift) => [-1, 1].map((side) => (low + high) / 2 + (high - low) * (shift + (side * scale) / 2));
    view.zooms.set(zoomKey, { x: moved(plot.layout.xaxis, right), y: moved(plot.layout.yaxis, up) });
    draw();
  }

  const steps = { "+": [0.5, 0, 0], "=": [0.5, 0, 0], "-": [2, 0, 0], ArrowLeft: [1, -0.2, 0], ArrowRight: [1, 0.2, 0], ArrowUp: [1, 0, 0.2], ArrowDown: [1, 0, -0.2] };
  const reset = changing(() => view.zooms.delete(zoomKey));
  const onkeydown = (event) => {
    const isOurs = event.key.startsWith("Arrow") ? view.zooms.has(zoomKey) : event.key in steps || event.key === "0";
    if (!isOurs || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.key === "0" ? reset() : move(event.currentTarget, ...steps[event.key]);
  };
  const plot = element("div", {
    key: `plot ${tall}`, tabIndex: 0, role: "img", ariaLabel: `${title}. Plus and minus zoom, the arrow keys then move, and 0 resets.`,
    onkeydown, zoomKey, figure: figure(THEMES[theme()]), style: `height: ${tall ? 400 : 290}px; min-width: ${leastWidth}px`,
  });
  const zoom = (sign) => ({ target }) => move(target.closest(".card").querySelector(".js-plotly-plot"), ...steps[sign]);

  const picture = (kind) => () => {
    const heading = { text: label([...new Set([brief(owner), title, subject])].filter(Boolean).join(": ")) };
    const more = { title: heading, margin: { ...layout.margin, l: 10, t: 50, b: 10 }, showlegend: layout.showlegend ?? true, legend: { orientation: "h", x: 0, y: -0.16 } };
    Plotly.downloadImage(structuredClone(figure(THEMES.light, more)), { format: kind, filename: name, width: 900, height: 540, scale: kind === "png" ? 2 : 1 });
  };
  const values = () => downloadTable(name, [headings ?? ["series", x ?? "x", y ?? "y"], ...traces.flatMap(pointsOf)]);
  const buttons = [
    button("+", zoom("+"), "Zoom in"), button("−", zoom("-"), "Zoom out"), button("Reset", reset, "Reset the zoom"),
    button("SVG", picture("svg")), button("PNG", picture("png")), button("CSV", values),
  ];
  const entries = layout.showlegend === false ? [] : traces.filter((trace) => trace.showlegend !== false && !trace.z);
  const legend = entries.map((trace) => {
    const colour = trace.line?.color ?? trace.marker?.color;
    return checkbox(!view.hidden.has(groupOf(trace)), () => toggle(view.hidden, groupOf(trace)), swatch(colour === INK ? "var(--ink)" : colour.slice(0, 7)), brief(trace.name));
  });
  return card(key, title, [...controls, element("span", { className: "buttons" }, buttons)], element("div", { className: "legend" }, legend),
    leastWidth ? element("div", { className: "wide" }, plot) : plot, notes.filter(Boolean).map(note));
}

function pointsOf(trace) {
  const xs = trace.meta?.x ?? trace.x;
  if (trace.z) return trace.z.flatMap((row, at) => row.map((z, column) => [trace.meta.y[at], xs[column], z]));
  return xs.map((x, at) => [trace.name, x, trace.y?.[at]]);
}

function drawCharts() {
  for (const plot of document.querySelectorAll("[role=img]")) {
    const [wanted, isNew] = [JSON.stringify(plot.figure), !plot.drawn];
    if (wanted === plot.drawn) continue;
    plot.drawn = wanted;
    Plotly.react(plot, { ...JSON.parse(wanted), config: { responsive: true, displayModeBar: false, doubleClick: false, showTips: false } });
    if (!isNew) continue;
    plot.on("plotly_relayout", (change) => {
      const { xaxis, yaxis } = plot.layout;
      if (Object.keys(change).some((name) => name.includes(".range"))) view.zooms.set(plot.zoomKey, { x: [...xaxis.range], y: [...yaxis.range] });
      plot.drawn = "moved";
    });
    plot.on("plotly_doubleclick", changing(() => view.zooms.delete(plot.zoomKey)));
  }
}

function line(name, x, y, colour, more = {}) {
  const mode = x.length > 1 ? "lines" : "markers";
  return { name, x, y, mode, line: { color: colour, width: 2 }, marker: { color: colour === INK ? GREY : colour }, legendgroup: name, ...more };
}

function band(name, x, low, high, colour) {
  const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip", showlegend: false, legendgroup: name };
  return [{ ...edge, name: `${name}, low`, y: low }, { ...edge, name: `${name}, high`, y: high, fill: "tonexty", fillcolor: `${colour}2b` }];
}
