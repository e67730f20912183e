/** A table as one source's next batch has it. */

import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";
import type { Link } from "../connection/link.ts";
import { Refused } from "../connection/refusals.ts";
import type { Identity } from "../crypto/keys.ts";
import type { Table } from "../data/table.ts";
import type { ColumnLayout, Layout } from "../wire/layout.ts";
import { tableOf } from "./opening.ts";

export interface LabelledTable extends Table {
  columns: ColumnLayout[];
  label: string;
  help: string;
}

export interface Form {
  /** Without the columns that the source has yet to agree to. */
  table: LabelledTable;
  /** Those columns. */
  withheld: string[];
  /** The ids of the amendments to which the batch will not consent. */
  declined: string[];
  /** The raw value that every row must have in the site column. */
  site?: bigint;
  /** A column that a form fills in by itself. */
  person?: { column: string; value: bigint };
  fixedPadding?: number;
  /** A privacy budget's bound on each person's rows. */
  unit?: { columns: string[]; maxRows: number };
}

export function formOf(
  layout: Layout,
  link: Link,
  identity: Identity,
  wanted: string,
  declined: string[],
): Form {
  const [name, table] = tableOf(layout, wanted);
  const isDeclined = (number: number) => declined.includes(layout.amendments[number - 1]?.id ?? "");
  const cut = Math.min(
    ...table.columns.map(({ since }) => (since > table.since && isDeclined(since) ? since : Infinity)),
  );
  const columns = table.columns.filter(({ since }) => since < cut);
  const siteColumn = table.columns.find((column) => column.name === table.site_column);
  const person = name === link.table ? link.person : undefined;
  return {
    table: {
      name,
      label: table.label,
      help: table.help,
      columns,
      partitionBy: table.partition_by,
      primaryKey: table.primary_key,
      siteColumn: table.site_column,
    },
    withheld: table.columns.flatMap((column) => (column.since < cut ? [] : column.name)),
    declined,
    site: siteColumn && siteValue(siteColumn, identity.publicKey, layout.names[identity.publicKey]),
    person: person
      ? { column: person, value: bigEndian(identity.secret("person", layout.class_id).subarray(0, 16)) }
      : undefined,
    fixedPadding: table.padding ?? undefined,
    unit: table.max_rows_per_unit ? { columns: table.unit, maxRows: table.max_rows_per_unit } : undefined,
  };
}

function siteValue({ name: column, type }: ColumnLayout, key: string, name?: string): bigint {
  if (name === undefined) {
    const remedy = `Ask the creator to name ${key} in an amendment`;
    throw new Refused(
      "unnamed",
      `${column} holds the name of each row's source, and your key has none. ${remedy}`,
    );
  }
  const bytes = utf8ToBytes(name);
  if (type.kind === "ENUM" && type.labels.includes(name)) return BigInt(type.labels.indexOf(name));
  if (type.kind === "VARCHAR" && bytes.length <= type.size && !bytes.includes(0)) {
    return bigEndian(bytes) << BigInt(8 * (type.size - bytes.length));
  }
  throw new Refused("unnamed", `the terms call your key ${name}, which ${column} cannot hold`);
}

function bigEndian(bytes: Uint8Array): bigint {
  return BigInt(`0x${bytesToHex(bytes)}`);
}
