// Puts the page together, and keeps a watched one current.

let data = JSON.parse(document.getElementById("data").textContent);
const live = { changed: new Date(), problem: null };

const GLOSSARY = [
  ["policy", "Whatever chooses the moves: a trained network, or a script."],
  ["baseline", "A scripted policy to compare with. An oracle is one that sees what a real policy cannot."],
  ["bound", "The best that any policy could score, even one that knew every secret."],
  ["optimum", "The best that a policy can expect without knowing the secrets."],
  ["seed, trial, variant", "A trial is one training from one random seed. In a search, a variant is one choice of settings, trained on every seed."],
  ["validation, final", "Checkpoints and variants are chosen on validation episodes. The results are on other episodes, which played no part in any choice."],
  ["± and [low, high]", "A 95% confidence interval. It covers the luck of the episodes and, with several seeds, of training."],
  ["minus X", "The paired difference from X, which played the very same episodes. If its interval holds 0, the two cannot be told apart."],
  ["charts", "Drag to zoom, or use the buttons. With a chart focused, + and − zoom, the arrow keys then move, and 0 resets. A tick box hides its curve."],
];

// In each task, the groups that did best get the colours, in their own order.
function colour(runs) {
  const groups = runs.flatMap((run) => run.groups.map((group) => Object.assign(group, { run: run.name })));
  const merit = (group) => (group.trials.length ? average(group.trials.map(({ best_score: best }) => (isNumber(best) ? signOf(runs[0].labels?.[0]) * best : -1e300))) : 1e300);
  const leaders = groups.toSorted((a, b) => merit(b) - merit(a)).slice(0, COLOURS.length);
  const coloured = groups.filter((group) => leaders.includes(group));
  for (const group of groups) group.colour = COLOURS[coloured.indexOf(group)] ?? GREY;
}

function taskSection(task, runs, id) {
  colour(runs);
  const trained = runs.filter((run) => !run.is_file);
  const about = (run) => [data.runs.length > 1 && run.name, [run.algorithm, run.env].filter(Boolean).join(" on "), run.description].filter(Boolean).join(" · ");
  const evaluated = [...groupedBy(runs.filter((run) => run.evaluation), (run) => run.evaluation.table).values()];
  return element("section", { key: task },
    element("h2", { id }, task),
    runs.map((run) => note(about(run))),
    element("section", { key: "results" }, evaluated.length > 0 && element("h3", { id: `${id}-results` }, "Results"), evaluated.map((same) => resultsTable(task, same))),
    trained.length > 0 && element("section", { key: "learning" }, element("h3", { id: `${id}-learning` }, "Learning"),
      [...groupedBy(trained, (run) => run.env).values()].map((same) => learningCurves(task, same)), trialsTable(task, runs)),
    runs.map((run, at) => runSection(run, `${id}-run-${at}`)));
}

function acrossSection({ methods, profile, note: text }) {
  const rows = methods.map(({ name, seeds, mean, interval }) => ({ cells: [cell(name), estimateCell(mean, interval), cell(seeds)] }));
  return element("section", { key: "across" }, element("h2", { id: "across" }, "Across tasks"), rows.length
    ? element("div", { className: "grid" }, table("All tasks", "Interquartile mean", ["method", "normalised score", "seeds for each task"], rows, text), taskChart("All tasks", profile))
    : note(text));
}

function statusLine() {
  if (live.problem) return `${live.problem} This page shows the runs as they were at ${live.changed.toLocaleTimeString()}, and keeps trying.`;
  const isOver = data.runs.every((run) => run.usage || run.evaluation);
  return `${isOver ? "Training has ended" : "Following live"}. The last change came at ${live.changed.toLocaleTimeString()}.`;
}

const showStatus = () => data.stamp && update(document.getElementById("live"), [document.createTextNode(statusLine())]);

function draw() {
  const { runs, across } = data;
  const [main, other] = [document.querySelector("main"), theme() === "dark" ? "light" : "dark"];
  document.documentElement.dataset.theme = theme();
  document.title = runs.map((run) => run.name).join(" · ");
  update(document.querySelector("header"), [
    element("h1", {}, runs.length > 3 ? `${runs.length} runs` : document.title),
    button(`Switch to ${other}`, changing(() => (view.theme = other))),
  ]);
  update(main, [
    folded("glossary", "How to read this page", false, definitions(GLOSSARY)),
    across && acrossSection(across),
    ...[...groupedBy(runs, (run) => run.task)].map(([task, same], at) => taskSection(task, same, `task-${at}`)),
  ].filter(Boolean));
  const links = [...main.querySelectorAll("h2, h3")].map((heading) => element("a", { href: `#${heading.id}`, className: heading.localName }, heading.textContent));
  const starts = links.flatMap((link, at) => (link.className === "h2" ? [at] : []));
  update(document.querySelector("nav"), starts.map((start, at) => element("div", {}, links.slice(start, starts[at + 1]))));
  drawCharts();
  showStatus();
}

// Results appear above the curves, and must not push away what is being read.
function keepingPlace(change) {
  const isInView = (node) => node && node.getBoundingClientRect().bottom > 0 && node.getBoundingClientRect().top < innerHeight;
  const anchor = [document.activeElement.closest(".card"), ...document.querySelectorAll("section.card, .episodes .card")].find(isInView);
  const top = anchor?.getBoundingClientRect().top;
  change();
  if (scrollY > 0 && anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

async function follow() {
  let fresh = null;
  try {
    const answer = await fetch(`data.json?${data.stamp}`, { signal: AbortSignal.timeout(60000) });
    if (answer.ok) fresh = await answer.json();
    live.problem = answer.ok ? null : `The runs cannot be read: ${await answer.text()}.`;
  } catch {
    live.problem = "No answer from rllib-envs report --watch.";
  }
  setTimeout(follow, 2000);
  if (fresh) [data, live.changed] = [fresh, new Date()];
  fresh ? keepingPlace(draw) : showStatus();
}

draw();
matchMedia("(prefers-color-scheme: dark)").onchange = draw;
if (data.stamp) follow();
