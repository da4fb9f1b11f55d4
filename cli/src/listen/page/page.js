// Polls status.json and the tables, and draws them.
//
// Keys, values and messages are the users' data. They reach the document only as text nodes and attribute values,
// never as markup.
"use strict";

const POLL_MS = 1000;
// A busy flow may keep a query of a table waiting for 30 s.
const REQUEST_TIMEOUT_MS = 35000;
// A browser opens six connections to a host, and status.json must always get one.
const MAX_TABLE_REQUESTS = 4;
const PAGE_ROWS = 10;
// The server gives no page that ends beyond this row.
const MAX_PAGE_END = 100000;
// Reading a table takes the engine's time, so a larger one is read only on request.
const MAX_LIVE_ROWS = 10000;

const byId = (id) => document.getElementById(id);
const known = (value) => value !== null && value !== undefined;

// Elements

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => known(child) && child !== false));
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(byId("edges").namespaceURI, tag), attributes, children);
const quiet = (text, tag = "p") => html(tag, { class: "quiet" }, text);

// Replaces the children of `parent`. Those that have not changed are left alone, so that a selection in them survives.
function show(parent, ...children) {
  const fresh = [...fill(html("div"), {}, children).childNodes];
  const old = [...parent.childNodes];
  if (old.length !== fresh.length) return parent.replaceChildren(...fresh);
  fresh.forEach((node, at) => node.isEqualNode(old[at]) || old[at].replaceWith(node));
}

// Numbers

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const count = (value) => (known(value) ? compact.format(value) : "–");
const exact = (value) => value.toLocaleString("en");
const percent = (share) => `${Math.round(100 * share)}%`;
const clock = (seconds) => new Date(1000 * seconds).toLocaleTimeString("en-GB");

function duration(seconds) {
  const units = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1], ["ms", 0.001]];
  const [unit, size] = units.find(([, size]) => Math.abs(seconds) >= size) ?? ["s", 1];
  const amount = seconds / size;
  return `${Number(amount.toFixed(Math.abs(amount) < 10 ? 1 : 0))}${unit}`;
}

