/** The rules by which one cell becomes a raw value. They are those of `covault.client.data.convert.values`. */

import { bytesToHex } from "@noble/hashes/utils.js";
import { DAY_MICROSECONDS, fromWallTime, type Moment, wallTime } from "./calendar.ts";
import { type Cell, cellKind, cellText } from "./cell.ts";
import { type Decimal, fromSpreadsheet, MARKS, parseNumber, sameNumber, scaled } from "./numbers.ts";
import { nullCodes, type Options, type Remedy } from "./options.ts";
import { rawText } from "./raw-text.ts";
import { Ambiguous, Refusal, ROUND } from "./refusal.ts";
import type { Column, SqlType } from "./table.ts";
import { casefold, quoted, strip } from "./text.ts";
import { instant, microseconds, readClock, timeReaders } from "./times.ts";
import { Ways } from "./ways.ts";
import { WORDS } from "./words.ts";
import { Zone } from "./zones.ts";

type Filled = Exclude<Cell, null>;

const UUID = /^\{?([0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12})\}?$/i;
const HEX = /^(?:0x|\\x)?([0-9a-f]*)$/i;
const MARK: Remedy = { option: "decimal", choices: MARKS };
const UTF8 = new TextEncoder();

export class Rules {
  readonly #type: SqlType;
  readonly #round: boolean;
  readonly #point: boolean;
  readonly #zone?: Zone;
  readonly #marks: Ways<Decimal>;
  readonly #orders: Ways<Moment>;
  readonly #labels: Map<string, number>;
  readonly #codes: string[];
  readonly #nulls: Set<string>;
  /** With the code -999, -999.0 is NULL too, and with 9999-12-31 that day is, however it is written. */
  readonly #nullNumbers: Decimal[];
  readonly #nullTimes: bigint[];

