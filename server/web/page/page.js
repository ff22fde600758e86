// The part of the address after "#" says which project and which checkpoint are shown.
import { drawTreemap, plotUsage } from "./charts.js";
import { plotMetrics } from "./curves.js";
import { counted, day, duration, element, muted, size, table } from "./text.js";

const REFRESH_MS = 15e3;
const CENTURY_MS = 100 * 31557600e3;

const byId = (id) => document.getElementById(id);
const chosen = (key) => new URLSearchParams(location.hash.slice(1)).get(key) ?? "";
const address = (changes) => `#${new URLSearchParams({ project: chosen("project"), ...changes })}`;
const link = (text, changes) => element("a", { href: address(changes) }, text);
// A step can come to mean another checkpoint, and an id cannot.
const pinned = (name, id) => `${name.split("@")[0]}@id:${id}`;
const linkTo = (text, { name, id }) => link(text, { name: pinned(name, id) });
const searched = () => byId("search").value.trim();

let now = Date.now(); // By the server's clock, once that is known.
let available = Infinity;
let latestRefresh = 0;

async function ask(route, parameters = {}) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`api/${route}?${new URLSearchParams(parameters)}`, { headers });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}

const ago = (ms) => `${duration(now - ms)} ago`;

function health(checkpoint) {
  const say = (kind, text) => element("span", { class: kind }, text);
  if (checkpoint.damage) return say("bad", "damaged");
  if (checkpoint.nan_count) return say("bad", `${checkpoint.nan_count.toLocaleString()} NaN`);
  if (checkpoint.marked_bad) return say("warn", "marked bad");
  if (checkpoint.new_inf_in) return say("warn", "new Inf");
  return checkpoint.superseded ? say("muted", "superseded") : say("good", "healthy");
}

// Each project's note holds until its next.
function sumHistories(projects) {
  const notes = projects.flatMap((project) => project.history.map(([ms, bytes], i) => [ms, bytes - (project.history[i - 1]?.[1] ?? 0)]));
  const totals = new Map();
  let total = 0;
  for (const [ms, change] of notes.sort((a, b) => a[0] - b[0])) totals.set(ms, (total += change));
  return [...totals];
}

function showSpace(space) {
  const scopes = [space.store ?? [], space.projects].flat();
  const scope = scopes.find((each) => each.project === chosen("project")) ?? scopes[0];
  byId("scope").replaceChildren(...scopes.map((each) => new Option(each.project || "all", each.project, false, each === scope)));
  if (!scope) return byId("plot").replaceChildren(muted("Nothing has been saved in the projects that this token may read."));

  available = scope.available_bytes;
  const growth = scope.shares_room ? space.total_growth : scope.growth;
  const left = growth > 0 ? (1000 * available) / growth : Infinity;
  const fullAt = left < CENTURY_MS ? now + left : null;
  const figure = (name, value, note) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value, element("small", {}, note)));
  byId("space").replaceChildren(
    figure("Stored", size(scope.stored_bytes), `and ${size(scope.reserved_bytes)} reserved`),
    figure("Trash", size(scope.trash_bytes), "of that, which gives way to saves"),
    figure("Available", size(available), `under ${scope.limited_by}`),
    fullAt
      ? figure("Full on", day(fullAt), `in ${duration(left)}, at ${size(growth * 86400)} a day`)
      : figure("Full on", "no day in sight", "at the growth of the last week"),
  );
  const history = [...sumHistories(scope.project ? [scope] : space.projects), [now, scope.stored_bytes]];
  plotUsage(byId("plot"), history, scope.stored_bytes + scope.reserved_bytes + Math.max(0, available - scope.reclaimed_bytes), fullAt);
}

function showProjects({ projects }) {
  const columns = [
    ["Project", (each) => link(each.project, { project: each.project })],
    ["Stored", (each) => size(each.stored_bytes), "number"],
    ["Available", (each) => size(each.available_bytes), "number"],
  ];
  const isCurrent = (each) => each.project === chosen("project");
  byId("projects").replaceChildren(projects.length ? table(columns, projects, isCurrent) : muted("None yet."));
}

