// Elements, and updating the page in place. Text only ever enters the page as text nodes.

// All that the user has chosen. The page is a function of this and the data.
const view = { open: new Map(), sorts: new Map(), metrics: new Map(), seeds: new Set(), hidden: new Set(), zooms: new Map(), theme: null };

const isNumber = (value) => typeof value === "number";
const average = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const extent = (values) => [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b), values[0] ?? 0));
const brief = (text) => (text.length > 60 ? `${text.slice(0, 40)}…${text.slice(-19)}` : text);

// A `key` says which element this is from one drawing to the next.
function element(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  node.append(...children.flat(Infinity).filter(Boolean));
  return Object.assign(node, properties, { given: properties });
}

const note = (text) => text && element("p", { className: "note" }, text);
const changing = (change) => (event) => (change(event), draw());
const button = (text, onclick, ariaLabel = null, more = {}) => element("button", { type: "button", onclick, ariaLabel, title: ariaLabel ?? "", ...more }, text);
const toggle = (set, item) => set.delete(item) || set.add(item);

function checkbox(checked, change, ...label) {
  return element("label", {}, element("input", { type: "checkbox", checked, onchange: changing(change) }), " ", ...label);
}

// Keeps every node that it can, and with them the focus, the scroll positions and an open list.
// Plotly adds classes of its own, so a node is known by those that it was given.
function update(parent, wanted) {
  const kind = (node) => `${node.nodeName} ${node.given?.className ?? ""} ${node.key ?? ""}`;
  const spare = Map.groupBy([...parent.childNodes], kind);
  const nodes = wanted.map((node) => {
    const old = spare.get(kind(node))?.shift();
    if (!old) return node;
    if (node.nodeType === Node.TEXT_NODE) return old.data === node.data ? old : Object.assign(old, { data: node.data });
    if (!node.figure) update(old, [...node.childNodes]);
    for (const [name, value] of Object.entries(node.given)) if (old[name] !== value) old[name] = value;
    return old;
  });
  for (const unused of [...spare.values()].flat()) {
    unused.querySelectorAll?.(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
    unused.remove();
  }
  nodes.forEach((node, at) => parent.childNodes[at] === node || parent.insertBefore(node, parent.childNodes[at] ?? null));
}

function card(key, title, controls, ...content) {
  const bar = element("div", { className: "bar" }, element("h4", {}, title), controls);
  return element("section", { className: "card", key }, bar, ...content);
}

function folded({ key, summary, open, blocks }) {
  const ontoggle = ({ target }) => view.open.set(key, target.open);
  return element("details", { className: "card", key, open: view.open.get(key) ?? open, ontoggle }, element("summary", {}, summary), drawn(blocks));
}

const swatch = (colour) => element("span", { className: "swatch", key: colour, style: `background: ${colour}` });
const definitions = ({ definitions: pairs }) => pairs.length && element("dl", {}, pairs.map(([term, meaning]) => [element("dt", {}, term), element("dd", {}, meaning)]));