  /** `point` says that the data comes from where a decimal point is the custom. */
  constructor(
    readonly column: Column,
    readonly options: Options,
    point: boolean,
  ) {
    const [type, codes] = [column.type, nullCodes(options, column.name)];
    this.#type = type;
    this.#round = options.round ?? false;
    this.#zone = options.timezone ? new Zone(options.timezone) : undefined;
    // Where three places are expected, 1.234 is no cause for doubt.
    this.#point = point && (type.scale >= 3 || this.#round);
    const marks = (options.decimal ? [options.decimal] : MARKS).map(
      (mark) => (x: string) => parseNumber(x, mark),
    );
    this.#marks = new Ways(marks, "decimal mark", () => MARK);
    this.#orders = new Ways(timeReaders(options.dateFormat), "order of day and month", formatsFor);
    const places = type.labels.map((label, i) => [label, i] as const);
    this.#labels = new Map([...places.map(([label, i]) => [plainLabel(label), i] as const), ...places]);
    this.#codes = codes ?? [];
    this.#nulls = nullTexts(type, codes);
    this.#nullNumbers = this.#codes.flatMap((code) => parseNumber(code, ".") ?? []);
    this.#nullTimes = this.#codes.flatMap((code) => {
      const readers = type.kind === "TIME" ? [readClock] : this.#orders.all;
      const readings = readers.flatMap((read) => read(code) ?? []);
      const times = new Set(readings.filter((moment) => moment.offset === undefined).map(wallTime));
      return times.size === 1 ? [...times] : [];
    });
  }

  /** Whether no further cell can be ambiguous. */
  get isSettled(): boolean {
    return (["DATE", "TIMESTAMP", "TIMESTAMPTZ"].includes(this.#type.kind) ? this.#orders : this.#marks)
      .isSettled;
  }

  /** The integer that stands for a cell, or null for NULL. A bad cell throws its cause. */
  raw(cell: Cell): bigint | null {
    const { low, high, nullable } = this.column;
    const raw = cell === null || this.#isNull(cell) ? null : this.#convert(cell);
    if (raw === null && !nullable) throw new Refusal("is missing, and the column is NOT NULL");
    if (raw !== null && (raw < low || raw > high)) {
      throw new Refusal(
        `is outside the column's range, ${rawText(low, this.#type)} to ${rawText(high, this.#type)}`,
      );
    }
    return raw;
  }

  #isNull(cell: Filled): boolean {
    if (typeof cell === "object") {
      if (cell.kind !== "fault") return false;
      if (cell.text === "#N/A" || (cell.text && this.#codes.includes(cell.text))) return true;
      throw new Refusal(cell.problem, undefined, "Fix or clear the cell.");
    }
    if (typeof cell !== "string") return this.#nulls.has(cellText(cell));
    const isExact = this.#type.kind === "VARCHAR" || this.#labels.has(cell);
    return this.#nulls.has(cell) || (!isExact && this.#nulls.has(strip(cell)));
  }

  #convert(cell: Filled): bigint | null {
    switch (this.#type.kind) {
      case "INTEGER":
      case "DECIMAL": {
        const number = this.#number(cell);
        if (this.#nullNumbers.some((code) => sameNumber(code, number))) return null;
        return scaled(number, this.#type.scale, this.#round);
      }
      case "DATE":
      case "TIMESTAMP":
      case "TIMESTAMPTZ":
        return this.#time(this.#moment(cell));
      case "TIME":
        return this.#time(clock(cell));
      case "BOOLEAN": {
        const word = strip(asText(cell)).toLowerCase();
        if (WORDS.true.includes(word)) return 1n;
        if (WORDS.false.includes(word)) return 0n;
        throw new Refusal("is not true or false, yes or no, 1 or 0");
      }
      case "ENUM":
        return this.#label(asText(cell));
      case "VARCHAR":
        return varchar(cell, this.#type.size);
      case "BINARY":
        return binary(cell, HEX, this.#type.size) ?? refuse(`is not ${2 * this.#type.size} hex digits`);
      case "UUID":
        return binary(cell, UUID, 16) ?? refuse("is not a UUID");
      case "DOUBLE":
        return refuse("would be a DOUBLE, which only results can hold");
    }
  }

  #number(cell: Filled): Decimal {
    if (typeof cell === "number") return fromSpreadsheet(cell);
    if (typeof cell !== "string") throw new Refusal(`is ${cellKind(cell)}, not a number`);
    const [first, second] = this.#marks.readings(cell);
    if (!first) {
      if (/^(#[A-Z/0]+[!?]|#{2,})$/.test(strip(cell))) {
        throw new Refusal("is a spreadsheet's error, not a number", undefined, "Fix or clear the cell.");
      }
      const mark = this.options.decimal;
      if (mark) throw new Refusal(`is not a number with the decimal mark ${quoted(mark)}`, MARK);
      throw new Refusal(
        "is not a number",
        { option: "null" },
        "Write it in plain digits with any minus in front, and no brackets, unit or currency sign.",
      );
    }
    if (second && !sameNumber(first, second)) {
      if (!(this.#point && cell.includes("."))) {
        throw new Ambiguous("has a mark that may separate either decimals or thousands", MARK);
      }
      this.#marks.keepFirst();
    }
    return first;
  }

  #moment(cell: Filled): Moment {
    if (typeof cell === "object" && cell.kind === "date") return cell.moment;
    if (typeof cell === "object" && cell.kind === "time of day") refuse("is a time of day without a date");
    const text = strip(asText(cell));
    const [first, second] = this.#orders.readings(text);
    if (!first) {
      const format = this.options.dateFormat;
      if (format) throw new Refusal(`is not a date in the format ${quoted(format)}`, formatsFor(text));
      if (/^(\p{Nd}{5}([.,]\p{Nd}+)?|\p{Nd}{10,})$/u.test(text)) {
        const problem = "is a serial number or a Unix time, not a valid date";
        throw new Refusal(problem, undefined, "Format the column as dates.");
      }
      throw new Refusal("is not a valid date with a four-digit year, such as 2024-12-31", formatsFor(text));
    }
    if (second && first.day !== second.day) {
      throw new Ambiguous("may have either the day or the month first", formatsFor(text));
    }
    return first;
  }

  #time(moment: Moment): bigint | null {
    if (this.#nullTimes.length && this.#nullTimes.includes(wallTime(moment))) return null;
    const time = (this.#type.kind === "TIMESTAMPTZ" ? instant : microseconds)(
      moment,
      this.#zone,
      this.#round,
    );
    if (this.#type.kind !== "DATE") return time;
    if (time % DAY_MICROSECONDS && !this.#round) {
      throw new Refusal("has a time of day, which a DATE cannot hold", ROUND);
    }
    return BigInt(fromWallTime(time).day);
  }

  #label(text: string): bigint {
    const [place, labels] = [this.#labels.get(text) ?? this.#labels.get(plainLabel(text)), this.#type.labels];
    if (place !== undefined) return BigInt(place);
    const folded = casefold(strip(text));
    if (labels.some((label) => casefold(label) === folded)) {
      throw new Refusal("differs in letter case from a label of the ENUM");
    }
    const shown = labels.slice(0, 12).map(quoted).join(", ");
    throw new Refusal(`is not one of ${shown}${labels.length > 12 ? ", ..." : ""}`);
  }
}

/** The texts that mean NULL in a column. "NA" may be a name, so text has no default but the empty cell. */
function nullTexts(type: SqlType, codes: string[] | undefined): Set<string> {
  if (type.kind === "VARCHAR") return new Set(codes?.length === 0 ? [] : [...(codes ?? []), ""]);
  const usual = (codes ? [""] : WORDS.null).filter((text) => !type.labels.includes(text));
  return new Set([...(codes ?? []), ...usual]);
}

/** The formats to offer for a date, with its own separator and length of year. */
function formatsFor(text: string): Remedy {
  const [, mark = "/", gap = "", year = "1970"] = /^\d\d?([-/.])( ?)\d\d?\1 ?(\d+)/.exec(text) ?? [];
  const orders = [
    ["%d", "%m"],
    ["%m", "%d"],
  ];
  const choices = orders.map((order) => [...order, year.length === 2 ? "%y" : "%Y"].join(mark + gap));
  return { option: "dateFormat", choices };
}

/** The form in which an ENUM's labels are compared. */
function plainLabel(text: string): string {
  return strip(text).normalize("NFC");
}

function asText(cell: Filled): string {
  return typeof cell === "object"
    ? refuse(`is ${cellKind(cell)}, which does not fit the column`)
    : cellText(cell);
}

function clock(cell: Filled): Moment {
  const isWritten = typeof cell === "string" || (typeof cell === "object" && cell.kind === "time of day");
  return (
    (isWritten && readClock(strip(cellText(cell)))) ||
    refuse("is not a time of day before 24:00, such as 14:30 or 2:30 PM, with no date or UTC offset")
  );
}

function varchar(cell: Filled, size: number): bigint {
  if (typeof cell !== "string") {
    const advice = "Format the column as text, so that it keeps any leading zeros.";
    throw new Refusal(`is ${cellKind(cell)}, not text`, undefined, advice);
  }
  if (/\p{Surrogate}/u.test(cell)) refuse("is not valid Unicode");
  if (cell.includes("\0")) refuse("holds a NUL character");
  const bytes = UTF8.encode(cell.slice(0, size + 1));
  if (bytes.length > size) refuse(`is too long for VARCHAR(${size}), which counts bytes of UTF-8`);
  return BigInt(`0x0${bytesToHex(bytes)}`) << BigInt(8 * (size - bytes.length));
}

function binary(cell: Filled, pattern: RegExp, size: number): bigint | undefined {
  const digits = typeof cell === "string" ? pattern.exec(strip(cell))?.[1]?.replaceAll("-", "") : undefined;
  return digits?.length === 2 * size ? BigInt(`0x0${digits}`) : undefined;
}

function refuse(problem: string): never {
  throw new Refusal(problem);
}
