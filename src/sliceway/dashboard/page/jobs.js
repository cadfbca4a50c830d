// The tables of jobs: those with chips, the line, and the rest.

import { byId, html, show, table } from "./dom.js";
import { chosen, linkTo, mark, state, timesOf } from "./state.js";
import { timeBar, timeKey } from "./time.js";
import { clock, count, duration, number, percent, unix } from "./words.js";

// Short, so that one table does not bury the next; a filter shows more.
const ROWS = 25;
const FILTERED_ROWS = 300;
const LONGEST_CELL = 300;
// Reasons for a wait that does not end when other jobs do.
const HOPELESS = ["DoesNotFit", "OverLimit"];
const CANNOT_START = "Cannot start as things are:";
const SIGNS = { Running: "▶", Starting: "▷", Recovering: "↻", Succeeded: "✓", Failed: "✕", Cancelled: "–", Suspended: "‖" };

export function showJobs() {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const jobs = [...state.jobs.values()].filter((job) => {
    const text = wordsOf(job);
    return words.every((word) => text.includes(word) || word === mark(job.key).letter.toLowerCase());
  });
  const active = jobs.filter(isActive).sort((a, b) => b.chips - a.chips || a.createdAt - b.createdAt);
  const waiting = jobs.filter((job) => job.waiting).sort(inLine);
  const rest = jobs.filter(isIdle).sort((a, b) => endOf(b) - endOf(a));
  const none = words.length ? "No job matches." : "No jobs yet. Start one with “sliceway submit”.";
  show(
    byId("jobs"),
    !jobs.length && html("p", { class: "muted" }, state.cluster.missing.jobs && !words.length ? "No jobs that you may see." : none),
    group("With chips", ["Phase", "Slices", "Queue", "Step", "Goodput"], active, activeCells, timeKey),
    group("Waiting", ["For", "Slices", "Queue", "Why"], waiting, waitingCells),
    group("Finished or suspended", ["Phase", "Slices", "Queue", "Outcome"], rest, restCells),
  );
}

const isIdle = (job) => job.finished || job.status.phase === "Suspended" || (!job.status.phase && !job.waiting);
const isActive = (job) => !job.waiting && !isIdle(job);
const isHopeless = (job) => job.waiting && HOPELESS.includes(job.status.reason);

/** What the filter matches: the job's row, and the name of its table. */
function wordsOf(job) {
  const table = isActive(job) ? "with chips" : (job.waiting && "waiting") || (job.finished && "finished");
  const why = !isActive(job) && [isHopeless(job) && CANNOT_START, brief(job)];
  return [table, job.key, phaseName(job), size(job), job.queue, flagWords(job), why].flat().filter(Boolean).join(" ").toLowerCase();
}

/** The scheduler's order within a queue. */
const inLine = (a, b) => (b.priority ?? 0) - (a.priority ?? 0) || !a.firstInLine - !b.firstInLine || a.createdAt - b.createdAt;
const endOf = (job) => unix(job.status.finishedAt) ?? job.waitingSince;

function group(name, headings, jobs, cells, key = () => null) {
  if (!jobs.length) return null;
  const current = chosen("job");
  const most = byId("filter").value ? FILTERED_ROWS : ROWS;
  const row = (job) => html("tr", { "aria-current": job.key === current ? true : null }, html("th", { scope: "row" }, jobLink(job.key), flag(job)), cells(job));
  return [
    table(name, [`${name} (${number(jobs.length)})`, ...headings], jobs.slice(0, most).map(row)),
    key(jobs.slice(0, most)),
    jobs.length > most && html("p", { class: "muted" }, `${count(jobs.length - most, "more job")}; filter to see them.`),
  ];
}

/** A sign beside the name of a job that has something to read in its details. */
function flag(job) {
  const words = flagWords(job);
  return words && html("span", { class: "flag", role: "img", title: words, "aria-label": words }, "!");
}

function flagWords({ problem, finished, status: { warnings = [], stragglers = [] } }) {
  const reasons = finished ? [] : [...warnings.map((each) => each.reason), stragglers.length > 0 && count(stragglers.length, "straggler")];
  return [problem && `Invalid: ${problem}`, ...reasons].filter(Boolean).join(", ");
}

/** The first line of its message, without the output that a failure's ends with. */
function brief(job) {
  const [line] = withoutOutput(message(job)).split(/[\r\n]/);
  return line.length > LONGEST_CELL ? `${line.slice(0, LONGEST_CELL)}…` : line;
}

export const withoutOutput = (text) => text.split(" Last output:\n")[0];
const cell = (...content) => html("td", {}, content);

function activeCells(job) {
  const [{ step }, { goodput }] = [job.status, timesOf(job)];
  const spent = html("div", { class: "goodput" }, html("span", {}, goodput === null ? "–" : percent(goodput)), timeBar(job));
  return [phase(job), size(job), job.queue, step === undefined ? "–" : number(step), spent].map((each) => cell(each));
}

function waitingCells(job) {
  const start = unix(job.status.expectedStart);
  const why = [isHopeless(job) && html("b", { class: "problem" }, `${CANNOT_START} `), brief(job), start && ` (should start at ${clock(start)})`];
  return [duration(state.now - job.waitingSince), size(job), job.queue, why].map((each) => cell(each));
}

function restCells(job) {
  const ago = job.finished && html("span", { class: "muted" }, ` · ${duration(state.now - endOf(job))} ago`);
  return [phase(job), size(job), job.queue, [brief(job), ago]].map((each) => cell(each));
}

export const message = (job) => job.status.message || job.problem || (job.status.phase ? "" : "no controller has seen it yet");

const phaseName = (job) => job.status.phase ?? (job.problem ? "Invalid" : "New");

export function phase(job) {
  const name = phaseName(job);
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
  return [tag(key), html("a", linkTo("job", key), namespace, job.name)];
}
