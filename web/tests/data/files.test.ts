import { readFileSync } from "node:fs";
import { TextReader, Uint8ArrayReader, Uint8ArrayWriter, ZipReader, ZipWriter } from "@zip.js/zip.js";
import { expect, test } from "vitest";
import { type ContributionTerms, checkFile } from "../../src/data/check.ts";
import type { Options } from "../../src/data/options.ts";
import { type RawColumn, rawAt } from "../../src/data/rows.ts";
import type { Column, Table } from "../../src/data/table.ts";
import { formValue, valueText } from "../../src/data/values.ts";
import { type ColumnLayout, camelCase, columnOf, optionsOf, VECTORS, vectors } from "./vectors.ts";

interface Layout {
  columns: ColumnLayout[];
  partition_by: string[];
  primary_key: string[];
  site_column: string;
}

interface Case {
  title: string;
  table: string;
  text?: (string | [string, number])[];
  hex?: string;
  workbook?: string;
  options?: object;
  site?: string;
  padding?: number;
  rows?: (string | null)[][];
  count?: number;
  footer?: number[];
  partitions?: unknown[];
  refused?: string;
  remedy?: string;
  cells?: [number, string, string][];
}

const { tables, cases } = vectors<{ tables: Record<string, Layout>; cases: Case[] }>("files.json");

function tableOf(name: string): Table {
  const { columns, partition_by, primary_key, site_column } = tables[name] as Layout;
  return {
    name,
    columns: columns.map(columnOf),
    partitionBy: partition_by,
    primaryKey: primary_key,
    siteColumn: site_column,
  };
}

function workbook(name: string): Uint8Array<ArrayBuffer> {
  return new Uint8Array(readFileSync(new URL(`workbooks/${name}`, VECTORS)));
}

function fileOf({ workbook: name, hex = "", text = [] }: Case): File {
  if (name) return new File([workbook(name)], name);
  const parts = text.map((part) => (typeof part === "string" ? part : part[0].repeat(part[1])));
  return new File([Buffer.from(hex, "hex"), ...parts], "t.csv");
}

function checkText(text: string, table: string, options?: Options, terms?: ContributionTerms) {
  return checkFile(new File([text], "t.csv"), tableOf(table), options, terms);
}

/** A valid workbook, with one change to its sheet's XML. */
async function edited(from: string, to: string): Promise<Uint8Array<ArrayBuffer>> {
  const writer = new ZipWriter(new Uint8ArrayWriter(), { useWebWorkers: false, zip64: false, level: 1 });
  for (const entry of await new ZipReader(new Uint8ArrayReader(workbook("bare.xlsx"))).getEntries()) {
    const xml = entry.directory ? "" : Buffer.from(await entry.arrayBuffer()).toString();
    await writer.add(
      entry.filename,
      new TextReader(entry.filename.includes("sheet1") ? xml.replace(from, to) : xml),
    );
  }
  return writer.close();
}

function checkWorkbook(content: Uint8Array<ArrayBuffer>) {
  return checkFile(new File([content], "t.xlsx"), tableOf("optional"));
}

function refusal(words: string) {
  return { ok: false, message: expect.stringContaining(words) };
}

test.each(cases)("$title", { timeout: 30_000 }, async (given) => {
  const table = tableOf(given.table);
  const site = given.site ? (formValue(table.columns[0] as Column, given.site) as bigint) : undefined;
  const terms = { site, fixedPadding: given.padding };
  const found = structuredClone(await checkFile(fileOf(given), table, optionsOf(given.options), terms));
  if (!found.ok) {
    expect(given.rows, found.message).toBeUndefined();
    expect(found.message).toContain(given.refused ?? "");
    const cells = found.faults.flatMap((x) => x.places.map((place) => [place, x.column, x.problem] as const));
    const expected = (given.cells ?? []).map(([place, name, words]) => [
      place,
      name,
      expect.stringContaining(words),
    ]);
    expect(cells.sort((a, b) => a[0] - b[0])).toEqual(expected);
    const remedies = [found, ...found.faults].map(({ remedy }) => remedy?.option);
    if (given.remedy) expect(remedies).toContain(camelCase(given.remedy));
    return;
  }
  const rows = Array.from({ length: Math.min(found.rows.count, 10) }, (_, row) =>
    table.columns.map((x, i) => valueText(rawAt(x, found.rows.columns[i] as RawColumn, row), x.type)),
  );
  expect([rows, found.rows.count, found.footer]).toEqual([
    given.rows,
    given.count ?? rows.length,
    given.footer,
  ]);
  const types = table.columns.filter(({ name }) => table.partitionBy.includes(name)).map(({ type }) => type);
  const shown = found.partitions.map(({ key, size }) => [
    types.map((x, i) => valueText(key[i] ?? null, x)),
    size,
  ]);
  if (given.partitions) expect(shown).toEqual(given.partitions);
});

