// A run's metrics by step. Each point is joined to its parent, so a branch shows as a fork.
import { element } from "./text.js";

const [WIDTH, HEIGHT] = [380, 190];
const [LEFT, RIGHT, TOP, BOTTOM] = [58, WIDTH - 12, 18, HEIGHT - 22];
const MOST_PLOTS = 24;
// With more points than this, only those that can still be opened get a dot.
const MOST_DOTS = 60;

const number = (value) => String(Number(value.toPrecision(4)));

function scale(values, from, to) {
  const [least, most] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  const place = (value) => (most > least ? from + ((value - least) / (most - least)) * (to - from) : (from + to) / 2);
  return { place, least, most };
}

// Returns the points that have a finite value of the metric, each with the nearest such ancestor.
function seriesOf(points, name) {
  const nearest = [];
  return points.flatMap((point, index) => {
    const value = point.metrics.find(([each]) => each === name)?.[1];
    const before = nearest[point.parent];
    nearest[index] = Number.isFinite(value) ? { ...point, value, before } : before;
    return Number.isFinite(value) ? [nearest[index]] : [];
  });
}

function plot(name, series, shownId, open) {
  if (series.length === 0) return element("figure", {}, element("figcaption", {}, `${name}: no finite value`));
  const x = scale(series.map((point) => point.step), LEFT, RIGHT);
  const y = scale(series.map((point) => point.value), BOTTOM, TOP);
  const at = (point) => `${x.place(point.step).toFixed(1)},${y.place(point.value).toFixed(1)}`;
  const label = (text, atX, atY, anchor, kind = "") => element("text", { class: kind, x: atX, y: atY, "text-anchor": anchor }, text);

  const parts = [...new Set([y.least, (y.least + y.most) / 2, y.most])].flatMap((value) => [
    element("line", { class: "grid", x1: LEFT, x2: RIGHT, y1: y.place(value), y2: y.place(value) }),
    label(number(value), LEFT - 6, y.place(value) + 4, "end"),
  ]);
  for (const [step, anchor] of new Map([[x.least, "start"], [x.most, "end"]])) {
    parts.push(label(step.toLocaleString(), x.place(step), HEIGHT - 4, anchor));
  }
  for (const [kind, superseded] of [["curve superseded", true], ["curve", false]]) {
    const joined = series.filter((point) => point.before && point.superseded === superseded);
    if (joined.length) parts.push(element("path", { class: kind, d: joined.map((point) => `M${at(point.before)}L${at(point)}`).join("") }));
  }
  for (const point of series.filter((each) => !each.removed || series.length <= MOST_DOTS)) {
    const marks = ["superseded", "removed"].filter((mark) => point[mark]);
    const [cx, cy] = [x.place(point.step), y.place(point.value)];
    const title = element("title", {}, [`step ${point.step}: ${point.value}`, ...point.tags, ...marks].join(", "));
    const dot = element("circle", { class: ["dot", ...marks].join(" "), cx, cy, r: point.id === shownId ? 5 : 3 }, title);
    if (!point.removed) dot.addEventListener("click", () => open(point.id));
    parts.push(dot);
    if (point.tags.length) parts.push(label(point.tags.join(", "), cx, cy - 7, cx > WIDTH / 2 ? "end" : "start", "tag"));
  }
  const drawing = element("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${name} by step` }, ...parts);
  return element("figure", {}, element("figcaption", {}, name), drawing);
}

// Draws one plot for each metric, and returns how many metrics it left out. `open` is called with
// the id of a checkpoint whose dot is clicked.
export function plotMetrics(holder, points, shownId, open) {
  const names = [...new Set(points.flatMap((point) => point.metrics.map(([name]) => name)))].sort();
  holder.replaceChildren(...names.slice(0, MOST_PLOTS).map((name) => plot(name, seriesOf(points, name), shownId, open)));
  return Math.max(0, names.length - MOST_PLOTS);
}
