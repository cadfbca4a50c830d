// Joins the connection to the parts of the page.

import { follow } from "./connection.js";
import { byId, html, show } from "./dom.js";
import { showFleet } from "./fleet.js";
import { manageFocus } from "./focus.js";
import { showJob } from "./job.js";
import { showJobs } from "./jobs.js";
import { showMap } from "./map.js";
import { showQueues } from "./queues.js";
import { showServices } from "./services.js";
import { apply, chosen, state } from "./state.js";
import { showSummary } from "./summary.js";
import { clock } from "./words.js";

const NO_CONTROLLER =
  "No controller is running, so no job starts or recovers, and jobs and queues are shown as it left them. Run “sliceway doctor”.";
const LOST =
  "Lost the connection to “sliceway dashboard”. If it has stopped, run it again and open the new address that it prints: " +
  "each run has its own. If it is still running, as behind a broken tunnel, this page resumes by itself.";
const REFUSED = "This address lacks the dashboard's current token, which is new for each run. Open the one that “sliceway dashboard” printed.";
const CONTROLLER_UNKNOWN = "you may not get the controller's Lease, so the page cannot tell whether one is running";

let asOf = null; // the time up to which the page is known to have every change

function draw() {
  if (!state.cluster || document.hidden) return;
  document.querySelector("main").hidden = false;
  show(byId("server"), state.cluster.server);
  const gaps = [...Object.values(state.cluster.missing), ...(state.controller === "unknown" ? [CONTROLLER_UNKNOWN] : [])];
  show(byId("missing"), gaps.map((gap) => html("li", {}, `Partial view: ${gap}.`)));
  showSummary();
  showMap();
  showFleet();
  showServices();
  showJobs();
  showQueues();
  showJob();
}

function showConnection(word, look, trouble) {
  show(byId("connection"), word);
  show(byId("alert"), trouble);
  byId("alert").hidden = !trouble;
  document.body.className = look;
  document.title = trouble ? `${word} · Sliceway` : "Sliceway";
}

const showStale = (trouble) => showConnection("Not live", "stale", [trouble, asOf && ` This is the cluster as it was at ${clock(asOf)}.`]);

function onUpdate(update) {
  asOf = update.asOf;
  apply(update);
  if (update.behind) showStale(`Lost touch with the cluster: ${update.behind}.`);
  else if (update.controller === "absent") showConnection("No controller", "unattended", NO_CONTROLLER);
  else showConnection("Live", "live");
  draw();
}

const onLost = (refused) => showStale(refused ? REFUSED : LOST);

manageFocus(draw);
addEventListener("hashchange", draw);
addEventListener("resize", draw);
document.addEventListener("visibilitychange", draw);
byId("filter").addEventListener("input", draw);

follow(() => chosen("token"), onUpdate, onLost);
