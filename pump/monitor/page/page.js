// Everything is built with `h`, which makes strings into text nodes: a feed's names never become markup.

const INTERVAL = 2000;
const PATIENCE = 10000;
const TONES = {
  good: ["flowing", "up", "delivered", "complete", "running"],
  warn: ["paused", "starting", "waiting", "open", "draining"],
  bad: ["stuck", "disconnected", "overdue", "down", "dead", "refused", "expired", "not answering"],
};

function fill(node, properties, children) {
  for (const [name, value] of Object.entries(properties)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}
const h = (tag, properties, ...children) => fill(document.createElement(tag), properties, children);
const svg = (tag, properties, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);
const span = (kind, ...children) => h("span", { class: kind }, children);
const code = (text, kind = "") => h("code", { class: kind }, text);
const title = (...children) => h("div", { class: "title" }, children);
const rows = (list, row) => list.length > 0 && h("ul", { class: "rows" }, list.map((each) => h("li", {}, row(each))));
const tone = (word) => Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "";
const badge = (word) => span(`badge ${tone(word)}`, word);
const asking = (url) => h("a", { href: `?${new URLSearchParams({ file: url })}` }, code(url));

// Only what has changed is replaced, so that text can be selected while the page is live.
function show(id, ...children) {
  patch(document.getElementById(id), h("div", { id }, children));
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  const alike = old.cloneNode().isEqualNode(fresh.cloneNode()) && old.childNodes.length === fresh.childNodes.length;
  if (alike) [...fresh.childNodes].forEach((child, place) => patch(old.childNodes[place], child));
  else old.replaceWith(fresh);
}

const whole = (number) => number?.toLocaleString("en") ?? "–";
const rate = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 100 ? 1 : 0 });
const rounded = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });
const clock = (time) => new Date(time * 1000).toISOString().slice(0, 19).replace("T", " ");

function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, number)) / 3));
  return `${rounded(number / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function duration(seconds) {
  if (seconds === null) return "–";
  if (seconds < 1) return `${Math.round(Math.max(0, seconds) * 1000)} ms`;
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${(seconds / size).toLocaleString("en", { maximumFractionDigits: seconds / size < 10 ? 1 : 0 })} ${unit}`;
}
const since = (time, now) => duration(Math.max(1, Math.round(now - time)));

// A point is [time, received, delivered, bytes, lag]. The lag is null if nothing was delivered.
function chart(points, now, lines, format, least) {
  const seconds = Math.max(60, now - (points[0]?.[0] ?? now));
  const highest = Math.max(least, ...lines.flatMap(({ column }) => points.map((point) => point[column])));
  const magnitude = 10 ** Math.floor(Math.log10(highest));
  const top = [1, 2, 4, 6, 8, 10].map((step) => step * magnitude).find((step) => step >= highest);
  const paths = lines.map(({ column, kind }) => {
    const run = points.filter((point) => point[column] !== null)
      .map((point) => [100 - (100 * (now - point[0])) / seconds, 100 - (100 * point[column]) / top]);
    return run.length > 0 && [
      kind !== "received" && svg("path", { class: `area ${kind}`, d: `M${run[0][0]},100L${run.join("L")}V100` }),
      svg("path", { class: kind, d: `M${run[0]}L${run.join("L")}` }),
    ];
  });
  const rules = svg("path", { class: "rule", d: "M0,0H100M0,50H100M0,100H100" });
  const name = lines.map(({ label }) => label).join(", ");
  return h("figure", {},
    h("figcaption", {}, lines.map(({ kind, label }) => span(`key ${kind}`, label))),
    h("div", { class: "plot" },
      span("scale", span("", format(top)), span("", format(top / 2)), span("", "0")),
      svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": name }, rules, paths),
      span("span", span("", `${duration(seconds)} ago`), span("", "now"))));
}

function flowCard(name, flow, points, now) {
  const tile = (label, value, kind = "") => h("div", {}, h("dt", {}, label), h("dd", { class: kind }, value));
  const counted = ["received", "rejected", "duplicate", "delivered"];
  const peers = ["source", "origin", "output"].flatMap((role) => flow[`${role}s`].map((peer) => ({ role, ...peer })));
  const throughput = [
    { column: 1, kind: "received", label: "Announced / s" },
    { column: 2, kind: "delivered", label: "Delivered / s" },
  ];
  const last = flow.last_file && { role: "last file", name: flow.last_file, when: flow.last_delivered_at };
  return h("section", { class: tone(flow.state) },
    title(h("h2", {}, name), badge(flow.state), span("aside", counted.map((c) => `${whole(flow[c])}\u00a0${c}`).join(" · "))),
    flow.reason && h("p", { class: tone(flow.state) === "bad" ? "reason" : "soft" }, flow.reason),
    h("dl", { class: "tiles" },
      tile("Files / s", rate(flow.delivered_per_second)),
      tile("Throughput", `${bytes(flow.bytes_per_second)}/s`),
      tile("Lag", duration(flow.lag)),
      tile("Backlog", whole(flow.backlog)),
      tile("Waiting", whole(flow.waiting)),
      tile("Dead", whole(flow.dead), flow.dead ? "bad" : "")),
    points && h("div", { class: "charts" },
      chart(points, now, throughput, rounded, 1),
      chart(points, now, [{ column: 4, kind: "lag", label: "Lag, from announcement to delivery" }], duration, 0.01)),
    rows([...peers, last].filter(Boolean), (peer) => [
      span("label", peer.role),
      code(peer.name, "main"),
      peer.transfers && span("soft", `${peer.transfers} under way`),
      peer.state ? badge(peer.state) : span("soft", `${since(peer.when, now)} ago`),
      peer.trouble && span("whole", peer.trouble),
    ]));
}

