// What a host's description means. It has `held`, a list of [job, role, slice, chips, hasPods], and
// `trouble` with its `reason`, only where there is any.

export const TROUBLES = ["failed", "draining", "quarantined", "cordoned"]; // worst first

/** The slices on a host. One that is being taken over lists its old holder first, and its new one. */
export function holdings(host) {
  const all = (host.held ?? []).map(([job, role, slice, chips, hasPods]) => ({ job, role, slice, chips, hasPods }));
  return all.sort((a, b) => b.hasPods - a.hasPods);
}

export const heldChips = (host) => Math.min(host.chips, (host.held ?? []).reduce((total, held) => total + held[3], 0));

export function describeHolding({ role, slice, chips, hasPods }, host) {
  const part = chips < host.chips ? `, ${chips} of ${host.chips} chips` : "";
  return (role === "gang" ? `slice ${slice}${hasPods ? "" : ", claimed"}` : role) + part;
}

export const describeTrouble = ({ trouble, reason }) => (reason && reason !== trouble ? `${trouble}: ${reason}` : trouble);
