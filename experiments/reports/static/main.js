// Puts the page together from its blocks, and keeps a watched one current.

const data = JSON.parse(document.getElementById("data").textContent);

const KINDS = {
  text: ({ style, text }) => text && element(style === "code" ? "pre" : "p", { className: style, key: text }, text),
  title: ({ level, text, anchor }) => element(`h${level}`, { id: anchor, key: anchor }, text),
  grid: ({ key, blocks }) => element("div", { className: "grid", key }, drawn(blocks)),
  chart: seriesChart, curves, definitions, episode, folded, matrix, table,
};
const drawn = (blocks) => blocks.map((block) => KINDS[block.kind](block)).flat(Infinity).filter(Boolean);

function showStatus(problem) {
  update(document.getElementById("status"), [document.createTextNode(problem ? `${problem} It last said: ${data.status}` : data.status)]);
}

function draw() {
  const other = theme() === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = theme();
  document.title = data.title;
  update(document.querySelector("header"), [element("h1", {}, data.title), button(`Switch to ${other}`, changing(() => (view.theme = other)))]);
  update(document.querySelector("main"), drawn(data.blocks));
  const links = data.blocks.filter(({ kind }) => kind === "title").map(({ level, text, anchor }) => element("a", { href: `#${anchor}`, className: `h${level}` }, text));
  const starts = links.flatMap((link, at) => (link.className === "h2" ? [at] : []));
  update(document.querySelector("nav"), starts.map((start, at) => element("div", {}, links.slice(start, starts[at + 1]))));
  drawCharts();
}

// Results appear above the curves, and must not push away what is being read.
function keepingPlace(change) {
  const isInView = (node) => node && node.getBoundingClientRect().bottom > 0 && node.getBoundingClientRect().top < innerHeight;
  const anchor = [document.activeElement.closest(".card"), ...document.querySelectorAll("section.card, .grid > .card")].find(isInView);
  const top = anchor?.getBoundingClientRect().top;
  change();
  if (scrollY > 0 && anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

async function follow() {
  let [news, problem] = [{}, null];
  try {
    const answer = await fetch(`data.json?${data.stamp}`, { signal: AbortSignal.timeout(60000) });
    if (answer.ok) news = await answer.json();
    else problem = `The watcher cannot read the runs: ${await answer.text()}.`;
  } catch {
    problem = "No answer from rllib-envs report --watch.";
  }
  setTimeout(follow, 2000);
  Object.assign(data, news);
  keepingPlace(() => (showStatus(problem), news.blocks && draw()));
}

draw();
showStatus();
matchMedia("(prefers-color-scheme: dark)").onchange = draw;
if (data.stamp) follow();
