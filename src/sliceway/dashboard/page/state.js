// The cluster as the server last described it, and what the reader has chosen, which lives in the address.

export const state = {
  now: 0,
  cluster: null,
  layout: [],
  queues: [],
  services: [],
  goodputs: {}, // of unfinished jobs, by key
  domains: new Map(),
  jobs: new Map(),
  fleetVersion: 0, // rises whenever the map must be drawn again
};

const COLOURS = 8;
const marks = new Map(); // job key -> a small number, which gives its letter and colour

export function apply({ now, first, set, drop }) {
  state.now = now;
  if (first) {
    state.domains.clear();
    state.jobs.clear();
  }
  for (const [key, value] of [...Object.entries(set), ...drop.map((key) => [key, null])]) {
    const [kind, name] = key.split(/:(.*)/s);
    const collection = { domain: state.domains, job: state.jobs }[kind];
    if (!collection) state[kind] = value;
    else if (value) collection.set(name, value);
    else collection.delete(name);
    if (kind === "domain" || kind === "layout") state.fleetVersion++;
  }
  markJobs();
}

/** A job keeps its mark from when it first holds chips until it has finished. So does a service. */
function markJobs() {
  const before = marks.size;
  const services = new Map(state.services.map(({ name, chips }) => [name, { key: name, chips, finished: false }]));
  const holders = new Map([...state.jobs, ...services]);
  for (const key of marks.keys()) {
    if (holders.get(key)?.finished ?? true) marks.delete(key);
  }
  const taken = new Set(marks.values());
  const newcomers = [...holders.values()].filter((job) => job.chips && !job.finished && !marks.has(job.key));
  newcomers.sort((a, b) => b.chips - a.chips); // the largest get the short marks and distinct colours
  let free = 0;
  for (const job of newcomers) {
    while (taken.has(free)) free++;
    marks.set(job.key, free++);
  }
  if (newcomers.length || marks.size !== before) state.fleetVersion++;
}

export function mark(key) {
  const index = marks.get(key);
  return index === undefined ? { letter: "", colour: "job-none" } : { letter: letter(index), colour: `job-${index % COLOURS}` };
}

const letter = (index) => (index < 26 ? "" : letter(Math.floor(index / 26) - 1)) + String.fromCharCode(65 + (index % 26));

const fragment = () => new URLSearchParams(location.hash.slice(1));

/** `token`, `job` or `domain`. */
export const chosen = (name) => fragment().get(name);

/** The address at which these choices are made; null undoes one. */
export function address(choices) {
  const parameters = fragment();
  for (const [name, value] of Object.entries(choices)) {
    if (value) parameters.set(name, value);
    else parameters.delete(name);
  }
  return `#${parameters}`;
}

export const choose = (choices) => location.replace(address(choices));