function showRuns({ runs, count }, shown) {
  const state = (run) =>
    run.damaged_count ? element("span", { class: "bad" }, `${run.damaged_count} damaged`) : run.latest ? health(run.latest) : "";
  const columns = [
    ["Run", (run) => (run.latest ? linkTo(run.name, run.latest) : run.name)],
    ["Checkpoints", (run) => run.checkpoint_count.toLocaleString(), "number optional"],
    ["Latest", (run) => (run.latest ? size(run.latest.logical_bytes) : ""), "number optional"],
    ["Saved", (run) => ago(run.last_commit_ms), "number"],
    ["Health", state],
  ];
  const none = searched() ? "No run or tag matches." : "None yet. Try: tensorkeep push ./model team/model";
  byId("runs").replaceChildren(
    runs.length ? table(columns, runs, (run) => shown?.startsWith(`${run.name}@`)) : muted(none),
    count > runs.length ? muted(`The ${runs.length} most recent of ${count.toLocaleString()}; tensorkeep ls has all.`) : "",
  );
}

function showUploads({ uploads, count }) {
  const show = ({ name, began_ms, writers }) => {
    const sum = (column) => writers.reduce((total, writer) => total + writer[column], 0);
    const behind = writers.filter(([, written, total]) => written < total);
    const waiting = behind.length ? `waits for ${counted(behind.length, "writer")} of ${writers.length}` : "waits for its commit";
    const bars = writers.map(([number, written, total]) => {
      const bar = element("span", { class: "writer", title: `writer ${number}: ${size(written)} of ${size(total)}` });
      bar.style.setProperty("--done", `${(100 * written) / total}%`);
      return bar;
    });
    const facts = element("span", { class: "muted" }, ` ${size(sum(1))} of ${size(sum(2))}, began ${ago(began_ms)}, ${waiting}`);
    return element("div", {}, element("b", {}, name), facts, element("div", { class: "writers" }, ...bars));
  };
  byId("uploads").replaceChildren(
    ...uploads.map(show),
    count > uploads.length ? muted(`And ${count - uploads.length} more.`) : count ? "" : muted("None."),
  );
}

function showTrash({ checkpoints, count }) {
  const columns = [
    ["Checkpoint", (each) => [each.name, ...each.tags].join(", ")],
    ["Why", (each) => each.reason, "optional"],
    ["Time left", (each) => duration(1000 * each.seconds_left), "number"],
    ["To bring it back", (each) => element("code", {}, `tensorkeep undelete ${pinned(each.name, each.id)}`), "optional"],
  ];
  byId("trash").replaceChildren(
    count ? table(columns, checkpoints) : muted("Empty."),
    count > checkpoints.length ? muted(`The last ${checkpoints.length} of ${count.toLocaleString()}; tensorkeep ls --deleted has all.`) : "",
  );
}

function describeOrigin({ host, user, world_size, parent, parent_id, notes }) {
  const who = [user, host].filter(Boolean).join("@");
  const line = (...parts) => element("div", { class: "muted" }, ...parts);
  return [
    who ? line(`saved by ${who}`, world_size > 1 ? `, on ${world_size} ranks` : "") : "",
    parent ? line("from ", parent_id ? linkTo(parent, { name: parent, id: parent_id }) : parent) : "",
    ...notes.map(([name, value]) => line(`${name}: ${value}`)),
  ];
}

function showCheckpoint(checkpoint, { checkpoints, more }) {
  byId("checkpoint-name").replaceChildren(`${checkpoint.name} `, health(checkpoint));
  const facts = [
    `${size(checkpoint.logical_bytes)} in ${counted(checkpoint.blob_count, "tensor")}`,
    `its save added ${size(checkpoint.stored_bytes)}`,
    checkpoint.verified_ms ? `verified ${ago(checkpoint.verified_ms)}` : "not verified since its commit",
    checkpoint.inf_count ? `${checkpoint.inf_count.toLocaleString()} Inf` : [],
    checkpoint.new_inf_in ? `new Inf in ${checkpoint.new_inf_in}` : [],
    `id ${checkpoint.id}`,
  ];
  byId("checkpoint-facts").replaceChildren(
    element("span", { class: "muted" }, facts.flat().join(" · ")),
    checkpoint.damage ? element("div", { class: "bad" }, checkpoint.damage) : "",
    ...describeOrigin(checkpoint.origin),
  );
  drawTreemap(byId("treemap"), checkpoint.layers);
  const columns = [
    ["Step", (each) => linkTo([each.name.split("@")[1], ...each.tags].join(", "), each)],
    ["Added", (each) => size(each.stored_bytes), "number"],
    ["Saved", (each) => ago(each.committed_ms), "number"],
    ["Health", health],
  ];
  byId("checkpoints").replaceChildren(
    table(columns, checkpoints, (each) => each.id === checkpoint.id),
    more ? muted("tensorkeep ls has the older ones.") : "",
  );
}

