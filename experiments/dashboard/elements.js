// Elements, numbers and tables. Text only ever enters the page as text nodes.

const view = { open: new Map(), sorts: new Map(), metric: null, seeds: false }; // outlives a redraw

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

const note = (text) => element("p", { className: "note" }, text);
const button = (text, onclick) => element("button", { type: "button", onclick }, text);
const isNumber = (value) => typeof value === "number";
const average = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const words = (name) => name.replace(/_mean$/, "").replaceAll("_", " ");
const headingOf = ({ label: text, unit }) => (unit ? `${text} (${unit})` : text);
const metricKey = (metrics, outcome) => outcome + (`${outcome}_rate` in metrics ? "_rate" : "_mean");

function format(value, name = "") {
  if (value === null || value === undefined) return "–";
  if (!isNumber(value)) return typeof value === "string" ? value : JSON.stringify(value);
  if (name.endsWith("_rate")) return `${(100 * value).toFixed(1)}%`;
  const size = Math.abs(value);
  const digits = size >= 1000 || (Number.isInteger(value) && !name.endsWith("_mean")) ? 0 : size >= 10 ? 2 : 3;
  if (size && size < 0.01 && !name.endsWith("_mean")) return value.toExponential(1);
  return value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

// A cell has the text to show, and the value to sort by and to download.
const cell = (value, name) => ({ value, text: format(value, name) });

// An outcome that is a string shows its commonest value.
function metricCell(metrics, { name, decimals }) {
  const groups = Object.entries(metrics[`by_${name}`] ?? {}).toSorted(([, a], [, b]) => b.episodes - a.episodes);
  if (groups.length) {
    const share = groups[0][1].episodes / groups.reduce((sum, [, { episodes }]) => sum + episodes, 0);
    return cell(`${groups[0][0]} (${(100 * share).toFixed(0)}%)`);
  }
  const key = metricKey(metrics, name);
  if (!isNumber(decimals) || !isNumber(metrics[key])) return cell(metrics[key], key);
  return { value: metrics[key], text: metrics[key].toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals }) };
}

// With the wider side, rounded up; or with both ends, where one side is much the wider.
function marginText(mean, [low, high], name) {
  if (!isNumber(low)) return "";
  const [narrow, wide] = [mean - low, high - mean].sort((a, b) => a - b);
  if (wide - narrow > Math.max(wide / 4, 0.001)) return ` [${format(low, name)}, ${format(high, name)}]`;
  return ` ± ${format(Math.abs(Math.ceil(1000 * wide - 1e-9)) / 1000, name)}`;
}

function estimateCell(mean, interval, name = "_mean", signed = false) {
  const margin = marginText(mean, interval ?? [], name);
  const sign = signed && isNumber(mean) && mean >= 0 ? "+" : "";
  return { value: mean, interval: interval ?? [], text: sign + format(mean, name) + margin };
}

function downloadTable(title, rows) {
  const field = (value) => {
    if (value === null || value === undefined) return "";
    if (isNumber(value)) return String(value);
    // A spreadsheet would run text that starts like a formula.
    return `"${format(value).replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`;
  };
  const text = "\ufeff" + rows.map((row) => row.map(field).join(",") + "\r\n").join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  element("a", { href, download: `${fileName(title)}.csv` }).click();
}

const fileName = (title) => title.toLowerCase().replace(/[^a-z0-9]+/g, "-");

function card(title, controls, ...content) {
  const bar = element("div", { className: "bar" }, element("h3", {}, title), controls);
  return element("section", { className: "card" }, bar, ...content);
}

function folded(key, title, open, ...content) {
  const node = element("details", { className: "card" }, element("summary", {}, title), ...content);
  node.open = view.open.get(key) ?? open;
  node.ontoggle = () => view.open.set(key, node.open);
  return node;
}

// Each row has `cells`, and perhaps a `colour`.
function table(title, headings, rows, ...notes) {
  const body = element("tbody");
  const heads = headings.map((heading, column) =>
    element("th", {}, button(heading, () => {
      const sort = view.sorts.get(title);
      view.sorts.set(title, { column, sign: sort?.column === column ? -sort.sign : -1 });
      fill();
    })));

  function fill() {
    const { column, sign } = view.sorts.get(title) ?? {};
    const order = (...pair) => {
      const [a, b] = pair.map((row) => row.cells[column]?.value ?? null);
      if (a === null || b === null) return (a === null) - (b === null);
      return sign * (isNumber(a) && isNumber(b) ? a - b : format(a).localeCompare(format(b), "en", { numeric: true }));
    };
    heads.forEach((head, at) => (head.ariaSort = at === column ? (sign > 0 ? "ascending" : "descending") : null));
    body.replaceChildren(...(sign ? rows.toSorted(order) : rows).map((row) =>
      element("tr", { className: row.colour ? "ours" : "" }, headings.map((_, at) =>
        element("td", {}, !at && row.colour && swatch(row.colour), row.cells[at]?.text ?? "")))));
  }

  function download() {
    const ranged = headings.map((_, at) => rows.some((row) => row.cells[at]?.interval));
    const spread = (at, value, low, high) => (ranged[at] ? [value, low, high] : [value]);
    downloadTable(title, [
      headings.flatMap((name, at) => spread(at, name, `${name} low`, `${name} high`)),
      ...rows.map(({ cells }) => headings.flatMap((_, at) => spread(at, cells[at]?.value, ...(cells[at]?.interval ?? [])))),
    ]);
  }

  fill();
  const grid = element("table", {}, element("thead", {}, element("tr", {}, heads)), body);
  return card(title, button("CSV", download), element("div", { className: "scroll" }, grid), notes.filter(Boolean).map(note));
}

function swatch(colour) {
  const node = element("span", { className: "swatch" });
  node.style.background = colour;
  return node;
}