function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${Number((size / 1024 ** power).toPrecision(3))}\u00a0${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function shareBar(share) {
  const bar = svg("svg", { "aria-hidden": true }, svg("rect", { width: percent(share), height: "100%" }));
  return html("span", { class: "share" }, bar, html("span", {}, percent(share)));
}

// The summary

function drawHeader(status) {
  document.title = `${status.diagnoses.length ? "(!) " : ""}${status.flow} · weir`;
  show(byId("flow"), status.flow);
  show(byId("about"), `up ${duration(status.uptime_seconds)} · version ${status.version}`);
  drawState(status.state);
}

function drawState(state) {
  show(byId("state"), state);
  byId("state").classList.toggle("running", state === "running");
}

function drawDiagnoses({ diagnoses, state }) {
  const notices = diagnoses.map(({ message }) => html("p", { class: "notice" }, html("strong", {}, "Problem"), message));
  const healthy = "No silent partition, filter that drops everything, flood of late rows or slow sink.";
  const calm = html("p", { class: "healthy" }, html("strong", {}, "✓ No problem found."), healthy);
  show(byId("diagnoses"), notices.length ? notices : state === "running" && calm);
}

function drawFigures(status) {
  const figure = (name, value, note) =>
    html("div", { class: "card" }, html("dt", {}, name), html("dd", { class: "value" }, value), quiet(note, "dd"));
  const span = (name, seconds, note) => known(seconds) && figure(name, duration(seconds), note);
  const backlog = known(status.lag_rows) ? `${count(status.lag_rows)} rows behind` : "age of unread rows";
  show(
    byId("figures"),
    figure("Rows in", `${count(status.rows_in_per_second)}/s`, `${count(status.rows_in)} in all`),
    figure("Rows out", `${count(status.rows_out_per_second)}/s`, `${count(status.rows_out)} in all`),
    span("Source lag", status.lag_seconds, backlog),
    span("Watermark delay", status.watermark_delay_seconds, "behind the clock"),
    span("Checkpoint age", status.checkpoint_age_seconds, "of the stored state"),
    figure("Late", count(status.late_rows), "rows in all"),
    figure("Rejected", count(status.rejected_rows), "malformed or failed"),
  );
}

// Plots

const PLOTS = [
  { title: "Throughput", unit: "rows a second", format: count, lines: { rows_in_per_second: "in", rows_out_per_second: "out" } },
  { title: "Source lag", unit: "age of unread rows", format: duration, lines: { lag_seconds: "slowest source" } },
  { title: "Backlog", unit: "rows not read yet", format: count, lines: { lag_rows: "all sources" } },
  { title: "Watermark delay", unit: "behind the clock", format: duration, lines: { watermark_delay_seconds: "slowest watermark" } },
].map((plot) => ({ ...plot, legend: html("p", { class: "legend quiet" }), canvas: svg("svg", { role: "img" }) }));

const lineClass = (index) => (index ? "line second" : "line");

// Rounds `value` up to a number that is round in the unit in which it will be shown.
function ceiling(value, format) {
  if (value <= 0) return 0;
  const unit = format === duration ? ([86400, 3600, 60].find((size) => value >= size) ?? 1) : 1;
  const power = unit * 10 ** Math.floor(Math.log10(value / unit));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

function drawPlots({ history }) {
  for (const plot of PLOTS) {
    plot.card ??= byId("plots").appendChild(
      html("div", { class: "card plot" }, html("h2", {}, plot.title, " ", quiet(plot.unit, "span")), plot.legend, plot.canvas),
    );
    plot.card.hidden = !history.some((point) => Object.keys(plot.lines).some((field) => known(point[field])));
  }
  // A plot's width is settled only once all are shown or hidden.
  for (const plot of PLOTS) if (!plot.card.hidden) drawPlot(plot, history);
}

function drawPlot({ title, format, lines, legend, canvas }, history) {
  const fields = Object.keys(lines);
  const { width, height } = canvas.getBoundingClientRect();
  const [left, top, bottom] = [48, 12, height - 18];
  const values = history.flatMap((point) => fields.map((field) => point[field] ?? 0));
  // Subtracting avoids a label of -0.
  const low = 0 - ceiling(-Math.min(...values), format);
  const high = ceiling(Math.max(...values), format) || (low ? 0 : 1);
  const latest = history.at(-1);
  const seconds = Math.max(10, latest.time - history[0].time);
  const x = (point) => (width - ((latest.time - point.time) / seconds) * (width - left)).toFixed(1);
  const y = (value) => (bottom - ((value - low) / (high - low)) * (bottom - top)).toFixed(1);
  const label = (x, y, anchor, text) => svg("text", { x, y, dy: 4, "text-anchor": anchor }, text);

  const grid = [low, (low + high) / 2, high].flatMap((value) => [
    svg("path", { class: "gridline", d: `M${left} ${y(value)}H${width}` }),
    label(left - 6, y(value), "end", format(value)),
  ]);
  const curves = fields.flatMap((field, index) => {
    const points = history.filter((point) => known(point[field]));
    if (!points.length) return [];
    const d = `M${points.map((point) => `${x(point)} ${y(point[field])}`).join("L")}`;
    const area = !index && svg("path", { class: "area", d: `${d}V${y(0)}H${x(points[0])}Z` });
    return [area, svg("path", { class: lineClass(index), d })];
  });
  show(canvas, grid, curves, label(left, height - 7, "start", `${duration(seconds)} ago`), label(width, height - 7, "end", "now"));
  canvas.setAttribute("aria-label", `${title} over the last ${duration(seconds)}`);

  const keys = fields.map((field, index) => {
    const sample = svg("svg", { "aria-hidden": true }, svg("path", { class: lineClass(index), d: "M0 4H22" }));
    return html("span", {}, sample, `${lines[field]}: ${known(latest[field]) ? format(latest[field]) : "–"}`);
  });
  show(legend, keys);
}

// The plan

// Gives each stage a row below those that it reads. A chain of stages keeps to one column, the first that has room.
function layOut(stages) {
  const places = new Map();
  const chains = [];
  for (const { id, inputs } of stages) {
    const above = inputs.map((input) => places.get(input));
    const row = 1 + Math.max(0, ...above.map((place) => place.row));
    let chain = above.find((place) => place.chain.last === place.row)?.chain;
    if (!chain) chains.push((chain = { first: row }));
    chain.last = row;
    places.set(id, { row, chain });
  }
  for (const chain of chains) {
    const beside = chains.filter((other) => other.first <= chain.last + 1 && chain.first <= other.last + 1);
    const taken = new Set(beside.map((other) => other.column));
    for (chain.column = 1; taken.has(chain.column); ) chain.column++;
  }
  return places;
}

function stageNode(stage, status) {
  const bottleneck = stage.id === status.bottleneck;
  const diagnosed = status.diagnoses.some((diagnosis) => diagnosis.stage === stage.id);
  const [taken, given] = [count(stage.rows_in_per_second), count(stage.rows_out_per_second)];
  const pace = stage.kind === "source" || stage.kind === "sink" ? `${given}/s` : `${taken} → ${given}/s`;
  const facts = [
    `line ${stage.line}`,
    stage.stream,
    known(stage.state_keys) && `${count(stage.state_keys)} ${stage.state_keys === 1 ? "key" : "keys"}`,
    stage.state_bytes && bytes(stage.state_bytes),
    stage.lag_rows && `${count(stage.lag_rows)} behind`,
    stage.retries && `${count(stage.retries)} retried`,
  ];
  const reads = stage.inputs.length ? `, reads ${stage.inputs.join(" and ")}` : "";
  return html(
    "li",
    {
      class: ["stage", stage.kind, bottleneck && "bottleneck", diagnosed && "diagnosed"].filter(Boolean).join(" "),
      title: `Stage ${stage.id}${reads}\n${stage.text}\n${count(stage.rows_in)} rows in, ${count(stage.rows_out)} out`,
    },
    bottleneck && html("span", { class: "flag" }, "bottleneck"),
    diagnosed && html("span", { class: "flag problem" }, "problem"),
    html("code", {}, stage.text),
    html("div", { class: "pace" }, html("strong", {}, pace), known(stage.busy_share) && shareBar(stage.busy_share)),
    quiet(facts.filter(Boolean).join(" · ")),
  );
}

// An edge that skips rows runs down the gap between two columns, where no stage can hide it.
function edge(from, to, adjacent) {
  const middle = (box) => box.left + box.width / 2;
  const detour = adjacent ? "" : `H${from.right + 8}V${to.top - 14}`;
  const arrow = "m-4 -5l4 5l4 -5";
  return svg("path", { d: `M${middle(from)} ${from.bottom}v14${detour}H${middle(to)}V${to.top - 1}${arrow}` });
}

function drawPlan(status) {
  const places = layOut(status.stages);
  const nodes = status.stages.map((stage) => {
    const node = stageNode(stage, status);
    const { row, chain } = places.get(stage.id);
    node.style.gridArea = `${row} / ${chain.column}`;
    return node;
  });
  show(byId("stages"), nodes);

  const origin = byId("edges").getBoundingClientRect();
  status.stages.forEach((stage, at) => {
    const { x, y, width, height } = byId("stages").children[at].getBoundingClientRect();
    places.get(stage.id).box = new DOMRect(x - origin.x, y - origin.y, width, height);
  });
  const edges = status.stages.flatMap((stage) => {
    const to = places.get(stage.id);
    const direct = (from) => from.row + 1 === to.row || from.chain === to.chain;
    return stage.inputs.map((input) => places.get(input)).map((from) => edge(from.box, to.box, direct(from)));
  });
  show(byId("edges"), edges);
}

// Hot keys and rejects

function drawHotKeys({ stages }) {
  const item = ({ key, share }) => html("li", {}, html("code", {}, String(key)), shareBar(share));
  const lists = stages
    .filter((stage) => stage.hot_keys?.length)
    .flatMap((stage) => [quiet(stage.name, "h3"), html("ul", {}, stage.hot_keys.map(item))]);
  show(byId("hot-keys"), lists.length ? lists : quiet("No key has 2% of a stage's rows."));
}

function drawRejects({ rejects }) {
  const items = rejects.map(({ time, reason, origin, message, raw }) =>
    html(
      "li",
      {},
      html("span", { class: "badge" }, reason),
      quiet(`${clock(time)} · ${origin}`, "span"),
      html("p", {}, message),
      html("code", {}, raw),
    ),
  );
  show(byId("rejects"), items.length ? html("ul", {}, items) : quiet("No row has been rejected."));
}

// Requests

// The browser adds the token that it asked for. `fetch` refuses a URL with one in it, so the base leaves it out.
async function get(path) {
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  if (!response.ok) throw new Error((await response.text()).trim() || `status ${response.status}`);
  return response;
}

// Tables

// Keeps each number as it was written, since a float would round large ints and decimals.
const parseRows = (text) =>
  JSON.parse(text, (_, value, raw) => (typeof value === "number" && JSON.rawJSON ? JSON.rawJSON(raw.source) : value));
const isNumber = (value) => typeof value === "number" || Boolean(JSON.isRawJSON?.(value));

function rowsNode(columns, rows) {
  const align = (column) => (rows.some((row) => isNumber(row[column])) ? { class: "number" } : {});
  const cell = (value) => {
    const text = typeof value === "string" ? value : JSON.stringify(value ?? null);
    return html("code", known(value) ? { title: text } : { class: "null" }, text);
  };
  const head = html("tr", {}, columns.map((column) => html("th", { scope: "col", ...align(column) }, column)));
  const body = rows.map((row) => html("tr", {}, columns.map((column) => html("td", align(column), cell(row[column])))));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, body));
}

