// What `sliceway explain` would advise. It is worked out only for the job that is shown.

import { ask } from "./connection.js";
import { html } from "./dom.js";
import { chosen, state } from "./state.js";

let known = { key: null, at: null, steps: [] };
let asking = false;

/** Gives what is known now. Asks again once for each update, and calls `redraw` with the answer in hand. */
export function remedies(job, redraw) {
  if (!asking && (known.key !== job.key || known.at !== state.now)) refresh(job.key, redraw);
  const steps = known.key === job.key ? known.steps : [];
  const title = job.waiting || job.status.phase === "Suspended" ? "What would let it start" : "What to do";
  const line = ({ text, command }) => html("li", {}, text, command && html("code", {}, command));
  return steps.length > 0 && [html("h3", {}, title), html("ul", { class: "remedies" }, steps.map(line))];
}

async function refresh(key, redraw) {
  const at = state.now;
  asking = true;
  const steps = await ask(chosen("token"), `remedies?${new URLSearchParams({ job: key })}`);
  asking = false;
  known = { key, at, steps: steps ?? (known.key === key ? known.steps : []) };
  redraw();
}
