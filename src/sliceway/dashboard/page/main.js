// Joins the connection to the parts of the page.

import { follow } from "./connection.js";
import { byId, html, show } from "./dom.js";
import { showFleet } from "./fleet.js";
import { showJob } from "./job.js";
import { showJobs } from "./jobs.js";
import { showMap } from "./map.js";
import { showQueues } from "./queues.js";
import { showServices } from "./services.js";
import { apply, chosen, state } from "./state.js";
import { showSummary } from "./summary.js";
import { clock } from "./words.js";

let liveUntil = null;

function draw() {
  if (!state.cluster || document.hidden) return;
  document.querySelector("main").hidden = false;
  show(byId("server"), state.cluster.server);
  show(byId("missing"), Object.values(state.cluster.missing).map((gap) => html("li", {}, `Partial view: ${gap}.`)));
  showSummary();
  showMap();
  showFleet();
  showServices();
  showJobs();
  showQueues();
  showJob();
}

function showConnection(word, trouble) {
  const shown = liveUntil ? ` This is the cluster as it was at ${clock(liveUntil)}.` : "";
  show(byId("connection"), word);
  show(byId("alert"), trouble && trouble + shown);
  byId("alert").hidden = !trouble;
  document.body.className = trouble ? "stale" : "live";
  document.title = trouble ? `${word} · Sliceway` : "Sliceway";
}

function onUpdate(update) {
  if (!update.behind) liveUntil = update.now;
  // While the cluster is out of sight, no clock may count on as if all were well.
  apply({ ...update, now: liveUntil ?? update.now });
  if (update.behind) showConnection("Not live", `Lost touch with the cluster: ${update.behind}.`);
  else showConnection("Live");
  draw();
}

function onLost(refused) {
  const trouble = refused
    ? "This address lacks the dashboard's current token. Open the one that “sliceway dashboard” printed."
    : "Lost the connection to “sliceway dashboard”; trying again.";
  showConnection("Not live", trouble);
}

let lastJob = chosen("job");
addEventListener("hashchange", () => {
  draw();
  if (chosen("job") && chosen("job") !== lastJob) byId("job").scrollIntoView({ block: "nearest" });
  lastJob = chosen("job");
});
addEventListener("resize", draw);
document.addEventListener("visibilitychange", draw);
byId("filter").addEventListener("input", draw);

follow(() => chosen("token"), onUpdate, onLost);
