// Tables that sort, and downloads.

const fileName = (...parts) => parts.join(" ").toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "").slice(-120);

function downloadTable(name, rows) {
  const field = (value) => {
    if (value === null || value === undefined) return "";
    if (isNumber(value)) return String(value);
    // A spreadsheet would run text that starts like a formula.
    return `"${format(value).replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`;
  };
  const text = "\ufeff" + rows.map((row) => row.map(field).join(",") + "\r\n").join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  element("a", { href, download: `${name}.csv` }).click();
}

// A table that comes as text.
const textTable = (owner, { title, headings, rows, note: text }) => table(owner, title, headings, rows.map((row) => ({ cells: row.map((each) => cell(each)) })), text);

// `owner` names the run or the task that it is about. Each row has `cells`, and perhaps a `colour`.
function table(owner, title, headings, rows, ...notes) {
  const key = `${owner}/${title}`;
  const { column, sign } = view.sorts.get(key) ?? {};
  const heads = headings.map((heading, at) =>
    element("th", { scope: "col", ariaSort: at === column ? (sign > 0 ? "ascending" : "descending") : null },
      button(heading, changing(() => view.sorts.set(key, { column: at, sign: at === column ? -sign : -1 })))));
  const order = (...pair) => {
    const [a, b] = pair.map((row) => row.cells[column]?.value ?? null);
    if (a === null || b === null) return (a === null) - (b === null);
    return sign * (isNumber(a) && isNumber(b) ? a - b : format(a).localeCompare(format(b), "en", { numeric: true }));
  };
  const body = (sign ? rows.toSorted(order) : rows).map((row) =>
    element("tr", { className: row.colour ? "ours" : "" }, headings.map((_, at) =>
      element("td", {}, !at && row.colour && swatch(row.colour), row.cells[at]?.text ?? ""))));

  function download() {
    const ranged = headings.map((_, at) => rows.some((row) => row.cells[at]?.interval));
    const spread = (at, value, low, high) => (ranged[at] ? [value, low, high] : [value]);
    downloadTable(fileName(owner, title), [
      headings.flatMap((name, at) => spread(at, name, `${name} low`, `${name} high`)),
      ...rows.map(({ cells }) => headings.flatMap((_, at) => spread(at, cells[at]?.value, ...(cells[at]?.interval ?? [])))),
    ]);
  }

  const grid = element("table", {}, element("thead", {}, element("tr", {}, heads)), element("tbody", {}, body));
  const scroll = element("div", { className: "scroll", tabIndex: 0, role: "group", ariaLabel: title }, grid);
  return card(key, title, button("CSV", download), scroll, notes.filter(Boolean).map(note));
}