// The last axis runs across, and each combination of the others is a row.
function setGrid(set, now) {
  const across = Object.values(set.axes).at(-1) ?? [];
  const members = Object.entries(set.members);
  const prefixes = Object.values(set.axes).slice(0, -1)
    .reduce((names, values) => names.flatMap((name) => values.map((value) => `${name}${value}/`)), [""]);
  const cell = (name) => h("i", { class: `cell ${set.members[name].replace(" ", "-")}`, title: `${name}: ${set.members[name]}` });
  const key = Object.entries(set.key).map((pair) => pair.join("=")).join(" ");
  const left = set.state === "open" && set.deadline > now && `, ${since(now, set.deadline)} to its deadline`;
  const axis = `${Object.keys(set.axes).at(-1)} ${across[0]} to ${across.at(-1)}`;
  return h("div", { class: "set" },
    title(h("h3", {}, set.name), code(key), badge(set.state), span("aside", `${whole(set.have)} of ${whole(set.required)}`, left)),
    set.state !== "complete" && members.length > 0 && h("div", { class: "grid" },
      span(""), code(axis),
      prefixes.map((prefix) => [code(prefix.slice(0, -1)), span("cells", across.map((value) => cell(prefix + value)))])));
}

function setsCard(sets, now) {
  const states = ["done", "under way", "failed", "missing", "optional"];
  const legend = states.map((state) => span("", h("i", { class: `cell ${state.replace(" ", "-")}` }), state));
  return h("section", {}, title(h("h2", {}, "Sets"), span("aside legend", legend)), sets.map((set) => setGrid(set, now)));
}

function deadCard(dead, total) {
  const more = total > dead.length ? `The oldest ${dead.length} of ${whole(total)}. ` : "";
  return h("section", {},
    title(h("h2", {}, "Dead items"), span("aside", more, "Revive them with ", code("pump retry now"))),
    rows(dead, (item) => [
      span("main", asking(item.url)),
      span("soft", `${item.flow}, item ${item.id}`),
      span("whole", `${item.step}: ${item.error}`),
    ]));
}

function jobsCard(jobs, now) {
  return h("section", {}, h("h2", {}, "Jobs"), rows(jobs, (job) => [
    h("h3", {}, job.task),
    code(job.subject, "main"),
    job.state === "running" && span("soft", since(job.changed, now)),
    badge(job.state),
    job.error && span("whole", job.error),
  ]));
}

function checklistCard(sections) {
  return h("section", {}, h("h2", {}, "Checklist"),
    rows(sections, ([name, text]) => [h("h3", {}, name), h("pre", { class: "whole" }, text)]));
}

function render({ status, charts, dead, sets, checklist }) {
  const now = status.time;
  const flows = Object.entries(status.flows);
  const [first, ...others] = status.pumps;
  const where = others.length || !first ? `${status.pumps.length} pumps` : `${first.host}, up ${since(first.started_at, now)}`;
  const troubles = status.pumps.flatMap((pump) => [
    pump.journal_trouble && `The journal cannot be written: ${pump.journal_trouble}`,
    pump.reload_error && `An edit of the settings was refused: ${pump.reload_error}`,
    ...Object.values(pump.stranded_tasks).map((advice) => `Jobs are stuck: ${advice}`),
  ]);
  troubles.push(...status.absent.map((number) => `Instance ${number} is starting, or does not answer.`));
  document.title = `pump: ${status.state}`;
  show("overall", badge(status.state), first?.draining && badge("draining"), span("soft", where));
  show("banners", troubles.filter(Boolean).map((text) => h("p", { class: "banner" }, text)));
  show("flows", flows.map(([name, flow]) => flowCard(name, flow, charts[name], now)));
  show("sets", sets.length > 0 && setsCard(sets, now));
  show("dead", dead.length > 0 && deadCard(dead, flows.reduce((sum, [, flow]) => sum + flow.dead, 0)));
  show("jobs", status.jobs.length > 0 && jobsCard(status.jobs, now));
  show("checklist", checklist.length > 0 && checklistCard(checklist));
}

async function get(url, options) {
  const response = await fetch(url, options);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function refresh() {
  try {
    render(await get("api/status", { signal: AbortSignal.timeout(PATIENCE) }));
    document.body.className = "";
  } catch (error) {
    document.body.className = "lost";
    document.title = "pump: not answering";
    show("overall", badge("not answering"));
    show("banners", h("p", { class: "banner" }, `pump does not answer, so what follows is old: ${error.message}`));
  }
  setTimeout(refresh, INTERVAL);
}

function storyOf(story) {
  return h("div", { class: "story" },
    title(badge(story.outcome), code(story.url), span("aside", story.flow, story.item && `, item ${story.item}`)),
    rows(story.events, (event) => [code(clock(event.time), "soft"), h("h3", {}, event.kind.replace("_", " ")), span("", event.text)]));
}

async function search(text) {
  const card = (...children) =>
    show("stories", h("section", {}, title(h("h2", {}, `Files matching “${text}”`), h("a", { class: "aside", href: "." }, "Close")), children));
  document.querySelector("input").value = text;
  card(h("p", { class: "soft" }, "Searching…"));
  try {
    const stories = await get(`api/why?${new URLSearchParams({ text })}`);
    const nothing = "None. Either no such announcement reached pump, or it has been forgotten.";
    card(stories.length ? stories.reverse().map(storyOf) : h("p", { class: "soft" }, nothing));
  } catch (error) {
    card(h("p", { class: "reason" }, `The search failed: ${error.message}`));
  }
}

const wanted = new URLSearchParams(location.search).get("file")?.trim();
if (wanted) search(wanted);
refresh();