function showMetrics({ name, id }, { points, count }) {
  byId("metrics").hidden = count === 0;
  byId("metrics-name").textContent = `Metrics of ${name.split("@")[0]}, by step`;
  const leftOut = plotMetrics(byId("curves"), points, id, (clicked) => (location.hash = address({ name: pinned(name, clicked) })));
  byId("metrics-legend").textContent = [
    "A hollow dot is a checkpoint that has been removed, and a dashed line a branch that was left behind.",
    count > points.length ? `These are ${points.length.toLocaleString()} of ${count.toLocaleString()} points.` : [],
    leftOut ? `tensorkeep metric has the other ${counted(leftOut, "metric")}.` : [],
  ].flat().join(" ");
}

async function showForecast() {
  const query = () => String(new URLSearchParams(new FormData(byId("forecast-form"))));
  const asked = query();
  const forecast = await ask("forecast", asked).catch((error) => error);
  if (asked !== query()) return;
  if (forecast instanceof Error) return byId("forecast").replaceChildren(element("p", { class: "bad" }, forecast.message));
  const rows = [
    ...forecast.terms.map((term) => [`${term.name} (${term.dtype})`, size(term.bytes)]),
    ["Each checkpoint", size(forecast.checkpoint_bytes)],
    ["Kept", size(forecast.kept_bytes)],
    ["Peak, with a save in flight", size(forecast.peak_bytes)],
    ...(forecast.bytes_per_second ? [["Bandwidth, at least", `${size(forecast.bytes_per_second)}/s`]] : []),
  ];
  const missing = forecast.peak_bytes - available;
  byId("forecast").replaceChildren(
    element("p", { class: missing > 0 ? "bad" : "good" }, missing > 0 ? `It does not fit, by ${size(missing)}.` : "It fits."),
    table([["Part", (row) => row[0]], ["Size", (row) => row[1], "number"]], rows, (row) => row[0].startsWith("Peak")),
  );
}

async function load(turn) {
  const scope = { project: chosen("project") };
  const search = searched();
  const [space, runs, uploads, trash] = await Promise.all([ask("space"), ask("runs", { ...scope, search }), ask("uploads"), ask("trash", scope)]);
  if (turn !== latestRefresh) return;
  now = space.now_ms;
  for (const part of [document.querySelector("main"), byId("scope-label")]) part.hidden = false;
  const newest = runs.runs[0]?.latest;
  const name = chosen("name") || (newest && pinned(newest.name, newest.id));
  showSpace(space);
  showProjects(space);
  showRuns(runs, name);
  showUploads(uploads);
  showTrash(trash);
  byId("checkpoint").hidden = !name;
  if (!name) byId("metrics").hidden = true;
  const routes = name ? ["checkpoint", "checkpoints", "metrics"] : [];
  const [, checkpoint, checkpoints, metrics] = await Promise.all([showForecast(), ...routes.map((route) => ask(route, { name }))]);
  if (!name || turn !== latestRefresh) return;
  showCheckpoint(checkpoint, checkpoints);
  showMetrics(checkpoint, metrics);
}

async function refresh() {
  const turn = ++latestRefresh;
  const error = await load(turn).catch((caught) => caught);
  if (turn !== latestRefresh) return;
  const needsToken = error?.status === 401;
  byId("sign-in").hidden = !needsToken;
  if (needsToken) document.querySelector("main").hidden = true;
  if (error?.status === 404) byId("checkpoint").hidden = byId("metrics").hidden = true;
  byId("problem").hidden = !error || (needsToken && !sessionStorage.getItem("token"));
  byId("problem").textContent = error?.message ?? "";
  document.body.dataset.shown = location.hash;
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", encodeURI(event.target.token.value.trim()));
  event.target.reset();
  refresh();
});
byId("scope").addEventListener("change", (event) => (location.hash = address({ project: event.target.value })));
let typing;
byId("search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(refresh, 150);
});
byId("forecast-form").addEventListener("input", showForecast);
byId("forecast-form").addEventListener("submit", (event) => event.preventDefault());
addEventListener("hashchange", async () => {
  await refresh();
  if (chosen("name")) byId("checkpoint").scrollIntoView({ block: "nearest" });
});

let width = innerWidth;
let resizing;
addEventListener("resize", () => {
  if (innerWidth === width) return;
  width = innerWidth;
  clearTimeout(resizing);
  resizing = setTimeout(refresh, 100);
});
setInterval(() => document.hidden || refresh(), REFRESH_MS);
refresh();
