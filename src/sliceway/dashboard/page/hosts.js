// What a host's description means. It has `held`, a list of [job, role, slice, chips, hasPods], only
// where there is any. So too `unusable`, the chips that are neither held nor free, and with a `reason`, either
// `trouble` if it is out of service, or else an `obstacle`.

export const TROUBLES = ["failed", "draining", "quarantined", "set-aside", "cordoned"]; // worst first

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

export const unusableChips = (host) => host.unusable ?? 0;
export const nameOf = (trouble) => trouble.replace("-", " ");

export function describeTrouble({ trouble, obstacle, reason }) {
  const name = nameOf(trouble ?? obstacle ?? "");
  return reason && reason !== name ? `${name}: ${reason}` : name;
}
