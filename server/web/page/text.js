// Elements and the words in them. Strings only ever become text nodes, never markup.

export function element(tag, attributes = {}, ...children) {
  const svgTags = ["svg", "line", "path", "circle", "text", "title"];
  const made = svgTags.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// A column is [heading, cell(item), class].
export function table(columns, items, isCurrent = () => false) {
  const row = (tag, content, attributes) =>
    element("tr", attributes, ...columns.map((column) => element(tag, { class: column[2] ?? "" }, content(column))));
  const body = items.map((item) =>
    row("td", (column) => column[1](item), isCurrent(item) ? { "aria-current": "true" } : {}));
  return element("table", {}, row("th", (column) => column[0]), ...body);
}

export const muted = (text) => element("p", { class: "muted" }, text);

export function size(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB", "EB"];
  const rounded = Number(bytes.toPrecision(3));
  const power = Math.max(0, Math.floor(Math.log10(rounded) / 3));
  return `${Number((rounded / 1000 ** power).toPrecision(3))} ${units[power]}`;
}

export function duration(ms) {
  const units = [["years", 31557600e3], ["days", 86400e3], ["h", 3600e3], ["min", 60e3]];
  const [unit, length] = units.find(([, each]) => ms >= 2 * each) ?? ["s", 1e3];
  return `${Math.max(0, Math.round(ms / length))} ${unit}`;
}

export const day = (ms) => new Date(ms).toLocaleDateString(undefined, { dateStyle: "medium" });

export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