class TableView {
  offset = 0;
  lookup = {};
  live = true;
  pending = null;
  askedAt = 0;

  constructor({ name, columns, key }) {
    Object.assign(this, { name, columns });
    this.card = byId("table").content.firstElementChild.cloneNode(true);
    this.card.dataset.name = name;
    show(this.part("h2"), name, " ", quiet(key.length ? `by ${key.join(", ")}` : "", "span"));
    show(this.part("select"), columns.map((column) => html("option", { value: column }, column)));
    if (columns.includes(key[0])) this.part("select").value = key[0];
    this.part("form").onsubmit = (event) => {
      event.preventDefault();
      this.search();
    };
    this.part("input").oninput = (event) => event.target.value || this.search();
    this.part(".refresh").onclick = () => this.load();
    this.part(".previous").onclick = () => this.turnTo(this.offset - PAGE_ROWS);
    this.part(".next").onclick = () => this.turnTo(this.offset + PAGE_ROWS);
  }

  part(selector) {
    return this.card.querySelector(selector);
  }

  search() {
    const [column, value] = [this.part("select").value, this.part("input").value];
    this.lookup = value ? { [["limit", "offset"].includes(column) ? `.${column}` : column]: value } : {};
    this.turnTo(0);
  }

  turnTo(offset) {
    this.offset = Math.max(0, offset);
    this.load();
  }

