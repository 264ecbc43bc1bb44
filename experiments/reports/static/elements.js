// Elements, and updating the page in place. Text only ever enters the page as text nodes.

// All that the user has chosen. The page is a function of this and the data.
const view = { open: new Map(), sorts: new Map(), metrics: new Map(), seeds: new Set(), hidden: new Set(), zooms: new Map(), theme: null };

// A `key` says which element this is from one drawing to the next.
function element(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return Object.assign(node, properties, { given: properties });
}

const note = (text) => element("p", { className: "note" }, text);
const changing = (change) => (event) => (change(event), draw());
const button = (text, onclick, ariaLabel = null) => element("button", { type: "button", onclick, ariaLabel, title: ariaLabel ?? "" }, text);
const toggle = (set, item) => set.delete(item) || set.add(item);

function checkbox(checked, change, ...label) {
  return element("label", {}, element("input", { type: "checkbox", checked, onchange: changing(change) }), " ", ...label);
}

// Keeps every node that it can, and with them the focus, the scroll positions and an open list.
function update(parent, wanted) {
  const kind = (node) => `${node.nodeName} ${node.className ?? ""} ${node.key ?? ""}`;
  const spare = groupedBy([...parent.childNodes], kind);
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

function groupedBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.get(keyOf(item))?.push(item) ?? groups.set(keyOf(item), [item]);
  return groups;
}

function card(key, title, controls, ...content) {
  const bar = element("div", { className: "bar" }, element("h4", {}, title), controls);
  return element("section", { className: "card", key }, bar, ...content);
}

function folded(key, title, open, ...content) {
  const ontoggle = ({ target }) => view.open.set(key, target.open);
  return element("details", { className: "card", key, open: view.open.get(key) ?? open, ontoggle }, element("summary", {}, title), ...content);
}

const swatch = (colour) => element("span", { className: "swatch", key: colour, style: `background: ${colour}` });
const definitions = (pairs) => element("dl", {}, pairs.map(([term, meaning]) => [element("dt", {}, term), element("dd", {}, meaning)]));
