/** One value of a form, to its raw form and back. */

import type { Options } from "./options.ts";
import { rawText } from "./raw-text.ts";
import { Rules } from "./rules.ts";
import type { Column, SqlType } from "./table.ts";

export { Refusal } from "./refusal.ts";

/** The raw form of what a person entered, by the rules for a cell. Only an empty answer is NULL. */
export function formValue(
  column: Column,
  text: string | boolean | null,
  { decimal, timezone }: Pick<Options, "decimal" | "timezone"> = {},
): bigint | null {
  return new Rules(column, { decimal, timezone, null: { [column.name]: [""] } }, true).raw(text);
}

/** The text of a raw value, which `formValue` reads back. */
export function valueText(raw: bigint | null, type: SqlType): string | null {
  return raw === null ? null : rawText(raw, type);
}
