// Charts, drawn by Plotly once their elements are in the page. The legend is ours, for the keyboard's sake.

const COLOURS = ["#2f7bdb", "#d9730d", "#1f9d67", "#c253ae", "#0d98a5", "#d6524a", "#8a70dd", "#9c8500"];
const GREY = "#8791a0";
const THEMES = {
  light: { ink: "#1b2330", soft: "#3c4655", grid: "#edf0f4", paper: "#ffffff" },
  dark: { ink: "#e8ecf2", soft: "#cdd5e0", grid: "#2b3442", paper: "#1a212c" },
};
const INK = "ink"; // in a trace, stands for the theme's own
const colourOf = (place) => (place < 0 ? GREY : COLOURS[place % COLOURS.length]);
const theme = () => view.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

// Plotly reads some HTML in every label.
const label = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// `owner` names the run or the task that it is about. `layout` is given the range of y that is in view, if it is known.
function chart({ owner, title, x, y, notes = [], headings }, traces, { layout = () => ({}), tall = false, leastWidth = 0, controls = [], subject = "" }) {
  const key = `${owner}/${title}`;
  const [zoomKey, name] = [`${key}/${subject}`, fileName(owner, title, subject)];
  const groupOf = (trace) => `${key}/${trace.legendgroup ?? trace.name}`;
  const zoom = view.zooms.get(zoomKey);
  const own = layout(zoom?.y ?? y.range);

  function figure({ ink, soft, grid, paper }, more = {}) {
    const axis = ({ label: text, tickprefix = "", ticksuffix = "", ...settings }, range) => ({
      title: { text: label(text), standoff: 6 }, gridcolor: grid, zeroline: false, automargin: true, exponentformat: "none", separatethousands: true,
      tickprefix: label(tickprefix), ticksuffix: label(ticksuffix), ...settings, ...(range && { range, autorange: false }),
    });
    return {
      data: traces.map((trace) => ({
        ...trace, name: label(brief(trace.name ?? "")), visible: !view.hidden.has(groupOf(trace)), ...(trace.line?.color === INK && { line: { ...trace.line, color: ink } }),
      })),
      layout: {
        margin: { l: 10, r: 10, t: 10, b: 10 }, font: { family: "system-ui, sans-serif", size: 12, color: soft }, paper_bgcolor: paper, plot_bgcolor: paper,
        dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // so that a swipe scrolls the page
        hoverlabel: { namelength: -1 }, ...own, showlegend: false, xaxis: axis(x, zoom?.x), yaxis: axis(y, zoom?.y), ...more,
      },
    };
  }

  const plot = element("div", {
    key: `plot ${tall}`, tabIndex: 0, role: "img", ariaLabel: `${title}. Plus and minus zoom, the arrow keys then move, and 0 resets.`,
    onkeydown: zoomByKey, zoomKey, figure: figure(THEMES[theme()]), style: `height: ${tall ? 400 : 290}px; min-width: ${leastWidth}px`,
  });
  const picture = (kind) => () => {
    const heading = { text: label([...new Set([brief(owner), title, subject])].filter(Boolean).join(": ")) };
    const more = { title: heading, margin: { ...own.margin, l: 10, t: 50, b: 10 }, showlegend: own.showlegend ?? true, legend: { orientation: "h", x: 0, y: -0.16 } };
    Plotly.downloadImage(structuredClone(figure(THEMES.light, more)), { format: kind, filename: name, width: 900, height: 540, scale: kind === "png" ? 2 : 1 });
  };
  const values = () => downloadTable(name, [headings ?? ["series", x.label || "x", y.label || "y"], ...traces.flatMap(pointsOf)]);
  const buttons = [...zoomButtons(zoomKey), button("SVG", picture("svg")), button("PNG", picture("png")), button("CSV", values)];
  const entries = own.showlegend === false ? [] : traces.filter((trace) => trace.showlegend !== false && !trace.z);
  const legend = entries.map((trace) => {
    const colour = trace.line?.color ?? trace.marker?.color;
    return checkbox(!view.hidden.has(groupOf(trace)), () => toggle(view.hidden, groupOf(trace)), swatch(colour === INK ? "var(--ink)" : colour.slice(0, 7)), brief(trace.name));
  });
  return card(key, title, [...controls, element("span", { className: "buttons" }, buttons)], element("div", { className: "legend" }, legend),
    leastWidth ? element("div", { className: "wide" }, plot) : plot, notes.map(note));
}

function pointsOf(trace) {
  const xs = trace.meta?.x ?? trace.x;
  if (trace.z) return trace.z.flatMap((row, at) => row.map((z, column) => [trace.meta.y[at], xs[column], z]));
  return xs.map((x, at) => [trace.name, x, trace.y?.[at]]);
}

// A chart is made once, and then given only what has changed.
function drawCharts() {
  for (const plot of document.querySelectorAll("main [role=img]")) {
    const [wanted, isNew] = [JSON.stringify(plot.figure), !plot.drawn];
    if (wanted === plot.drawn) continue;
    plot.drawn = wanted;
    Plotly.react(plot, { ...JSON.parse(wanted), config: { responsive: true, displayModeBar: false, doubleClick: false, showTips: false } });
    if (isNew) followDrags(plot);
  }
}

function line(name, x, y, colour, more = {}) {
  const mode = x.length > 1 ? "lines" : "markers";
  return { name, x, y, mode, line: { color: colour, width: 2.5 }, marker: { color: colour === INK ? GREY : colour }, legendgroup: name, ...more };
}

function band(name, x, low, high, colour) {
  const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip", showlegend: false, legendgroup: name };
  return [{ ...edge, name: `${name}, low`, y: low }, { ...edge, name: `${name}, high`, y: high, fill: "tonexty", fillcolor: `${colour}33` }];
}
