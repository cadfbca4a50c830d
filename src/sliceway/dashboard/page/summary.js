// The headline figures.

import { byId, html, show } from "./dom.js";
import { heldChips, unusableChips } from "./hosts.js";
import { state, timesOf } from "./state.js";
import { count, duration, number, percent, sum } from "./words.js";

export function showSummary() {
  const { missing } = state.cluster;
  const jobs = [...state.jobs.values()];
  const running = jobs.filter((job) => job.chips && !job.finished);
  const waiting = jobs.filter((job) => job.waiting);
  const oldest = waiting.reduce((first, job) => Math.min(first, job.waitingSince), state.now);
  const measured = running.filter((job) => timesOf(job).goodput !== null);
  const goodput = sum(measured, (job) => job.chips * timesOf(job).goodput) / sum(measured, (job) => job.chips);

  // Ordinary nodes count as chips only in a fleet that has no others.
  const domains = [...state.domains.values()];
  const accelerated = domains.filter((domain) => domain.family !== "cpu");
  const hosts = (accelerated.length ? accelerated : domains).flatMap((domain) => domain.hosts);
  const [held, chips] = [sum(hosts, heldChips), sum(hosts, (host) => host.chips)];
  const unusable = sum(hosts, unusableChips);
  const healthy = hosts.filter((host) => !host.trouble).length;

  show(
    byId("summary"),
    !missing.nodes && figure("Chips held", chips ? percent(held / chips) : "–", `${number(held)} of ${number(chips)}`),
    !missing.nodes && figure("Chips free", number(chips - held - unusable), unusable ? `${number(unusable)} unusable` : ""),
    figure("Goodput, by chips", measured.length ? percent(goodput) : "–", measured.length ? `of ${count(measured.length, "job")}` : "none reported"),
    figure("Jobs with chips", number(running.length), count(sum(running, (job) => job.status.restarts), "restart")),
    figure("Jobs waiting", number(waiting.length), waiting.length ? `longest ${duration(state.now - oldest)}` : ""),
    !missing.nodes && figure("Healthy hosts", number(healthy), `of ${number(hosts.length)}`),
  );
}

function figure(name, value, note) {
  return html("div", {}, html("dt", {}, name), html("dd", {}, html("b", {}, value), " ", html("span", { class: "muted" }, note)));
}
