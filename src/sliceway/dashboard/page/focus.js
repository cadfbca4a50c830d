// Following a link to a job or a domain moves the focus to its panel. Escape, or Clear, moves it back.

import { byId } from "./dom.js";
import { chosen } from "./state.js";

// Links are redrawn as the cluster changes, so each panel remembers how to find its own again.
const origins = { job: null, domain: null };
const FALLBACKS = { job: "filter", domain: "map" };

/** `draw` brings the page up to date with the address. */
export function manageFocus(draw) {
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-panel]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    const { panel, target } = link.dataset;
    if (!byId(panel).contains(link)) origins[panel] = { within: link.closest("[id]").id, target };
    location.hash = link.hash;
    draw();
    if (target) enter(panel);
    else leave(panel);
  });
  byId("map").addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !chosen("domain")) return;
    origins.domain = null;
    enter("domain");
  });
  for (const panel of Object.keys(origins)) {
    byId(panel).addEventListener("keydown", (event) => event.key === "Escape" && leave(panel));
  }
}

function enter(panel) {
  const element = byId(panel);
  element.scrollTop = 0;
  element.focus({ preventScroll: true });
  element.scrollIntoView({ block: "nearest" });
}

function leave(panel) {
  const origin = origins[panel];
  const link = origin && byId(origin.within).querySelector(`a[data-panel="${panel}"][data-target="${CSS.escape(origin.target)}"]`);
  (link ?? byId(FALLBACKS[panel])).focus();
}
