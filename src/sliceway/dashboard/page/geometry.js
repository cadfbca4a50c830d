// Where each family, block, domain and host goes on the map. It reads no page and draws nothing.

import { sum } from "./words.js";

// Sides of a host's square, in pixels. The largest with which the map is short enough is used.
const PITCHES = [22, 18, 14, 11, 9, 7, 6, 5, 4];
const LONE_PITCH = 10; // the least for a one-host domain, which must stay big enough to point at
const GOOD_HEIGHT = 460;
const MOST_COLUMNS = 12;
const MOST_CAPTIONS = 24; // with more blocks, their names would take more room than their hosts
const TITLE_WIDTH = 170;
const TITLE_HEIGHT = 24;
const CAPTION_HEIGHT = 16;
const CHARACTER_WIDTH = 6.2; // of a caption, roughly

/** Gives {height, titles, captions, tiles}. A tile is one domain: its box, and a grid of its hosts. */
export function arrange(families, domains, width) {
  const hosts = sum([...domains.values()], (domain) => domain.hosts.length);
  const mayFit = (pitch) => hosts * pitch ** 2 <= width * GOOD_HEIGHT || pitch === PITCHES.at(-1);
  let plan;
  for (const pitch of PITCHES.filter(mayFit)) {
    plan = arrangeAt(families, domains, width, pitch);
    if (plan.height <= GOOD_HEIGHT) break;
  }
  return plan;
}

function arrangeAt(families, domains, width, pitch) {
  const sections = families.map((family) => arrangeFamily(family, domains, width, pitch));
  const plan = { height: flow(sections, width, 30, 12).height, titles: [], captions: [], tiles: [] };
  for (const section of sections) {
    plan.titles.push({ family: section.family, x: section.x, y: section.y + 14 });
    for (const block of section.blocks) {
      const [left, top] = [section.x + block.x, section.y + TITLE_HEIGHT + block.y];
      if (block.caption) plan.captions.push({ text: block.caption, x: left, y: top + 10 });
      for (const tile of block.tiles) {
        plan.tiles.push({ ...tile, x: left + tile.x, y: top + tile.y + (block.caption ? CAPTION_HEIGHT : 0) });
      }
    }
  }
  return plan;
}

/** Puts as many blocks side by side as makes the family shortest. */
function arrangeFamily(family, domains, width, pitch) {
  const measured = family.blocks.map((block) => block.domains.map((name) => measure(domains.get(name), width, pitch)));
  const isCaptioned = family.blocks.length > 1 && family.blocks.length <= MOST_CAPTIONS;
  const gap = Math.max(10, pitch);
  const inColumns = (columns) => {
    const blocks = family.blocks.map(({ name }, index) =>
      arrangeBlock(isCaptioned && (name ?? "no block"), measured[index], (width + gap) / columns - gap, pitch),
    );
    const size = flow(blocks, width, gap, 8);
    return { family, blocks, width: Math.max(size.width, TITLE_WIDTH), height: size.height + TITLE_HEIGHT };
  };
  const choices = Math.min(family.blocks.length, MOST_COLUMNS);
  const heights = Array.from({ length: choices }, (_, index) => inColumns(index + 1).height);
  return inColumns(heights.indexOf(Math.min(...heights)) + 1);
}

function arrangeBlock(name, tiles, width, pitch) {
  const gap = tiles.every((tile) => tile.domain.hosts.length === 1) ? 0 : Math.max(3, Math.round(pitch / 4));
  const size = flow(tiles, width, gap, gap);
  const room = Math.floor(size.width / CHARACTER_WIDTH);
  const caption = name && room >= 6 && (name.length > room ? `…${name.slice(1 - room)}` : name);
  return { tiles, caption, width: size.width, height: size.height + (caption ? CAPTION_HEIGHT : 0) };
}

function measure(domain, width, fleetPitch) {
  const hosts = domain.hosts.length;
  const pitch = hosts === 1 ? Math.max(fleetPitch, LONE_PITCH) : fleetPitch;
  const padding = hosts === 1 ? 0 : Math.ceil(pitch / 8);
  // A square where that is small, and otherwise a band, as for a thousand ordinary nodes.
  const widest = Math.max(1, Math.floor((width - 2 * padding) / pitch));
  const columns = Math.min(widest, Math.max(2 ** Math.ceil(Math.log2(hosts) / 2), Math.ceil(hosts / 16)));
  const rows = Math.ceil(hosts / columns);
  return { domain, pitch, padding, columns, width: columns * pitch + 2 * padding, height: rows * pitch + 2 * padding };
}

/** Sets each box's x and y as words are set in a paragraph, and gives the size of the whole. */
function flow(boxes, width, columnGap, rowGap) {
  let [x, y, right, bottom] = [0, 0, 0, 0];
  for (const box of boxes) {
    if (x && x + box.width > width) [x, y] = [0, bottom + rowGap];
    box.x = x;
    box.y = y;
    right = Math.max(right, x + box.width);
    bottom = Math.max(bottom, y + box.height);
    x += box.width + columnGap;
  }
  return { width: right, height: bottom };
}

export function cell(tile, index) {
  const gap = tile.pitch >= 14 ? 2 : 1;
  return {
    x: tile.x + tile.padding + (index % tile.columns) * tile.pitch + gap / 2,
    y: tile.y + tile.padding + Math.floor(index / tile.columns) * tile.pitch + gap / 2,
    side: tile.pitch - gap,
  };
}

/** The tile at a point, and the host there if there is one. */
export function at(tiles, x, y) {
  const tile = tiles.find((each) => x >= each.x && x < each.x + each.width && y >= each.y && y < each.y + each.height);
  if (!tile) return {};
  const [column, row] = [x - tile.x, y - tile.y].map((offset) => Math.floor((offset - tile.padding) / tile.pitch));
  const inside = column >= 0 && column < tile.columns;
  return { tile, host: inside ? tile.domain.hosts[row * tile.columns + column] : undefined };
}

/** The nearest tile above (-1) or below (1). */
export function beyond(tiles, from, direction) {
  const distance = (tile) => 4 * Math.abs(tile.y - from.y) + Math.abs(tile.x - from.x);
  const candidates = tiles.filter((tile) => (tile.y - from.y) * direction > 0);
  return candidates.reduce((best, tile) => (distance(tile) < distance(best) ? tile : best), candidates[0]);
}
