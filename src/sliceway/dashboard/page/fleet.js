// Under the map: the chosen domain's hosts, and the hosts and nodes that need an operator.

import { byId, html, show } from "./dom.js";
import { TROUBLES, describeHolding, describeTrouble, holdings, nameOf, unusableChips } from "./hosts.js";
import { jobLink } from "./jobs.js";
import { troubleIcon } from "./map.js";
import { chosen, linkTo, state } from "./state.js";
import { count, number, sum } from "./words.js";

const LONGEST_LIST = 200;

export function showFleet() {
  const domain = state.domains.get(chosen("domain"));
  const absent = state.cluster.missing.nodes ? "You may not list nodes." : "The cluster has no usable nodes.";
  show(byId("domain"), state.domains.size ? domain && describe(domain) : html("p", { class: "muted" }, absent));
  show(byId("trouble"), ...[troubledHosts(), obstructedHosts(), unknownNodes()].map((part) => html("div", {}, part)));
}

function describe(domain) {
  const { hosts } = domain;
  const facts = [
    `${domain.family} ${domain.topology}`.trim(),
    count(hosts.length, "host"),
    count(sum(hosts, (host) => host.chips), "chip"),
    domain.block && `block ${domain.block}`,
  ];
  // Neighbours in the same state share a line.
  const runs = [];
  for (const host of hosts) {
    const condition = JSON.stringify([host.held, host.trouble, host.obstacle, host.reason]);
    if (runs.at(-1)?.condition === condition) runs.at(-1).hosts.push(host);
    else runs.push({ condition, hosts: [host] });
  }
  const line = ({ hosts: [host, ...others] }) => [
    html("code", {}, host.name),
    others.length > 0 && ` and ${number(others.length)} more`,
    host.held ? holdings(host).map((held) => [" · ", jobLink(held.job), ` ${describeHolding(held, host)}`]) : " · no job",
    describeTrouble(host) && [" · ", host.trouble && troubleIcon(host.trouble), describeTrouble(host)],
  ];
  const heading = html("h3", {}, domain.name, " ", html("span", { class: "muted" }, facts.filter(Boolean).join(" · ")));
  return html("div", { class: "inset" }, heading, list(runs, line));
}

function troubledHosts() {
  const troubled = [...state.domains.values()]
    .flatMap((domain) => domain.hosts.filter((host) => host.trouble).map((host) => ({ domain, host })))
    .sort((a, b) => TROUBLES.indexOf(a.host.trouble) - TROUBLES.indexOf(b.host.trouble));
  if (!troubled.length) return null;
  const tally = TROUBLES.map((trouble) => [trouble, troubled.filter(({ host }) => host.trouble === trouble).length]);
  const kinds = tally.filter(([, hosts]) => hosts).map(([trouble, hosts]) => `${number(hosts)} ${nameOf(trouble)}`);
  const line = ({ domain, host }) => [
    troubleIcon(host.trouble),
    html("a", linkTo("domain", domain.name), host.name),
    ` ${describeTrouble(host)}`,
  ];
  const summary = html("summary", {}, `${count(troubled.length, "host")} out of service: ${kinds.join(", ")}`);
  return html("details", { open: troubled.length <= 3 ? "" : null }, summary, list(troubled, line));
}

/** Hosts in service whose idle chips no slice can take. Those of a domain that have one cause share a line. */
function obstructedHosts() {
  const groups = [...state.domains.values()].flatMap((domain) =>
    [...Map.groupBy(domain.hosts.filter((host) => host.obstacle), describeTrouble)].map(([cause, hosts]) => ({ domain, cause, hosts })),
  );
  if (!groups.length) return null;
  const line = ({ domain, cause, hosts: [host, ...others] }) => [
    html("a", linkTo("domain", domain.name), host.name),
    others.length > 0 && ` and ${number(others.length)} more`,
    ` ${cause}`,
  ];
  const chips = sum(groups, ({ hosts }) => sum(hosts, unusableChips));
  const summary = html("summary", {}, `${count(chips, "idle chip")} of healthy hosts cannot be used`);
  return html("details", { open: groups.length <= 3 ? "" : null }, summary, list(groups, line));
}

function unknownNodes() {
  const nodes = state.cluster.notUnderstood;
  const line = ([name, reason]) => [html("code", {}, name), ` ${reason}`];
  return nodes.length > 0 && html("details", {}, html("summary", {}, `${count(nodes.length, "node")} not understood`), list(nodes, line));
}

function list(items, line) {
  const more = items.length > LONGEST_LIST && html("li", { class: "muted" }, `and ${number(items.length - LONGEST_LIST)} more`);
  return html("ul", { class: "lines" }, items.slice(0, LONGEST_LIST).map((item) => html("li", {}, line(item))), more);
}
