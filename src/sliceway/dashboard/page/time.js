// Where a job's time went, and its attempts along a time axis.

import { html } from "./dom.js";
import { state, timesOf } from "./state.js";
import { clock, duration, percent, sum, unix } from "./words.js";

const ACTIVITIES = ["productive", "saving", "restoring", "starting", "lost", "compiling", "queued", "suspended"];
const FAULTS = ["Crash", "Hang", "HostFault", "PodLost"];

/** [activity, seconds, share] for each activity that took any time. */
function spent(job) {
  const { seconds } = timesOf(job);
  const names = [...new Set([...ACTIVITIES, ...Object.keys(seconds)])].filter((name) => seconds[name] >= 0.5);
  const total = sum(names, (name) => seconds[name]);
  return names.map((name) => [name, seconds[name], seconds[name] / total]);
}

const look = (activity) => `time-${ACTIVITIES.includes(activity) ? activity : "queued"}`;

const swatch = (activity) => html("span", { class: `swatch ${look(activity)}` });

/** The key to the bars of these jobs. */
export function timeKey(jobs) {
  const shown = new Set(jobs.flatMap(spent).map(([name]) => name));
  const entry = (name) => shown.has(name) && html("li", {}, swatch(name), name);
  return shown.size > 0 && html("ul", { class: "legend key muted", "aria-label": "Key to the bars of time" }, ACTIVITIES.map(entry));
}

export function timeBar(job) {
  const parts = spent(job);
  const words = parts.map(([name, seconds]) => `${name} ${duration(seconds)}`).join(", ");
  const part = ([name, , share]) => html("span", { class: look(name), style: `width: ${(100 * share).toFixed(1)}%` });
  return html("div", { class: "bar", role: "img", "aria-label": words, title: words }, parts.map(part));
}

export function timeSpent(job) {
  const parts = spent(job);
  const entry = ([name, seconds, share]) =>
    html("li", {}, swatch(name), `${name} ${duration(seconds)}`, html("span", { class: "muted" }, percent(share)));
  const { goodput } = timesOf(job);
  const productive = parts.find(([name]) => name === "productive")?.[2] ?? 0;
  const differs = goodput !== null && Math.abs(goodput - productive) > 0.05;
  const note = "Goodput differs: it leaves out the wait before the first start, and counts time on fewer slices only in part.";
  const legend = html("ul", { class: "legend" }, parts.map(entry));
  return parts.length > 0 && [html("h3", {}, "Where its time went"), timeBar(job), legend, differs && html("p", { class: "note muted" }, note)];
}

export function timeline(job) {
  const { attempts, finishedAt } = job.status;
  const end = unix(finishedAt) ?? state.now;
  // Status keeps only the latest attempts, and the time before those was not all a wait.
  const start = Math.min(attempts[0].number === 1 ? job.createdAt : end, unix(attempts[0].startedAt) ?? end);
  const share = (seconds) => `${((100 * seconds) / Math.max(1, end - start)).toFixed(2)}%`;

  const span = (attempt) => {
    const [from, to] = [unix(attempt.startedAt) ?? start, unix(attempt.endedAt) ?? end];
    const lost = Math.min(100, (100 * (attempt.lostSeconds ?? 0)) / Math.max(1, to - from));
    return html(
      "div",
      {
        class: `attempt${FAULTS.includes(attempt.cause) ? " faulted" : ""}`,
        style: `left: ${share(from - start)}; width: ${share(to - from)}`,
        title: `Attempt ${attempt.number}: ${attempt.cause ?? "under way"}`,
      },
      html("b", {}, attempt.number),
      lost > 0 && html("span", { class: "time-lost", style: `width: ${lost.toFixed(1)}%` }),
    );
  };
  const key = attempts.some((each) => each.lostSeconds) && html("span", { class: "legend" }, swatch("lost"), "lost work");
  const axis = html("div", { class: "axis muted" }, html("span", {}, clock(start)), key, html("span", {}, finishedAt ? clock(end) : "now"));
  return html("div", { "aria-hidden": true }, html("div", { class: "timeline" }, attempts.map(span)), axis);
}
