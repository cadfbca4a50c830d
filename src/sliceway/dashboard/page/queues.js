// Each queue's use against its quota and its limit.

import { byId, html, show } from "./dom.js";
import { state } from "./state.js";
import { number } from "./words.js";

const KEY = [["within", "within quota"], ["borrowed", "borrowed"], ["tick", "quota"]];

export function showQueues() {
  const none = state.cluster.missing.queues ? "You may not list queues." : "None is defined or in use.";
  show(byId("queues"), state.queues.length ? state.queues.map(describe) : html("p", { class: "muted" }, none));
  const hasBars = !state.cluster.missing.queues && state.queues.some((queue) => queue.families.length);
  show(byId("queue-key"), hasBars && KEY.map(([look, name]) => html("li", {}, html("span", { class: `swatch ${look}` }), name)));
}

function describe({ name, parent, depth, families, problem, admits }) {
  const uses = families.length ? families.map((family) => use(family, admits)) : !problem && html("span", { class: "muted" }, "no quota, no chips");
  const indent = `padding-left: ${8 * Math.min(depth, 3)}px`;
  const title = html("div", { style: indent }, html("b", {}, name), parent && html("div", { class: "muted" }, `in ${parent}`));
  const trouble = problem && html("p", { class: "problem" }, html("b", {}, admits ? "Invalid: " : "Invalid, and admits no jobs: "), problem);
  return html("div", { class: "queue" }, title, html("div", {}, trouble, uses));
}

function use({ name, used, borrowed, quota, limit, lendingLimit }, admits) {
  // An invalid queue's terms are the last valid ones, which only the controller knows.
  if (!admits) return html("div", { class: "use" }, `${number(used)} ${name} in use`);
  const share = (chips) => `${((100 * chips) / Math.max(1, used, quota ?? 0, limit ?? 0)).toFixed(1)}%`;
  const terms = [
    quota === null ? !state.cluster.missing.queues && "no quota" : `quota ${number(quota)}`,
    quota !== null && borrowed > 0 && `${number(borrowed)} borrowed`,
    limit !== null && `limit ${number(limit)}`,
    lendingLimit !== null && `lends at most ${number(lendingLimit)}`,
  ];
  const bar = html(
    "div",
    { class: "bar", "aria-hidden": true },
    html("span", { class: "within", style: `width: ${share(used - borrowed)}` }),
    html("span", { class: "borrowed", style: `width: ${share(borrowed)}` }),
    quota > 0 && html("i", { style: `left: ${share(quota)}` }),
  );
  const words = html("span", { class: "muted" }, terms.filter(Boolean).join(" · "));
  return [html("div", { class: "use" }, html("span", {}, `${number(used)} ${name}`), words), !state.cluster.missing.queues && bar];
}
