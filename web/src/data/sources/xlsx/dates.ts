/** A workbook keeps a date as a number, which only its format marks as one. */

import { clockText, DAY_MILLISECONDS, fromWallTime, LAST_DAY } from "../../calendar.ts";
import type { Cell } from "../../cell.ts";
import { timeReaders } from "../../times.ts";
import { damaged } from "./archive.ts";

export type Format = "number" | "date" | "duration";

/** The days from 30 December 1899 to 1970, and to 1904. */
const [UNTIL_1970, UNTIL_1904] = [25_569, 1462];
const LAST_OF_FEBRUARY_1900 = 60 - UNTIL_1970;
const NEGATIVE_TIME = "is a negative time, or a day before the workbook's calendar starts";
const LEAP_DAY: Cell = {
  kind: "fault",
  text: "1900-02-29",
  problem: "is Excel's 29 February 1900, a day that never was",
};

export function builtInFormat(id: number): Format {
  if (id === 46) return "duration";
  const within = (first: number, last: number) => id >= first && id <= last;
  return within(14, 22) || within(27, 36) || within(45, 47) || within(50, 58) ? "date" : "number";
}

/** By the first letter that tells, in the section for positive numbers. After an A, only AM/PM and A/P do. */
export function customFormat(code: string): Format {
  let [depth, fields] = [0, /^(?:[dmyhsbeg]|aaa)$/];
  for (const [token] of code
    .toLowerCase()
    .matchAll(/"[^"]*"?|[\\_*].|general|e[-+]|\[(?:h+|m+|s+)\]|aaa|./gs)) {
    if (token === ";") break;
    if (token === "[" || token === "]") depth = Math.max(depth + (token === "[" ? 1 : -1), 0);
    if (depth) continue;
    if (/^\[.+/.test(token)) return "duration";
    if (fields.test(token)) return "date";
    if (token === "a") fields = /^(?:[mp/]|aaa)$/;
  }
  return "number";
}

/** To the millisecond. A day after the year 9999 stays a number. */
export function formatted(serial: number, format: Format, from1904: boolean): Cell {
  if (format === "number") return serial;
  // Python has no duration of a thousand million days.
  if (format === "duration" && Math.abs(serial) >= 1e9) throw damaged();
  if (format === "duration") return { kind: "duration", text: `${serial} days` };
  if (!(serial >= 0)) return { kind: "fault", text: "", problem: NEGATIVE_TIME };
  if (serial < 1) return { kind: "time of day", text: clockOf(serial) };
  if (serial > UNTIL_1970 + LAST_DAY + 1) return serial;
  const days = from1904 ? serial + UNTIL_1904 : serial < 60 ? serial + 1 : serial;
  const time = Math.round(days * DAY_MILLISECONDS) - UNTIL_1970 * DAY_MILLISECONDS;
  const moment = fromWallTime(BigInt(time) * 1000n);
  if (moment.day === LAST_OF_FEBRUARY_1900 && serial >= 60) return LEAP_DAY;
  return moment.day > LAST_DAY ? serial : { kind: "date", moment };
}

function clockOf(fraction: number): string {
  return clockText(fromWallTime(BigInt(Math.round(fraction * DAY_MILLISECONDS)) * 1000n));
}

const [readMoment] = timeReaders();

/** A date that is kept as ISO text, to the microsecond. With an offset or without seconds, it stays text. */
export function isoCell(text: string): Cell {
  if (/^\d\d:\d\d(:\d\d(\.\d+)?)?$/.test(text)) return { kind: "time of day", text };
  const plain = /^(\d{4}-\d\d?-\d\d?(?:T\d\d:\d\d:\d\d(?:\.\d{1,6})?)?)(?:(?<=\.\d{6})\d+)?$/.exec(text)?.[1];
  const moment = plain && readMoment?.(plain);
  return moment ? { kind: "date", moment } : text;
}
