// The table of serving workloads. It is hidden in a cluster that has none.

import { byId, html, show, table } from "./dom.js";
import { tag } from "./jobs.js";
import { state } from "./state.js";
import { number } from "./words.js";

export function showServices() {
  byId("serving").hidden = !state.services.length;
  const headings = ["Service", "Ready", "Starting", "Waiting", "Accelerator", "Queue", "Why they wait"];
  show(byId("services"), state.services.length > 0 && table("Serving", headings, state.services.map(row)));
}

function row({ name, ready, starting, waiting, accelerator, queue, why }) {
  const cells = [[tag(name), name], number(ready), number(starting), number(waiting), accelerator, queue, why];
  return html("tr", {}, cells.map((cell) => html("td", {}, cell)));
}
