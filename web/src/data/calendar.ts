/** Days and times of day, in the years 1 to 9999. */

export interface Moment {
  /** Since 1970. */
  day: number;
  /** Since midnight. */
  micro: number;
  nanoseconds: number;
  /** From UTC, in microseconds, if the time says. */
  offset?: number;
}

export const DAY_MILLISECONDS = 86_400_000;
export const DAY_MICROSECONDS = 86_400_000_000n;
export const FIRST_DAY = -719_162;
export const LAST_DAY = 2_932_896;

/** That day's midnight, if there is such a day. */
export function midnight(year: number, month: number, day: number): Moment | undefined {
  const date = new Date(0);
  const time = date.setUTCFullYear(year, month - 1, day);
  const exists = year >= 1 && date.getUTCMonth() === month - 1 && date.getUTCDate() === day;
  return exists ? { day: time / DAY_MILLISECONDS, micro: 0, nanoseconds: 0 } : undefined;
}

/** That time on the day, if there is such a time. `part` has up to nine digits of a second. */
export function atTime(
  { day }: Moment,
  [hour, minute, second]: [number, number, number],
  part = "",
  offset?: number,
): Moment | undefined {
  if (hour > 23 || minute > 59 || second > 59 || Math.abs(offset ?? 0) >= DAY_MILLISECONDS * 1000)
    return undefined;
  const nano = Number(part.padEnd(9, "0"));
  const micro = ((hour * 60 + minute) * 60 + second) * 1e6 + Math.floor(nano / 1000);
  return { day, micro, nanoseconds: nano % 1000, offset };
}

/** Microseconds since 1970, by the moment's own clock. */
export function wallTime({ day, micro }: Moment): bigint {
  return BigInt(day) * DAY_MICROSECONDS + BigInt(micro);
}

export function fromWallTime(time: bigint): Moment {
  const micro = ((time % DAY_MICROSECONDS) + DAY_MICROSECONDS) % DAY_MICROSECONDS;
  return { day: Number((time - micro) / DAY_MICROSECONDS), micro: Number(micro), nanoseconds: 0 };
}

export function momentText({ day, micro }: Moment, withTime: boolean): string {
  const iso = new Date(day * DAY_MILLISECONDS + Math.floor(micro / 1000)).toISOString();
  if (!withTime) return iso.slice(0, 10);
  const part = micro % 1e6 ? `.${String(micro % 1e6).padStart(6, "0")}` : "";
  return `${iso.slice(0, 10)} ${iso.slice(11, 19)}${part}`;
}

export function clockText(moment: Moment): string {
  return momentText(moment, true).slice("1970-01-01 ".length);
}
