// Each queue's use against its quota and its limit.

import { byId, html, show } from "./dom.js";
import { state } from "./state.js";
import { number } from "./words.js";

export function showQueues() {
  const none = state.cluster.missing.queues ? "You may not list queues." : "None is defined or in use.";
  show(byId("queues"), state.queues.length ? state.queues.map(describe) : html("p", { class: "muted" }, none));
}

function describe({ name, families, problem }) {
  const uses = families.length ? families.map(use) : !problem && html("span", { class: "muted" }, "no quota, no chips");
  return html("div", { class: "queue" }, html("b", {}, name), html("div", {}, problem && html("p", { class: "problem" }, problem), uses));
}

function use({ name, used, borrowed, quota, limit }) {
  const share = (chips) => `${((100 * chips) / Math.max(1, used, quota ?? 0, limit ?? 0)).toFixed(1)}%`;
  const terms = [
    quota === null ? !state.cluster.missing.queues && "no quota" : `quota ${number(quota)}`,
    quota !== null && borrowed > 0 && `${number(borrowed)} borrowed`,
    limit !== null && `limit ${number(limit)}`,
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