  async read() {
    const query = new URLSearchParams({ ...this.lookup, limit: PAGE_ROWS, offset: this.offset });
    const response = await get(`tables/${encodeURIComponent(this.name)}?${query}`);
    return { rows: parseRows(await response.text()), total: Number(response.headers.get("X-Total-Count")) };
  }

  async load() {
    this.askedAt = performance.now();
    const request = (this.pending = this.read().catch((error) => ({ error })));
    const { rows, total, error } = await request;
    // A click may have asked for other rows meanwhile.
    if (this.pending !== request) return;
    this.pending = null;
    if (error) return show(this.part(".range"), `Not read: ${error.message}`);
    if (!rows.length && this.offset) return this.turnTo(0);
    this.draw(rows, total);
  }

  draw(rows, total) {
    // A look-up's count says nothing of the table's size.
    if (!Object.keys(this.lookup).length) this.live = total <= MAX_LIVE_ROWS;
    const end = this.offset + rows.length;
    const range = rows.length ? `${exact(this.offset + 1)}–${exact(end)} of ${exact(total)}` : "No rows";
    show(this.part(".rows"), rowsNode(this.columns, rows));
    show(this.part(".range"), `${range} · ${this.live ? "live" : `as of ${clock(Date.now() / 1000)}`}`);
    this.part(".refresh").hidden = this.live;
    this.part(".previous").disabled = !this.offset;
    this.part(".next").disabled = end >= Math.min(total, MAX_PAGE_END);
  }
}

let views = [];
let viewed = "";

function pollTables({ tables, state }) {
  // A changed flow may have come up at the same address.
  if (viewed !== JSON.stringify(tables)) {
    viewed = JSON.stringify(tables);
    views = tables.map((table) => new TableView(table));
    byId("tables").replaceChildren(...views.map((view) => view.card));
  }
  if (state !== "running") return;
  const room = Math.max(0, MAX_TABLE_REQUESTS - views.filter((view) => view.pending).length);
  const due = views.filter((view) => view.live && !view.pending).sort((a, b) => a.askedAt - b.askedAt);
  due.slice(0, room).forEach((view) => view.load());
}

// The loop

const main = document.querySelector("main");
let last = null;

function draw(status) {
  main.hidden = false;
  for (const part of [drawHeader, drawDiagnoses, drawFigures, drawHotKeys, drawRejects, drawPlots, drawPlan]) part(status);
}

function drawOffline(error) {
  main.classList.toggle("stale", Boolean(error));
  byId("offline").hidden = !error;
  if (!error) return;
  const kept = last ? ` The figures below are from ${clock(last.time)}.` : "";
  show(byId("offline"), html("strong", {}, "No answer"), `The flow has ended, or cannot be reached (${error.message}).${kept}`);
  drawState("offline");
}

async function poll() {
  try {
    last = { status: await (await get("status.json")).json(), time: Date.now() / 1000 };
  } catch (error) {
    return drawOffline(error);
  }
  drawOffline(null);
  draw(last.status);
  pollTables(last.status);
}

// A tab that no one sees asks for nothing.
async function loop() {
  try {
    if (!document.hidden) await poll();
  } finally {
    setTimeout(loop, POLL_MS);
  }
}

addEventListener("resize", () => last && [drawPlots, drawPlan].forEach((part) => part(last.status)));
loop();
