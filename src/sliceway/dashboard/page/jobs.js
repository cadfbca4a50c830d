// The tables of jobs: those with chips, the line, and the rest.

import { byId, html, show, table } from "./dom.js";
import { address, chosen, mark, state } from "./state.js";
import { goodputOf, timeBar } from "./time.js";
import { clock, count, duration, number, percent, unix } from "./words.js";

// Short, so that one table does not bury the next; a filter shows more.
const ROWS = 25;
const FILTERED_ROWS = 300;
const LONGEST_CELL = 400;
const SIGNS = { Running: "▶", Starting: "▷", Recovering: "↻", Succeeded: "✓", Failed: "✕", Cancelled: "–", Suspended: "‖" };

export function showJobs() {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const jobs = [...state.jobs.values()].filter((job) => {
    const text = [job.key, job.status.phase, job.problem && "invalid", job.queue, job.spec?.accelerator].join(" ").toLowerCase();
    return words.every((word) => text.includes(word) || word === mark(job.key).letter.toLowerCase());
  });
  const idle = (job) => job.finished || job.status.phase === "Suspended" || (!job.status.phase && !job.waiting);
  const active = jobs.filter((job) => !job.waiting && !idle(job)).sort((a, b) => b.chips - a.chips || a.createdAt - b.createdAt);
  const waiting = jobs.filter((job) => job.waiting).sort(inLine);
  const rest = jobs.filter(idle).sort((a, b) => endOf(b) - endOf(a));
  const none = words.length ? "No job matches." : "No jobs yet. Start one with “sliceway submit”.";
  show(
    byId("jobs"),
    !jobs.length && html("p", { class: "muted" }, state.cluster.missing.jobs && !words.length ? "No jobs that you may see." : none),
    group("With chips", ["Phase", "Slices", "Queue", "Step", "Goodput"], active, activeCells),
    group("Waiting", ["For", "Slices", "Queue", "Why"], waiting, waitingCells),
    group("Finished or suspended", ["Phase", "Slices", "Queue", "Outcome"], rest, restCells),
  );
}

/** The scheduler's order within a queue. */
const inLine = (a, b) => (b.priority ?? 0) - (a.priority ?? 0) || !a.firstInLine - !b.firstInLine || a.createdAt - b.createdAt;
const endOf = (job) => unix(job.status.finishedAt) ?? state.now;
export const waitingSince = (job) => unix(job.status.attempts.at(-1)?.endedAt) ?? job.createdAt;

function group(name, headings, jobs, cells) {
  if (!jobs.length) return null;
  const current = chosen("job");
  const most = byId("filter").value ? FILTERED_ROWS : ROWS;
  const row = (job) => html("tr", { "aria-current": job.key === current ? true : null }, html("th", { scope: "row" }, jobLink(job.key), flag(job)), cells(job));
  return [
    table(name, [`${name} (${number(jobs.length)})`, ...headings], jobs.slice(0, most).map(row)),
    jobs.length > most && html("p", { class: "muted" }, `${count(jobs.length - most, "more job")}; filter to see them.`),
  ];
}

/** A sign beside the name of a job that has something to read in its details. */
function flag({ problem, finished, status: { warnings = [], stragglers = [] } }) {
  const reasons = finished ? [] : [...warnings.map((each) => each.reason), stragglers.length > 0 && count(stragglers.length, "straggler")];
  const words = [problem && `Invalid: ${problem}`, ...reasons].filter(Boolean).join(", ");
  return words && html("span", { class: "flag", role: "img", title: words, "aria-label": words }, "!");
}

const brief = (text) => (text.length > LONGEST_CELL ? `${text.slice(0, LONGEST_CELL)}…` : text);
const cell = (...content) => html("td", {}, content);

function activeCells(job) {
  const [step, goodput] = [job.status.step, goodputOf(job)];
  const spent = html("div", { class: "goodput" }, html("span", {}, goodput === undefined ? "–" : percent(goodput)), timeBar(job));
  return [phase(job), size(job), job.queue, step === undefined ? "–" : number(step), spent].map((each) => cell(each));
}

function waitingCells(job) {
  const start = unix(job.status.expectedStart);
  const why = [brief(message(job)), start && ` (should start at ${clock(start)})`];
  return [duration(state.now - waitingSince(job)), size(job), job.queue, why].map((each) => cell(each));
}

function restCells(job) {
  const ago = job.finished && html("span", { class: "muted" }, ` · ${duration(state.now - endOf(job))} ago`);
  return [phase(job), size(job), job.queue, [brief(message(job)), ago]].map((each) => cell(each));
}

export const message = (job) => job.status.message || job.problem || (job.status.phase ? "" : "no controller has seen it yet");

export function phase(job) {
  const name = job.status.phase ?? (job.problem ? "Invalid" : "New");
  const look = Object.hasOwn(SIGNS, name) ? name.toLowerCase() : "";
  return html("span", { class: `phase ${look}` }, html("span", { "aria-hidden": true }, look ? SIGNS[name] : "○"), name);
}

export function size({ spec, status, chips }) {
  if (!spec) return "–";
  const slices = chips && status.slices !== spec.slices ? `${number(status.slices)} of ${number(spec.slices)}` : number(spec.slices);
  return `${slices} × ${spec.accelerator}`;
}

export function tag(key) {
  const { letter, colour } = mark(key);
  return letter && html("span", { class: `tag ${colour}`, title: "Its mark on the map" }, letter);
}

export function jobLink(key) {
  const job = state.jobs.get(key);
  if (!job) return [tag(key), key];
  const namespace = job.namespace !== "default" && html("span", { class: "muted" }, `${job.namespace}/`);
  return [tag(key), html("a", { href: address({ job: key }) }, namespace, job.name)];
}
