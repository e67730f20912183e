/** A table's columns as questions: the control for each type, what it takes, and what is wrong with an answer. */

import { Refusal } from "../../src/data/refusal.ts";
import type { Column } from "../../src/data/table.ts";
import { formValue, valueText } from "../../src/data/values.ts";
import { deviceZone, Zone } from "../../src/data/zones.ts";
import type { ColumnLayout, Form } from "../../src/index.ts";
import { counted, day, labelOf } from "../words.ts";

const MOST_BUTTONS = 8;
const MOST_STEPS = 11n;
const LONGEST_LINE = 80;
const [FIRST_YEAR, LAST_YEAR] = ["0001-01-01", "9999-12-31"];

/** What a date box holds while only part of it is filled in. The browser gives that as empty. */
export const UNFINISHED = "unfinished";

/** The package speaks of columns and types. The hint beside a question already says what it takes. */
const PLAINER = [
  ["outside the column's range", "That is outside the range."],
  ["decimal places", "That has too many decimal places."],
  ["too long", "That is too long."],
  ["decimals or thousands", "That could be read two ways. Leave out any mark between the thousands."],
  ["skipped or showed twice", "The clocks were changed then. Choose a time before or after that hour."],
] as const;

export interface Choice {
  /** The raw value, in decimal. */
  value: string;
  label: string;
  help?: string;
}

export type Control =
  | { kind: "list" | "row" | "scale" | "menu"; choices: Choice[] }
  | { kind: "date" | "time" | "datetime-local"; min: string; max: string }
  | { kind: "number"; keypad: "numeric" | "decimal" | "text" }
  | { kind: "line" | "lines" | "code" };

export interface Question {
  name: string;
  column: Column;
  label: string;
  help: string;
  /** What the column takes, in our words. */
  hint: string;
  control: Control;
  optional: boolean;
  isPublic: boolean;
}

/** A site's column, and `filled`, are filled in without asking. */
export function questionsOf(
  table: Pick<Form["table"], "columns" | "partitionBy" | "siteColumn">,
  filled?: string,
): Question[] {
  return table.columns
    .filter(({ name }) => name !== table.siteColumn && name !== filled)
    .map((column) => {
      const control = controlFor(column);
      return {
        name: column.name,
        column,
        label: labelOf(column),
        help: column.help,
        hint: "choices" in control ? "" : hintFor(column) + zoneNote(column),
        control,
        optional: column.nullable,
        isPublic: table.partitionBy.includes(column.name),
      };
    });
}

export function answerTo(question: Question, text: string): { raw?: bigint | null; error?: string } {
  const { control, column } = question;
  if (!text.trim()) {
    if (question.optional) return { raw: null };
    return { error: "choices" in control ? "Choose an answer." : "This needs an answer." };
  }
  if ("choices" in control) return { raw: BigInt(text) };
  if ("min" in control && text === UNFINISHED)
    return { error: `This ${control.kind === "time" ? "time" : "date"} is unfinished, or does not exist.` };
  try {
    // A phone's keyboard adds a space after a word, which would make "York " differ from "York".
    return { raw: formValue(column, text.trim(), { timezone: zoneOf(column) }) };
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;

    const [, plain] = PLAINER.find(([words]) => error.problem.includes(words)) ?? [];
    return { error: plain ?? `That ${error.problem}.` };
  }
}

