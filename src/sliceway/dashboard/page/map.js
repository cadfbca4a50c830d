// The map of the fleet. Hosts that look alike share one path, so its cost hardly grows with the fleet.

import { byId, html, show, svg } from "./dom.js";
import { arrange, at, beyond, cell } from "./geometry.js";
import { TROUBLES, describeHolding, describeTrouble, heldChips, holdings, nameOf, unusableChips } from "./hosts.js";
import { choose, chosen, mark, state } from "./state.js";
import { number, sum } from "./words.js";

const MARGIN = 4; // for outlines and badges at the edge
const LETTERED_PITCH = 14; // from this size up, each host has room for its job's letter
// Drawn in a box from -5 to 5.
const GLYPHS = {
  failed: "M-2.3-2.3L2.3 2.3M2.3-2.3L-2.3 2.3",
  draining: "M0-2.8V2.6M-2.3.4L0 2.8L2.3.4",
  quarantined: "M0-2.8V.5M0 2.6v.2",
  "set-aside": "M-1.4-2.3v4.6M1.4-2.3v4.6",
  cordoned: "M-2.8 0H2.8",
};

const map = byId("map");
const tooltip = byId("tooltip");
const [picture, cursor] = [svg("g", {}), svg("g", {})];
const stripes = { id: "stripes", width: 4, height: 4, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
const hatching = svg("defs", {}, svg("pattern", stripes, svg("rect", { width: 4, height: 4 }), svg("path", { d: "M2 0v4" })));
const canvas = svg("svg", { "aria-hidden": true }, hatching, svg("g", { transform: `translate(${MARGIN} ${MARGIN})` }, picture, cursor));
map.append(canvas);

let tiles = [];
let drawn = null;
let pointer = null; // where it is, while it is over the map

export function showMap() {
  const job = chosen("job");
  const inputs = [state.fleetVersion, map.clientWidth, job].join();
  if (inputs !== drawn) {
    drawn = inputs;
    const plan = arrange(state.layout, state.domains, map.clientWidth - 2 * MARGIN);
    tiles = plan.tiles;
    canvas.setAttribute("height", plan.height + 2 * MARGIN);
    picture.replaceChildren();
    show(picture, plan.titles.map(title), plan.captions.map(caption), squares(job), letters(), badges());
  }
  const tile = chosenTile();
  show(cursor, tile && svg("rect", { class: "cursor", x: tile.x - 1, y: tile.y - 1, width: tile.width + 2, height: tile.height + 2, rx: 3 }));
  showTooltip();
}

const chosenTile = (name = chosen("domain")) => tiles.find((tile) => tile.domain.name === name);
const caption = ({ text, x, y }) => svg("text", { class: "caption", x, y }, text);
const box = (x, y, width, height) => `M${x} ${y}h${width}v${height}h${-width}z`;

function title({ family, x, y }) {
  const hosts = family.blocks.flatMap((block) => block.domains).flatMap((name) => state.domains.get(name).hosts);
  const use = `${number(sum(hosts, heldChips))} of ${number(sum(hosts, (host) => host.chips))} held`;
  return svg("text", { class: "title", x, y }, family.name, svg("tspan", { class: "caption", dx: 8 }, use));
}

function squares(chosenJob) {
  const paths = new Map([["domain", []], ["free", []], ["unusable", []]]); // by class, the lowest first
  const add = (look, path) => (paths.get(look) ?? paths.set(look, []).get(look)).push(path);
  const picksOut = state.jobs.get(chosenJob)?.chips > 0;
  for (const tile of tiles) {
    const { hosts } = tile.domain;
    const worst = TROUBLES.find((trouble) => hosts.some((host) => host.trouble === trouble));
    if (hosts.length > 1) add("domain", box(tile.x, tile.y, tile.width, tile.height));
    if (hosts.length > 1 && worst) add(`outline ${worst}`, box(tile.x, tile.y, tile.width, tile.height));

    hosts.forEach((host, index) => {
      const { x, y, side } = cell(tile, index);
      let taken = 0;
      for (const held of holdings(host)) {
        const chips = Math.min(held.chips, host.chips - taken);
        if (chips <= 0) break;
        const [left, width] = [x + (side * taken) / host.chips, (side * chips) / host.chips];
        const look = `${held.role} ${mark(held.job).colour}${picksOut && held.job !== chosenJob ? " other" : ""}`;
        // A spare fills half of its square, and a slice that is leaving the other half.
        if (held.role === "spare") add(look, `M${left} ${y}h${width}l${-width} ${side}z`);
        else if (held.role === "leaving") add(look, `M${left + width} ${y}v${side}h${-width}z`);
        else add(look, box(left, y, width, side));
        if (held.role !== "gang") add("free", box(left, y, width, side));
        taken += chips;
      }
      const unusable = (side * unusableChips(host)) / host.chips;
      if (taken + unusableChips(host) < host.chips) add("free", box(x, y, side, side));
      if (unusable) add("unusable", box(x + side - unusable, y, unusable, side));
    });
  }
  return [...paths].map(([look, parts]) => svg("path", { class: look, d: parts.join("") }));
}

/** So that jobs differ by more than colour: a letter on each host, or where hosts are small, on each run of them. */
function letters() {
  const runs = [];
  for (const tile of tiles.filter((each) => each.pitch < LETTERED_PITCH)) {
    const [first, ...others] = new Set(tile.domain.hosts.map(letterOf).filter(Boolean));
    const text = others.length ? `${first.replace("+", "")}+` : first;
    const last = runs.at(-1);
    if (!last || last.text !== text || last.tile.domain.block !== tile.domain.block) runs.push({ text, tile, width: tile.width });
    else if (last.tile.y === tile.y) last.width += tile.width;
  }
  return [tiles.filter((tile) => tile.pitch >= LETTERED_PITCH).map(letterHosts), runs.map(letterRun)];
}

function letterOf(host) {
  const [first, ...others] = holdings(host);
  return first ? mark(first.job).letter + (others.length ? "+" : "") : "";
}

function letterHosts(tile) {
  return tile.domain.hosts.map((host, index) => {
    const [{ x, y, side }, text] = [cell(tile, index), letterOf(host)];
    const isFull = heldChips(host) === host.chips && holdings(host)[0].role === "gang";
    return text && write(text, x + side / 2, y + side / 2, side / (text[1] ? 2 : 1.7), isFull ? "" : "ringed");
  });
}

function letterRun({ text, tile, width }) {
  const size = Math.min(15, tile.height);
  const needed = 0.75 * size * text?.length;
  return needed <= width && write(text, tile.x + Math.max(needed, tile.width) / 2, tile.y + tile.height / 2, size, "ringed");
}

const write = (text, x, y, size, look) => svg("text", { class: `letter ${look}`, x, y, "font-size": size }, text);

function badges() {
  return tiles.map((tile) => {
    const troubled = [...tile.domain.hosts.entries()].filter(([, host]) => host.trouble);
    // A badge is larger than a small host, so there each kind of trouble gets only one.
    const shown = tile.pitch >= 11 ? troubled : [...new Map(troubled.map((entry) => [entry[1].trouble, entry])).values()];
    return shown.map(([index, host]) => {
      const { x, y, side } = cell(tile, index);
      return badge(host.trouble, x + side / 2, y + side / 2, Math.max(12, side - 2));
    });
  });
}

function badge(trouble, x, y, size) {
  const place = `translate(${x} ${y}) scale(${size / 10})`;
  return svg("g", { class: `badge ${trouble}`, transform: place }, svg("circle", { r: 5 }), svg("path", { d: GLYPHS[trouble] }));
}

const icon = (...parts) => svg("svg", { class: "icon", viewBox: "0 0 14 14", "aria-hidden": true }, parts);
export const troubleIcon = (trouble) => icon(badge(trouble, 7, 7, 13));

const square = (look, d = box(1, 1, 12, 12)) => svg("path", { class: look, d });
const LEGEND = [
  ["free", icon(square("free"))],
  ["unusable", icon(square("unusable"))],
  ["held", icon(square("gang job-none"))],
  ["spare", icon(square("free"), square("spare job-none", "M1 1h12L1 13z"))],
  ["leaving", icon(square("free"), square("leaving job-none", "M13 1v12H1z"))],
  ...TROUBLES.map((trouble) => [nameOf(trouble), troubleIcon(trouble)]),
];
show(byId("legend"), LEGEND.map(([name, sample]) => html("li", {}, sample, name)));

function under(event) {
  const { left, top } = canvas.getBoundingClientRect();
  return at(tiles, event.clientX - left - MARGIN, event.clientY - top - MARGIN);
}

function showTooltip() {
  const { tile, host } = pointer ? under(pointer) : {};
  map.classList.toggle("pointing", Boolean(tile));
  tooltip.hidden = !host;
  if (!host) return;
  const lines = holdings(host).map((held) => `${held.job}: ${describeHolding(held, host)}`);
  show(
    tooltip,
    html("b", {}, host.name),
    [...(lines.length ? lines : ["no job"]), describeTrouble(host)].map((line) => line && html("div", {}, line)),
  );
  tooltip.style.left = `${Math.max(0, Math.min(pointer.clientX + 14, innerWidth - tooltip.offsetWidth - 20))}px`;
  tooltip.style.top = `${Math.min(pointer.clientY + 16, innerHeight - tooltip.offsetHeight)}px`;
}

function point(place) {
  pointer = place;
  showTooltip();
}

map.addEventListener("pointermove", ({ clientX, clientY }) => point({ clientX, clientY }));
map.addEventListener("pointerleave", () => point(null));

map.addEventListener("click", (event) => {
  const name = under(event).tile?.domain.name;
  choose({ domain: name === chosen("domain") ? null : name });
});

map.addEventListener("keydown", (event) => {
  const from = chosenTile();
  const moves = {
    ArrowLeft: () => tiles[tiles.indexOf(from) - 1],
    ArrowRight: () => tiles[tiles.indexOf(from) + 1],
    ArrowUp: () => beyond(tiles, from, -1),
    ArrowDown: () => beyond(tiles, from, 1),
    Home: () => tiles[0],
    End: () => tiles.at(-1),
  };
  if (event.key === "Escape") choose({ domain: null });
  if (!moves[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const to = from || event.key === "End" ? moves[event.key]() : tiles[0];
  if (to) choose({ domain: to.domain.name });
});
