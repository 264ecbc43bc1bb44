// Lists the sections that have every word of the query, as it was typed. `sections` is put before this script.

addEventListener("DOMContentLoaded", () => {
  const [results, box] = ["mkdocs-search-results", "mkdocs-search-query"].map((id) => document.getElementById(id));
  if (!results) return;
  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

  function search() {
    const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
    const count = (text) => words.reduce((sum, word) => sum + text.toLowerCase().split(word).length - 1, 0);
    const weight = ({ title, text }) => 10 * count(title) + count(text);
    const found = sections.filter(({ title, text }) => words.length && words.every((word) => `${title} ${text}`.toLowerCase().includes(word)));
    results.replaceChildren(...found.toSorted((a, b) => weight(b) - weight(a)).map(({ location, title, text }) => {
      const [article, heading, from] = [element("article"), element("h3"), Math.max(text.toLowerCase().indexOf(words[0]) - 80, 0)];
      heading.append(element("a", { href: location, textContent: title }));
      article.append(heading, element("p", { textContent: `${from ? "…" : ""}${text.slice(from, from + 240)}…` }));
      return article;
    }));
    if (!found.length) results.textContent = words.length ? "No section has all of these words." : "";
  }

  box.value = new URLSearchParams(location.search).get("q") ?? "";
  box.oninput = search;
  search();
});