function controlFor(column: ColumnLayout): Control {
  const { type, low, high } = column;
  const within = (choices: Choice[]) => choices.filter(({ value }) => low <= +value && +value <= high);
  switch (type.kind) {
    case "BOOLEAN":
      return {
        kind: "row",
        choices: within([
          { value: "1", label: "Yes" },
          { value: "0", label: "No" },
        ]),
      };
    case "ENUM": {
      const choices = within(column.choices.map((choice, place) => ({ ...choice, value: String(place) })));
      // A menu has no room for a choice's help.
      const fits = choices.length <= MOST_BUTTONS || choices.some(({ help }) => help);
      return { kind: fits ? "list" : "menu", choices };
    }
    case "INTEGER":
      if (high - low < MOST_STEPS && -100n < low && high < 1000n) {
        const steps = Array.from({ length: Number(high - low) + 1 }, (_, step) => String(low + BigInt(step)));
        return { kind: "scale", choices: steps.map((value) => ({ value, label: value })) };
      }
      return { kind: "number", keypad: low < 0n ? "text" : "numeric" }; // some keypads have no minus
    case "DECIMAL":
    case "DOUBLE":
      return { kind: "number", keypad: low < 0n ? "text" : "decimal" };
    case "DATE":
      return { kind: "date", min: written(low, column), max: written(high, column) };
    case "TIME":
      return { kind: "time", min: written(low, column).slice(0, 5), max: written(high, column).slice(0, 5) };
    case "TIMESTAMP":
    case "TIMESTAMPTZ": {
      const minute = (raw: bigint) => onDevice(raw, column).slice(0, 16).replace(" ", "T");
      return { kind: "datetime-local", min: minute(low), max: minute(high) };
    }
    case "VARCHAR":
      return { kind: type.size > LONGEST_LINE ? "lines" : "line" };
    default:
      return { kind: "code" };
  }
}

/** What a column takes. It leaves out a bound that is only the type's own. */
export function hintFor(column: Column): string {
  const { type, low, high } = column;
  const [least, most] = [written(low, column), written(high, column)];
  switch (type.kind) {
    case "INTEGER": {
      const top = 2n ** BigInt(type.size - Number(type.signed));
      return `A whole number${range(low !== -top && least, high !== top - 1n && most)}.`;
    }
    case "DECIMAL": {
      const top = 10n ** BigInt(type.size) - 1n;
      const short = (text: string) => text.replace(/\.0+$/, "");
      const bounds = range(low !== -top && short(least), high !== top && short(most));
      if (!type.scale) return `A whole number${bounds}.`;
      return `A number${bounds}, with up to ${counted(type.scale, "decimal place")}.`;
    }
    case "TIME": {
      const bound = (text: string, natural: string) => text !== natural && text.replace(/:00$/, "");
      return `A time of day${range(bound(least, "00:00:00"), bound(most, "23:59:59.999999"))}.`;
    }
    case "DATE":
    case "TIMESTAMP":
    case "TIMESTAMPTZ": {
      const bound = (raw: bigint) => !isNatural(raw, column) && day(onDevice(raw, column).slice(0, 10));
      const bounds = range(bound(low), bound(high));
      return `${type.kind === "DATE" ? "A date" : "A date and time"}${bounds}.`;
    }
    case "VARCHAR":
      return `Up to ${counted(type.size, "plain letter")}. Accents and other scripts take more room.`;
    case "BINARY":
      return `A code of ${2 * type.size} characters, from 0 to 9 and a to f.`;
    case "UUID":
      return "A code such as 123e4567-e89b-12d3-a456-426614174000.";
    case "BOOLEAN":
      return "Yes or no.";
    default:
      return type.labels.length > MOST_BUTTONS
        ? `One of ${type.labels.length} labels, such as ${type.labels[0]}.`
        : `One of ${type.labels.join(", ")}.`;
  }
}

const written = (raw: bigint, { type }: Column): string =>
  /^(INTEGER|DECIMAL|DATE|TIME)/.test(type.kind) ? (valueText(raw, type) ?? "") : "";

/** Whether a bound on dates is only the type's own. */
const isNatural = (raw: bigint, column: Column): boolean =>
  [FIRST_YEAR, LAST_YEAR].includes(written(raw, column).slice(0, 10));

/** A person gives an instant as their own clock showed it. */
const zoneOf = ({ type }: Column): string | undefined =>
  type.kind === "TIMESTAMPTZ" ? deviceZone() : undefined;

function zoneNote(column: Column): string {
  const zone = zoneOf(column);
  return zone ? ` It is in this device's time zone, ${zone.replaceAll("_", " ")}.` : "";
}

function onDevice(raw: bigint, column: Column): string {
  const zone = zoneOf(column);
  return written(zone && !isNatural(raw, column) ? new Zone(zone).wallTime(raw) : raw, column);
}

function range(least: string | false, most: string | false): string {
  if (least && most) return ` from ${least} to ${most}`;
  return least ? ` from ${least} onwards` : most ? ` up to ${most}` : "";
}