test("a refusal has all that is needed to map the columns", async () => {
  const text = "Export\nNr;Fullnames;Kosten\n1;Zoë;1,5\n2;;3\n";
  expect(await checkText(text, "people")).toMatchObject({
    remedy: { option: "columns" },
    header: 2,
    headers: ["Nr", "Fullnames", "Kosten"],
    samples: [["1", "2"], ["Zoë"], ["1,5", "3"]],
  });
  expect(await checkText(text, "people", { columns: { Nr: "id" } })).toMatchObject({
    mapping: { id: "Nr", full_name: null, cost: null },
    suggestions: { full_name: "Fullnames" },
    ignored: ["Fullnames", "Kosten"],
  });
});

test("each format that an ambiguous date offers settles it", async () => {
  const found = await checkText("day\n03.04.2024\n", "days");
  const choices = ["%d.%m.%Y", "%m.%d.%Y"];
  expect(found).toMatchObject({
    faults: [{ cells: ["03.04.2024"], remedy: { option: "dateFormat", choices } }],
  });
  const results = await Promise.all(
    choices.map((dateFormat) => checkText("day\n03.04.2024\n", "days", { dateFormat })),
  );
  expect(results).toMatchObject([
    { summaries: [{ least: "2024-04-03" }] },
    { summaries: [{ least: "2024-03-04" }] },
  ]);
});

test("columns are summarised, and surplus rows counted", async () => {
  const unit = { columns: ["a"], maxRows: 2 };
  expect(await checkText("a,b\n-1,x\n-1,y\n-1,\n11,x\n,x\n", "optional", {}, { unit })).toMatchObject({
    surplusRows: 2,
    summaries: [
      { values: 4, nulls: 1, distinct: 2, least: "-1", greatest: "11", mean: 2 },
      { values: 4, nulls: 1, distinct: 2, least: "x", greatest: "y" },
    ],
  });
});

test("a repeated key is told by its lines", async () => {
  expect(await checkText("Title\nid,week\n7,1\n\n7,2\n", "keyed")).toMatchObject(
    refusal("Lines 3 and 5 have"),
  );
});

test.each<[Options, string]>([
  [{ dateFormat: "%d/%m" }, "one year"],
  [{ dateFormat: "%j %Y" }, "It may use"],
  [{ timezone: "America/Atlantis" }, "A time zone is"],
  [{ encoding: "latin-1" }, "does not read the encoding"],
  [{ delimiter: '"' }, "A delimiter is"],
  [{ header: 0 }, "from 1"],
  [{ columns: { x: "week" } }, "has no column 'week'"],
])("the option %j is refused", async (options, words) => {
  expect(await checkText("day\n2024-04-13\n", "days", options)).toMatchObject(refusal(words));
});

test("a site without a name, and formats that only Python reads, are refused", async () => {
  expect(await checkText("a\n1\n", "sites")).toMatchObject(refusal("has no name"));
  for (const [name, words] of [
    ["t.csv.gz", "only CSV and .xlsx"],
    ["t.XLS", "Save it again as .xlsx"],
  ] as const) {
    expect(await checkFile(new File(["a,b\n1,x\n"], name), tableOf("optional"))).toMatchObject(
      refusal(words),
    );
  }
});

test.each([
  ["<v>1E0</v>", "<v>1&#48;</v>"],
  ["<v>1E0</v>", "<v>1</v><f>A1</f>"],
  ["<v>b</v>", "<v><![CDATA[b]]></v>"],
  ["<v>0</v>", "<v>9</v>"],
  ["<worksheet", '<!DOCTYPE x [<!ENTITY a "b">]><worksheet'],
  ["<worksheet", '<?xml version="1.0" encoding="ISO-8859-1"?><worksheet'],
  ["</worksheet>", ""],
  ["<sheetData>", `${"<x>".repeat(101)}${"</x>".repeat(101)}<sheetData>`],
])("a workbook with %s as %s is refused", async (from, to) => {
  expect(await checkWorkbook(await edited(from, from))).toMatchObject({ ok: true });
  expect(await checkWorkbook(await edited(from, to))).toMatchObject(refusal("is damaged"));
});

test("a workbook cannot unpack to more than it says, or than the limit", async () => {
  const content = await edited("<sheetData>", `${" ".repeat(2 ** 20)}<sheetData>`);
  expect(await checkWorkbook(content)).toMatchObject({ ok: true });
  const lastSize = Buffer.from(content).lastIndexOf("PK\x01\x02") + 24;
  for (const [size, words] of [
    [1000, "is damaged"],
    [2 ** 29, "over 256 MiB"],
  ] as const) {
    new DataView(content.buffer).setUint32(lastSize, size, true);
    expect(await checkWorkbook(content)).toMatchObject(refusal(words));
  }
});

test("a file past the limit is refused unread", async () => {
  const file = new File(new Array(129).fill(new Blob([new Uint8Array(2 ** 20)])), "t.csv");
  expect(await checkFile(file, tableOf("optional"))).toMatchObject(refusal("over 128 MiB"));
});
