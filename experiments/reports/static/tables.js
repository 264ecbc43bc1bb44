// Tables that sort, and downloads.

const fileName = (...parts) => parts.join(" ").toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "").slice(-120);
const valueOf = (cell) => cell?.value ?? (["", "-", undefined].includes(cell?.text) ? null : cell.text);

function downloadTable(name, rows) {
  const field = (value) => {
    if (value === null || value === undefined) return "";
    if (isNumber(value)) return String(value);
    // A spreadsheet would run text that starts like a formula.
    return `"${String(value).replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`;
  };
  const text = "\ufeff" + rows.map((row) => row.map(field).join(",") + "\r\n").join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  element("a", { href, download: `${name}.csv` }).click();
}

function table(block) {
  const { owner, title, headings, rows, notes } = block;
  if (!rows.length) return notes.map(note);
  const key = `${owner}/${title}`;
  const { column, sign } = view.sorts.get(key) ?? {};
  const heads = headings.map((heading, at) =>
    element("th", { scope: "col", ariaSort: at === column ? (sign > 0 ? "ascending" : "descending") : null },
      button(heading, changing(() => view.sorts.set(key, { column: at, sign: at === column ? -sign : -1 })))));
  const order = (...pair) => {
    const [a, b] = pair.map((row) => valueOf(row.cells[column]));
    if (a === null || b === null) return (a === null) - (b === null);
    return sign * (isNumber(a) && isNumber(b) ? a - b : String(a).localeCompare(String(b), "en", { numeric: true }));
  };
  const body = (sign ? rows.toSorted(order) : rows).map(({ cells, colour }) =>
    element("tr", { className: colour === null ? "" : "ours" }, headings.map((_, at) =>
      element("td", {}, !at && colour !== null && swatch(colourOf(colour)), cells[at]?.text))));

  function download() {
    const ranged = headings.map((_, at) => rows.some((row) => row.cells[at]?.interval));
    const spread = (at, value, low, high) => (ranged[at] ? [value, low, high] : [value]);
    downloadTable(fileName(owner, title), [
      headings.flatMap((name, at) => spread(at, name, `${name} low`, `${name} high`)),
      ...rows.map(({ cells }) => headings.flatMap((_, at) => spread(at, valueOf(cells[at]), ...(cells[at]?.interval ?? [])))),
    ]);
  }

  const grid = element("table", {}, element("thead", {}, element("tr", {}, heads)), element("tbody", {}, body));
  const scroll = element("div", { className: "scroll", tabIndex: 0, role: "group", ariaLabel: title }, grid);
  return card(key, title, button("CSV", download), scroll, notes.map(note), definitions(block));
}
