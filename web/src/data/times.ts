/** Dates and times as people write them. */

import { atTime, FIRST_DAY, fromWallTime, LAST_DAY, type Moment, midnight, wallTime } from "./calendar.ts";
import { dateReader } from "./date-format.ts";
import { Refusal, ROUND } from "./refusal.ts";
import { WORDS } from "./words.ts";
import { deviceZone, type Zone } from "./zones.ts";

/** The time that a text is in one way of writing dates, if any. */
export type TimeReader = (text: string) => Moment | undefined;

const MONTHS = new Map(WORDS.months.flatMap((names, i) => names.map((name) => [name, i + 1] as const)));
const TIME =
  /(?:T|,? +)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)?[ \u202f]?([AP]M)? ?(?:(Z|UTC|GMT)|([-+])(\d\d)(?::?([0-5]\d))?)?$/i;
const CLOCK = /^\d\d?:[\d:.,]+[ \u202f]?([AP]M)?$/i;
const ISO = /^(?<y>\d{4})([-/.])(?<m>\d\d?|[a-z]+)\2(?<d>\d\d?)$/;
const UNAMBIGUOUS = [
  ISO,
  /^(?<y>(?:19|20)\d\d)(?<m>\d\d)(?<d>\d\d)$/,
  /^(?<y>\d{4})年(?<m>\d\d?)月(?<d>\d\d?)日$/,
  /^(?<d>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?<m>[a-z]+)[.,]?[-/ ]?(?<y>\d{4})$/,
  /^(?<m>[a-z]+)\.?[-/ ](?<d>\d\d?)(?:st|nd|rd|th)?,?[-/ ](?<y>\d{4})$/,
];
const DAY_FIRST = /^(?<d>\d\d?)([-/.]) ?(?<m>\d\d?)\2 ?(?<y>\d{4})$/;
const MONTH_FIRST = /^(?<m>\d\d?)([-/.]) ?(?<d>\d\d?)\2 ?(?<y>\d{4})$/;

/** The ways in which a column's dates may be written: by the given format, or else in either order. */
export function timeReaders(format?: string): TimeReader[] {
  if (!format) {
    return [DAY_FIRST, MONTH_FIRST].map((order) => {
      const patterns = [...UNAMBIGUOUS, order];
      return withClock((text) => readDay(text, patterns));
    });
  }
  // 2024-01-02 is the second of January beside any format but one that puts the day after the year.
  const [read, others] = [dateReader(format), /^%Y.?%d/.test(format) ? [] : [ISO]];
  return [withClock((text) => read(text) ?? readDay(text, others))];
}

function readDay(text: string, patterns: RegExp[]): Moment | undefined {
  const lower = text.toLowerCase();
  for (const pattern of patterns) {
    const { y, m, d } = pattern.exec(lower)?.groups ?? {};
    if (m) return midnight(Number(y), MONTHS.get(m) ?? Number(m), Number(d));
  }
  return undefined;
}

function withClock(dayOf: TimeReader): TimeReader {
  return (text) => {
    const clock = text.length < 100 && TIME.exec(text);
    const day = clock && dayOf(text.slice(0, clock.index));
    if (!clock || !day) return dayOf(text);
    const [, shown, minute, second = 0, part, half, utc, sign, hours = 0, minutes = 0] = clock;
    let hour = Number(shown);
    if (half && (hour < 1 || hour > 12)) return undefined;
    if (half) hour = (hour % 12) + (half.toUpperCase() === "PM" ? 12 : 0);
    const offset = (sign === "-" ? -60e6 : 60e6) * (Number(hours) * 60 + Number(minutes));
    return atTime(day, [hour, Number(minute), Number(second)], part, utc || sign ? offset : undefined);
  };
}

/** The time of day that a text is, if any, on the first day of 1970. */
export function readClock(text: string): Moment | undefined {
  return CLOCK.test(text) ? onFirstDay(` ${text}`) : undefined;
}

const onFirstDay = withClock((text) => (text ? undefined : midnight(1970, 1, 1)));

/** Microseconds since 1970 in UTC. A moment with no offset is in `zone`, whose clocks must show it just once. */
export function instant(moment: Moment, zone: Zone | undefined, round: boolean): bigint {
  const time = wallTime(moment);
  if (moment.offset !== undefined) return checked(time - BigInt(moment.offset), moment, round);
  if (!zone) {
    throw new Refusal(
      "has no UTC offset, which a TIMESTAMPTZ needs",
      { option: "timezone", choices: [...new Set([deviceZone(), "UTC"])] },
      "Name the zone that it was recorded in.",
    );
  }
  const [first, second] = zone.instants(time);
  if (first === undefined || second !== undefined) {
    const problem = "is a time that the zone's clocks skipped or showed twice";
    throw new Refusal(problem, undefined, "Write it with its UTC offset.");
  }
  return checked(first, moment, round);
}

/**
 * Wall time since 1970. Refuses nanoseconds without `round`, and a UTC offset unless `zone` is UTC: the browser's
 * table of any other zone may differ from other sources'.
 */
export function microseconds(moment: Moment, zone: Zone | undefined, round: boolean): bigint {
  if (moment.offset !== undefined && zone?.name !== "UTC") {
    throw new Refusal(
      "has a UTC offset, which the column cannot hold",
      { option: "timezone", choices: ["UTC"] },
      "A browser converts times only to UTC. Unless the column is kept in that, write local times without an offset.",
    );
  }
  return checked(wallTime(moment) - BigInt(moment.offset ?? 0), moment, round);
}

function checked(time: bigint, { nanoseconds }: Moment, round: boolean): bigint {
  const { day } = fromWallTime(time);
  if (day < FIRST_DAY || day > LAST_DAY) throw new Refusal("lies outside the years 1 to 9999");
  if (nanoseconds && !round) throw new Refusal("is finer than a microsecond", ROUND);
  return time;
}
