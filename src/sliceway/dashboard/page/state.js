// The cluster as the server last described it, and what the reader has chosen, which lives in the address.

export const state = {
  now: 0,
  controller: null, // running, absent or unknown
  cluster: null,
  layout: [],
  queues: [],
  services: [],
  times: {}, // by job, for those that have started and not ended
  domains: new Map(),
  jobs: new Map(),
  fleetVersion: 0, // rises whenever the map must be drawn again
};

const COLOURS = 8;
const marks = new Map(); // job key -> a small number, which gives its letter and colour

export function apply({ now, controller, first, set, drop }) {
  Object.assign(state, { now, controller });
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

/** {goodput, seconds} of a job. The goodput is null unless the job shows its steps. */
export const timesOf = ({ key, status }) => state.times[key] ?? { goodput: status.goodput ? Number(status.goodput) : null, seconds: status.startedAt ? status.seconds : {} };

const fragment = () => new URLSearchParams(location.hash.slice(1));

/** `token`, `job` or `domain`. */
export const chosen = (name) => fragment().get(name);

/** The address at which these choices are made; null undoes one. */
function address(choices) {
  const parameters = fragment();
  for (const [name, value] of Object.entries(choices)) {
    if (value) parameters.set(name, value);
    else parameters.delete(name);
  }
  return `#${parameters}`;
}

/** The attributes of a link to the panel `job` or `domain`, showing this target, or none. */
export const linkTo = (panel, target) => ({ href: address({ [panel]: target }), "data-panel": panel, "data-target": target });

export const choose = (choices) => location.replace(address(choices));
