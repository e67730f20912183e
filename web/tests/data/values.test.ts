import { expect, test } from "vitest";
import { padded, partitions } from "../../src/data/partitions.ts";
import { rawAt, rowsOf } from "../../src/data/rows.ts";
import { Rules } from "../../src/data/rules.ts";
import type { Column, Table } from "../../src/data/table.ts";
import { formValue, valueText } from "../../src/data/values.ts";
import { type ColumnLayout, camelCase, columnOf, optionsOf, vectors } from "./vectors.ts";

interface Case {
  sql: string;
  column: ColumnLayout;
  options: object;
  cells: { cell: string; value?: string | null; raw?: string | null; refused?: string; remedy?: string }[];
}

const CASES = vectors<{ cases: Case[] }>("values.json").cases;

function column(sql: string, name = "x"): Column {
  return { ...columnOf((CASES.find((x) => x.sql === sql) as Case).column), name };
}

function tableOf(columns: Column[], rest: Partial<Table> = {}): Table {
  return { name: "t", columns, partitionBy: [], primaryKey: [], siteColumn: "", ...rest };
}

test.each(CASES)("$sql $options", (given) => {
  const x = columnOf(given.column);
  for (const { cell, value, raw, refused, remedy } of given.cells) {
    const convert = () => new Rules(x, optionsOf(given.options), true).raw(cell);
    if (refused) {
      const settled = remedy && { remedy: expect.objectContaining({ option: camelCase(remedy) }) };
      expect(convert, cell).toThrow(
        expect.objectContaining({ problem: expect.stringContaining(refused), ...settled }),
      );
      continue;
    }
    const found = convert();
    expect([found === null ? null : String(found), valueText(found, x.type)], cell).toEqual([raw, value]);
    if (value) expect(formValue(x, value)).toBe(found);
    const stored = rowsOf(tableOf([x]), [[x.high], [found], [x.low]]).columns;
    expect(stored.flatMap((out) => [0, 1, 2].map((row) => rawAt(x, out, row)))).toEqual([
      x.high,
      found,
      x.low,
    ]);
  }
});

test("in a form, only an empty answer is NULL", () => {
  expect([formValue(column("INTEGER"), ""), formValue(column("VARCHAR(4)"), "")]).toEqual([null, null]);
  expect(() => formValue(column("INTEGER"), "NA")).toThrow("is not a number");
  expect(formValue(column("BOOLEAN"), false)).toBe(0n);
  expect(formValue(column("DECIMAL(8, 2)"), "1.250", { decimal: "." })).toBe(125n);
});

test("rows take no value that their column cannot hold", () => {
  const table = tableOf([column("UTINYINT NOT NULL CHECK (x <= 120)")]);
  for (const row of [[121n], [-1n], [null], [], [1n, 1n]]) expect(() => rowsOf(table, [row])).toThrow();
});

test("sizes are padded", () => {
  expect([0, 3, 1000, 1025, 1_000_000].map((rows) => padded(rows))).toEqual([1, 4, 1024, 1088, 1015808]);
  expect(() => padded(3, 2)).toThrow("to 2 rows");
});

test("partitions are sorted with NULL last, and their rows by key", () => {
  const columns = [column("INTEGER", "week"), column("BIGINT", "id")];
  const table = tableOf(columns, { partitionBy: ["week"], primaryKey: ["id"] });
  const rows = rowsOf(table, [
    [null, 1n],
    [256n, 256n],
    [-1n, 2n],
    [256n, -5n],
    [256n, 3n],
  ]);
  expect(partitions(table, rows).map(({ key, size, rows }) => [key, size, [...rows]])).toEqual([
    [[-1n], 1, [2]],
    [[256n], 4, [3, 4, 1]],
    [[null], 1, [0]],
  ]);
  expect(partitions(table, rowsOf(table, []))).toEqual([]);
});

test("a TIMESTAMP is converted to no zone but UTC", () => {
  const rules = new Rules(column("TIMESTAMP"), { timezone: "America/Vancouver" }, true);
  expect(() => rules.raw("2024-04-13 14:30Z")).toThrow("has a UTC offset");
});
