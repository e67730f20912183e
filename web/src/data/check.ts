/** Checks all of a file, as `covault.client.data.preview` does, and gives its rows or says what is wrong. */

import { DataError } from "../errors.ts";
import type { Fault } from "./converter.ts";
import { dateReader } from "./date-format.ts";
import type { Options, Remedy } from "./options.ts";
import { keysOf, type Partition, partitions } from "./partitions.ts";
import { Reader } from "./reader.ts";
import { FileRefusal } from "./refusal.ts";
import { pick, type RawColumn, type Rows } from "./rows.ts";
import { readDelimited } from "./sources/delimited.ts";
import { decode, ENCODINGS } from "./sources/encodings.ts";
import type { Found } from "./sources/found.ts";
import type { Source } from "./sources/grid.ts";
import { Wanted } from "./sources/wanted.ts";
import { readWorkbook } from "./sources/workbook.ts";
import { type ColumnSummary, summarise } from "./summary.ts";
import type { Table } from "./table.ts";
import { quoted } from "./text.ts";
import { Zone } from "./zones.ts";

export type { ColumnSummary, Fault, Found };

const MAX_FILE_BYTES = 2 ** 27;
const WORKBOOK = /.\.(xlsx|xlsm|xlsb|xls|ods)$/i;
const PYTHON_ONLY = /.\.(jsonl?|ndjson|parquet|pq|dta|z?sav|sas7bdat|xpt|zip|gz|bz2|xz|zst)$/i;

/** What the class's terms say of a contribution. */
export interface ContributionTerms {
  /** The raw value of the source's name, if the table has a site column. */
  site?: bigint;
  fixedPadding?: number | null;
  /** Under a privacy budget, the columns that name a person and the most rows that count for one. */
  unit?: { columns: readonly string[]; maxRows: number };
}

export interface Accepted extends Found {
  ok: true;
  rows: Rows;
  partitions: Partition[];
  /** The rows that a privacy budget drops, as their units have too many. */
  surplusRows?: number;
  /** One for each of the table's columns. */
  summaries: ColumnSummary[];
}

export interface Refused extends Found {
  ok: false;
  faults: Fault[];
  /** What is wrong with the file as a whole, or why checking stopped early. "" if there are only faults. */
  message: string;
  /** For the message. */
  remedy?: Remedy;
}

export type Checked = Accepted | Refused;

/** A refusal is a result and not an error, so that all of it can pass from a Worker to the page. */
export async function checkFile(
  file: Blob & { name: string },
  table: Table,
  options: Options = {},
  { site, fixedPadding, unit }: ContributionTerms = {},
  progress: (fraction: number) => void = () => {},
): Promise<Checked> {
  const wanted = new Wanted(table, options);
  const [reader, found] = [new Reader(table, wanted, options, site ?? 0n), wanted.found];
  try {
    if (table.siteColumn && site === undefined) {
      throw new DataError(`Table ${table.name} has a column for the site, and your key has no name for it.`);
    }
    checkOptions(table, options);
    const rows = reader.read(await open(file, wanted, options, progress));
    if (!rows) return { ...found, ok: false, faults: reader.faults(), message: "" };
    const name = (a: number, b: number) => `${found.unit}s ${reader.numbers[a]} and ${reader.numbers[b]}`;
    return {
      ...found,
      ok: true,
      rows,
      partitions: partitions(table, rows, fixedPadding, name),
      surplusRows: unit && surplusRows(table, rows, unit),
      summaries: table.columns.map((column, i) => summarise(column, rows.columns[i] as RawColumn)),
    };
  } catch (error) {
    if (!(error instanceof DataError)) throw error;
    const remedy = error instanceof FileRefusal ? error.remedy : undefined;
    return { ...found, ok: false, faults: reader.faults(), message: error.message, remedy };
  }
}

/** The file's suffix decides how it is read. */
async function open(
  file: Blob & { name: string },
  wanted: Wanted,
  options: Options,
  progress: (fraction: number) => void,
): Promise<Source> {
  if (PYTHON_ONLY.test(file.name)) {
    throw new FileRefusal("A browser reads only CSV and .xlsx files. Unpack it, or save it as one of those.");
  }
  if (file.size > MAX_FILE_BYTES) {
    throw new FileRefusal("The file has over 128 MiB, the most for a browser. Contribute it in parts.");
  }
  const content = await file.arrayBuffer().catch(() => {
    throw new FileRefusal("Cannot read the file. If it has changed or moved, choose it again.");
  });
  const bytes = new Uint8Array(content);
  if (WORKBOOK.test(file.name)) return readWorkbook(bytes, wanted, options, progress);
  return readDelimited(decode(bytes, options.encoding), wanted, options, progress);
}

/** Refuses what a person may have typed wrongly. A misspelt column would leave its codes in the data as values. */
function checkOptions(table: Table, options: Options): void {
  const { header, delimiter, encoding, timezone, dateFormat } = options;
  if (header !== undefined && !(Number.isInteger(header) && header >= 1)) {
    throw new FileRefusal("The header is the number of a line or row, from 1.", { option: "header" });
  }
  if (delimiter !== undefined && !/^(?!")[\t -~]$/.test(delimiter)) {
    const message = "A delimiter is one ASCII character other than a quote or a line break.";
    throw new FileRefusal(message, { option: "delimiter" });
  }
  if (encoding !== undefined && !ENCODINGS.includes(encoding)) {
    const message = `A browser does not read the encoding ${quoted(encoding)}. Save the file as UTF-8.`;
    throw new FileRefusal(message, { option: "encoding", choices: ENCODINGS });
  }
  if (timezone !== undefined) new Zone(timezone);
  if (dateFormat !== undefined) dateReader(dateFormat);
  const named = { null: Object.keys(options.null ?? {}), columns: Object.values(options.columns ?? {}) };
  for (const option of ["null", "columns"] as const) {
    const unknown = named[option].find((name) => !table.columns.some((column) => column.name === name));
    if (unknown !== undefined)
      throw new FileRefusal(`The table has no column ${quoted(unknown)}.`, { option });
  }
}

function surplusRows(
  table: Table,
  rows: Rows,
  { columns, maxRows }: NonNullable<ContributionTerms["unit"]>,
): number {
  const [raws, counts] = [pick(table, rows, columns), new Map<string, number>()];
  const isSurplus = (key: string, row: number) => {
    const count = (counts.get(key) ?? 0) + 1;
    counts.set(key, count);
    return count > maxRows || raws.some(([, raw]) => raw.nulls[row]);
  };
  return columns.length ? keysOf(table, rows, columns).filter(isSurplus).length : 0;
}
