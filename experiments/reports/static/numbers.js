// Numbers and names as text.

const isNumber = (value) => typeof value === "number";
const average = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const words = (name) => name.replace(/_mean$/, "").replaceAll("_", " ");
const isMoney = (unit) => /\p{Sc}$/u.test(unit ?? "");
const headingOf = ({ label: text, unit }) => (unit ? `${text} (${unit})` : text);
const signOf = (label) => (label?.lower_is_better ? -1 : 1);
const metricKey = (metrics, outcome) => outcome + (`${outcome}_rate` in metrics ? "_rate" : "_mean");
const brief = (text) => (text.length > 60 ? `${text.slice(0, 40)}…${text.slice(-19)}` : text);
const fixed = (value, digits) => value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
const listed = (items) => new Intl.ListFormat("en").format(items);

// Only all and none read as 100% and 0%.
function percent(share) {
  const text = (100 * share).toFixed(1);
  return `${text === "100.0" && share < 1 ? ">99.9" : text === "0.0" && share > 0 ? "<0.1" : text}%`;
}

function format(value, name = "", { unit, decimals } = {}) {
  if (value === null || value === undefined) return "–";
  if (!isNumber(value)) return typeof value === "string" ? value : JSON.stringify(value);
  if (name.endsWith("_rate")) return percent(value);
  const size = Math.abs(value);
  if (isMoney(unit)) return `${value < 0 ? "-" : ""}${unit}${fixed(size, decimals ?? (size >= 100 ? 0 : size && size < 1 ? 4 : 2))}`;
  if (isNumber(decimals)) return fixed(value, decimals);
  if (size && size < 0.01 && !name.endsWith("_mean")) return value.toExponential(1);
  return fixed(value, size >= 1000 || (Number.isInteger(value) && !name.endsWith("_mean")) ? 0 : size >= 10 ? 2 : 3);
}

// A cell has the text to show, and the value to sort by and to download.
const cell = (value, name, label) => ({ value, text: format(value, name, label) });
const settingCell = (value) => ({ value, text: isNumber(value) ? String(Number(value.toPrecision(Number.isInteger(value) ? 16 : 6))) : format(value) });

// An outcome that is a string shows its commonest value.
function metricCell(metrics, label) {
  const groups = Object.entries(metrics[`by_${label.name}`] ?? {}).toSorted(([, a], [, b]) => b.episodes - a.episodes);
  if (groups.length) return cell(`${groups[0][0]} (${percent(groups[0][1].episodes / groups.reduce((sum, [, { episodes }]) => sum + episodes, 0))})`);
  const key = metricKey(metrics, label.name);
  return cell(metrics[key], key, label);
}

// With the wider side, rounded up; or with both ends, where one side is much the wider.
function marginText(mean, [low, high], name, label) {
  if (!isNumber(low)) return "";
  const [narrow, wide] = [mean - low, high - mean].sort((a, b) => a - b);
  if (wide - narrow > Math.max(wide / 4, 0.001)) return ` [${format(low, name, label)}, ${format(high, name, label)}]`;
  return ` ± ${format(Math.abs(Math.ceil(1000 * wide - 1e-9)) / 1000, name, label)}`;
}

function estimateCell(mean, interval, name = "_mean", label = {}, signed = false) {
  const sign = signed && isNumber(mean) && mean >= 0 ? "+" : "";
  return { value: mean, interval: interval ?? [], text: sign + format(mean, name, label) + marginText(mean, interval ?? [], name, label) };
}

const gapCell = (gap, label) => gap && estimateCell(gap.mean, gap.interval, "_mean", label, true);
