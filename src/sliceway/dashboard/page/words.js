// Numbers and times, for people.

const NUMBER = new Intl.NumberFormat("en");
const TIME = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const DAY_AND_TIME = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });
const UNITS = [[86400, "d", 3600, "h"], [3600, "h", 60, "m"], [60, "m", 1, "s"]];

export const number = (value) => NUMBER.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

/** Unix seconds from an RFC 3339 time, or undefined. */
export const unix = (text) => Date.parse(text) / 1000 || undefined;

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  for (const [large, largeName, small, smallName] of UNITS) {
    const rest = Math.floor((whole % large) / small);
    if (whole >= large) return `${Math.floor(whole / large)}${largeName}${rest ? rest + smallName : ""}`;
  }
  return `${whole}s`;
}

export function clock(seconds) {
  const moment = new Date(1000 * seconds);
  return (moment.toDateString() === new Date().toDateString() ? TIME : DAY_AND_TIME).format(moment);
}
