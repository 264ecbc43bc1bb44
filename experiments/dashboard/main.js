// Puts the page together, and keeps a watched one current.

let data = JSON.parse(document.getElementById("data").textContent);

// The groups that did best get the colours, in their own order.
function nameAndColour(runs) {
  const groups = runs.flatMap((run) => run.groups.map((group) => {
    const chosen = Object.entries(group.chosen ?? {}).map(([key, value]) => `${key.replace(/^\w+\./, "")}=${format(value)}`);
    const own = chosen.length ? `${group.label.replace("variant ", "#")} ${chosen.join(" ")}` : group.label;
    return Object.assign(group, { run: run.name, name: [runs.length > 1 || !own ? run.name : "", own].join(" ").trim() });
  }));
  const merit = (group) => (group.trials.length ? average(group.trials.map((trial) => trial.best_score ?? -1e300)) : 1e300);
  const leaders = groups.toSorted((a, b) => merit(b) - merit(a)).slice(0, COLOURS.length);
  const coloured = groups.filter((group) => leaders.includes(group));
  for (const group of groups) group.colour = COLOURS[coloured.indexOf(group)] ?? GREY;
}

function groupedBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.set(keyOf(item), [...(groups.get(keyOf(item)) ?? []), item]);
  return [...groups.values()];
}

function draw() {
  const { runs } = data;
  const main = document.querySelector("main");
  nameAndColour(runs);
  document.title = runs.map((run) => run.name).join(" · ");
  const trained = runs.filter((run) => !run.usage);
  const sameEpisodes = ({ evaluation: { env, env_config, episodes, headline } }) => JSON.stringify([env, env_config, episodes, headline]);
  const about = (run) => [runs.length > 1 && run.name, [run.algorithm, run.env].filter(Boolean).join(" on "), run.description].filter(Boolean).join(" · ");
  main.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
  main.replaceChildren(...[
    element("h1", {}, runs.length > 3 ? `${runs.length} runs` : document.title),
    runs.map((run) => note(about(run))),
    data.stamp && element("p", { className: "note", id: "live" }, `Following live; last changed at ${new Date().toLocaleTimeString()}.`),
    trained.length && element("h2", {}, "Learning"),
    groupedBy(trained, (run) => run.env).flatMap((same) => learningCurves(same, data, draw)),
    element("h2", {}, "Results"),
    groupedBy(runs.filter((run) => run.evaluation), sameEpisodes).flatMap(resultsTable),
    trialsTable(runs),
    runs.flatMap(runSection),
  ].flat().filter(Boolean));
  drawCharts();
}

async function follow() {
  try {
    const fresh = await (await fetch(`data.json?${data.stamp}`)).json();
    if (fresh && document.activeElement.tagName !== "SELECT") {
      data = fresh;
      draw();
    }
  } catch {
    document.getElementById("live").textContent = "No answer from rllib-envs report --watch.";
  }
  setTimeout(follow, 2000);
}

draw();
if (data.stamp) follow();
