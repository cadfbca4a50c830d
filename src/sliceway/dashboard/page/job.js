// One job in full: the chosen one or, until one is chosen, the running job with the most restarts.

import { byId, html, show } from "./dom.js";
import { jobLink, message, phase, size, tag, withoutOutput } from "./jobs.js";
import { remedies } from "./remedies.js";
import { chosen, linkTo, state, timesOf } from "./state.js";
import { timeSpent, timeline } from "./time.js";
import { clock, count, duration, number, percent, unix } from "./words.js";

export function showJob() {
  const key = chosen("job");
  const job = key ? state.jobs.get(key) : [...state.jobs.values()].sort(byInterest)[0];
  const close = key && html("a", linkTo("job", null), "Clear");
  byId("job").hidden = !job && !key;
  if (!job) return show(byId("job"), html("div", { class: "heading" }, html("p", { class: "muted" }, `There is no job ${key}.`), close));

  const { blockedBy, attempts, firstFailure, lastFailure, warnings = [], stragglers = [] } = job.status;
  const failures = firstFailure?.attempt === lastFailure?.attempt ? { Failure: lastFailure } : { "Latest failure": lastFailure, "First failure": firstFailure };
  show(
    byId("job"),
    html("div", { class: "heading" }, html("h2", {}, tag(job.key), job.key), phase(job), close),
    html("p", { class: "message" }, lastFailure?.output ? withoutOutput(message(job)) : asOnTerminal(message(job))),
    // Each part has a box even when empty, so that one's arrival does not disturb the others.
    html("div", {}, job.problem && job.problem !== message(job) && html("p", { class: "problem" }, job.problem)),
    html("div", {}, warnings.map(warningLine), stragglers.map(stragglerLine)),
    html("div", {}, blockedBy.length > 0 && html("p", {}, "In its way: ", blockedBy.map((other, index) => [index > 0 && ", ", jobLink(other)]))),
    html("div", {}, remedies(job, showJob)),
    facts(job),
    html("div", {}, timeSpent(job)),
    html("div", {}, attempts.length > 0 && [html("h3", {}, "Attempts"), timeline(job), html("ol", { class: "attempts" }, attempts.toReversed().map(attemptLine))]),
    Object.entries(failures).map(([name, failure]) => failure && describeFailure(name, failure)),
  );
}

const byInterest = (a, b) =>
  a.finished - b.finished || !a.chips - !b.chips || b.status.restarts - a.status.restarts || b.chips - a.chips;

function facts(job) {
  const { status, spec } = job;
  const known = (value, words) => value != null && words(value);
  const entries = {
    Goodput: known(timesOf(job).goodput, percent),
    Slices: size(job),
    Spares: spec?.spareSlices > 0 && `${job.spares} of ${spec.spareSlices}`,
    Step: known(status.step, number),
    Checkpoint: known(status.checkpointStep, number),
    "In memory": known(status.memoryStep, number),
    "Resumed from": known(status.resumeStep, () => resumedFrom(status)),
    Restarts: status.restarts > 0 && `${status.restarts}, ${status.countedRestarts} counted`,
    Preemptions: status.preemptions > 0 && number(status.preemptions),
    Queue: spec && job.queue !== spec.queue ? `${job.queue} (its spec now names ${spec.queue})` : job.queue,
    Priority: job.priorityClass && job.priorityClass + (known(job.priority, (value) => ` (${number(value)})`) || ""),
    "Time limit": spec?.timeLimit,
    "Expected start": known(unix(status.expectedStart), clock),
  };
  const entry = ([name, value]) => value && html("div", {}, html("dt", {}, name), html("dd", {}, value));
  return html("dl", { class: "facts" }, Object.entries(entries).map(entry));
}

// A controller that does not name the source knows only storage.
const resumedFrom = ({ resumeStep, resumeSource }) => `step ${number(resumeStep)} in ${(resumeSource ?? "Storage").toLowerCase()}`;

const warningLine = ({ reason, message }) => html("p", { class: "warning" }, html("b", {}, reason), message && `: ${message}`);

function stragglerLine({ host, rank, ratio }) {
  const who = rank === undefined ? host : `${host} (rank ${rank})`;
  const how = ratio ? `takes ${number(Number(ratio.toPrecision(3)))}× as long as its peers for its own part of a step` : "is slow";
  return warningLine({ reason: "Straggler", message: `${who} ${how}` });
}

function attemptLine(attempt) {
  const start = unix(attempt.startedAt);
  const lost = [attempt.lostSeconds && duration(attempt.lostSeconds), attempt.lostSteps && count(attempt.lostSteps, "step")].filter(Boolean);
  const details = [
    start && `${clock(start)}, for ${duration((unix(attempt.endedAt) ?? state.now) - start)}`,
    attempt.slices && count(attempt.slices, "slice"),
    attempt.resumeStep !== undefined && `from ${resumedFrom(attempt)}`,
    lost.length > 0 && `lost ${lost.join(", ")}`,
  ];
  return html(
    "li",
    { value: attempt.number },
    html("b", {}, attempt.cause ?? "Under way"),
    attempt.message && `: ${attempt.message}`,
    html("div", { class: "muted" }, details.filter(Boolean).join(" · ")),
  );
}

/** A progress bar rewrites its line after each carriage return. Only what it wrote last is kept. */
const asOnTerminal = (text) => text.split("\n").map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");

function describeFailure(name, { attempt, message, output, stacks }) {
  const text = (label, content) => html("pre", { tabindex: 0, role: "group", "aria-label": label }, html("samp", {}, asOnTerminal(content)));
  return html(
    "div",
    {},
    html("h3", {}, name, " ", html("span", { class: "muted" }, attempt && `attempt ${attempt}`)),
    html("p", {}, message),
    output && text("The end of the worker's output", output),
    stacks && html("details", {}, html("summary", {}, "Stacks"), text("Stacks", stacks)),
  );
}
