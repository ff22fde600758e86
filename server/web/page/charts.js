import { counted, element, size } from "./text.js";

const DAY_MS = 86400e3;

// `history` is [ms, bytes] up to now. The forecast is drawn up to a month ahead.
export function plotUsage(holder, history, limit, fullAt) {
  const [width, height] = [holder.clientWidth, 200];
  const [left, right, top, bottom] = [56, width - 8, 18, height - 22];
  const [now, stored] = history.at(-1);
  const start = Math.min(history[0][0], now - 3600e3);
  const horizon = now + Math.min(30 * DAY_MS, 4 * (now - start));
  const end = fullAt ? Math.min(now + (fullAt - now) * 1.08, horizon) : now;
  const ceiling = Math.max(limit, ...history.map(([, bytes]) => bytes), 1);
  const x = (ms) => left + ((ms - start) / (end - start)) * (right - left);
  const y = (bytes) => bottom - (bytes / ceiling) * (bottom - top);
  const level = (bytes, kind) => element("line", { class: kind, x1: left, x2: right, y1: y(bytes), y2: y(bytes) });
  const label = (text, atX, atY, anchor) => element("text", { x: atX, y: atY, "text-anchor": anchor }, text);

  const parts = [0, 0.5, 1].flatMap((share) => [
    level(share * ceiling, "grid"),
    label(size(share * ceiling), left - 6, y(share * ceiling) + 4, "end"),
  ]);
  const ticks = width < 500 ? 2 : 5;
  const format = end - start > 3 * DAY_MS ? { month: "short", day: "numeric" } : { weekday: "short", hour: "numeric", minute: "2-digit" };
  for (let tick = 0; tick <= ticks; tick++) {
    const ms = start + ((end - start) * tick) / ticks;
    const anchor = tick === 0 ? "start" : tick === ticks ? "end" : "middle";
    parts.push(label(new Date(ms).toLocaleString(undefined, format), x(ms), height - 4, anchor));
  }

  const steps = history.map(([ms, bytes], i) => (i ? `H${x(ms)}V${y(bytes)}` : `M${x(ms)},${y(bytes)}`)).join("");
  parts.push(
    element("path", { class: "stored", d: `${steps}V${bottom}H${x(history[0][0])}Z` }),
    element("path", { class: "history", d: steps }),
    level(limit, "limit"),
    label("limit", left + 4, y(limit) - 5, "start"),
  );
  if (fullAt > now) {
    const until = Math.min(fullAt, end);
    const then = stored + ((limit - stored) * (until - now)) / (fullAt - now);
    parts.push(element("path", { class: "forecast", d: `M${x(now)},${y(stored)}L${x(until)},${y(then)}` }));
    if (until === fullAt) parts.push(element("circle", { class: "full", cx: x(until), cy: y(limit), r: 4 }));
  }
  holder.replaceChildren(element("svg", { width, height, role: "img", "aria-label": "Stored bytes over time" }, ...parts));
}

// Halves the items by size, and the box along its longer side, until each has a box of its own.
function divide(items, box, place) {
  if (items.length === 1) return place(items[0], box);
  const total = items.reduce((sum, item) => sum + item.bytes, 0);
  let [count, first] = [1, items[0].bytes];
  while (count < items.length - 1 && first + items[count].bytes / 2 < total / 2) first += items[count++].bytes;
  // Tiles come out wider than tall, which suits their labels.
  const [start, length] = box.width > 2 * box.height ? ["left", "width"] : ["top", "height"];
  const cut = (box[length] * first) / total;
  divide(items.slice(0, count), { ...box, [length]: cut }, place);
  divide(items.slice(count), { ...box, [start]: box[start] + cut, [length]: box[length] - cut }, place);
}

const COLOURS = ["#2f66c0", "#1f7f7a", "#7653b5", "#9a6212", "#4d7a2a", "#9c4680", "#586577"];

// Layers whose names differ only in their last part lie together, in one colour.
export function drawTreemap(holder, layers) {
  const sized = layers.filter((layer) => layer.bytes > 0);
  const families = [...Map.groupBy(sized, (layer) => layer.name.split(".").slice(0, -1).join(".")).values()]
    .map((members) => ({ members, bytes: members.reduce((sum, layer) => sum + layer.bytes, 0) }))
    .sort((a, b) => b.bytes - a.bytes);
  const tiles = [];
  const addTile = (layer, box, colour) => {
    const name = layer.name || "smaller layers";
    const nan = layer.nan_count ? `, ${layer.nan_count.toLocaleString()} NaN` : "";
    const title = `${name}: ${size(layer.bytes)} in ${counted(layer.tensor_count, "tensor")}${nan}`;
    const shown = 6.5 * name.length < box.width ? name : name.split(".").slice(-2).join(".");
    const lines = box.width < 44 ? [] : [shown, size(layer.bytes) + nan].slice(0, Math.floor((box.height - 4) / 14));
    const tile = element("div", { class: nan ? "tile nan" : "tile", title }, ...lines.map((line) => element("span", {}, line)));
    for (const [side, pixels] of Object.entries(box)) tile.style[side] = `${pixels}px`;
    tile.style.background = colour;
    tiles.push(tile);
  };
  if (families.length > 0) {
    divide(families, { left: 0, top: 0, width: holder.clientWidth, height: holder.clientHeight }, (family, area) => {
      const colour = COLOURS[families.indexOf(family) % COLOURS.length];
      family.members.sort((a, b) => b.bytes - a.bytes || a.name.localeCompare(b.name, "en", { numeric: true }));
      divide(family.members, area, (layer, box) => addTile(layer, box, colour));
    });
  }
  holder.replaceChildren(...tiles);
}
