/** Damaged files, links, receipts and evidence. */

// biome-ignore-all lint/suspicious/noExplicitAny: the vectors are untyped JSON

import { readFileSync } from "node:fs";
import { Uint8ArrayReader, Uint8ArrayWriter, ZipReader, ZipWriter } from "@zip.js/zip.js";
import { expect, test } from "vitest";
import wire from "../../docs/vectors.json" with { type: "json" };
import { checkFile } from "../src/data/check.ts";
import type { Table } from "../src/data/table.ts";
import { DataError, parseLink, parseReceipt } from "../src/index.ts";
import { Evidence } from "../src/trust/evidence.ts";
import { Hardware } from "../src/trust/hardware.ts";
import { verifyHardware } from "../src/trust/policy.ts";
import { parse } from "../src/trust/record.ts";
import { columnOf, optionsOf, VECTORS, vectors } from "./data/vectors.ts";
import { BINARY, bytesOf, fuzz, latin1, PATIENCE, TEXT } from "./mutation.ts";

const { tables, cases } = vectors<any>("files.json");

async function check(name: string, content: string, { table, options }: any): Promise<void> {
  const { columns, partition_by: partitionBy, primary_key: primaryKey } = tables[table];
  const layout: Table = {
    name: "t",
    columns: columns.map(columnOf),
    partitionBy,
    primaryKey,
    siteColumn: "",
  };
  const found = await checkFile(new File([bytesOf(content)], name), layout, optionsOf(options));
  if (!found.ok) throw new DataError(found.message);
}

test("each text file that the vectors accept", PATIENCE, async () => {
  const sound = cases.filter(
    (each: any) => each.rows && !each.site && each.text?.every((x: any) => typeof x === "string"),
  );
  const samples = sound.map((each: any) => latin1(each.text.join("")));
  await fuzz((text, number) => check("t.csv", text, sound[number]), samples, 400, TEXT);
});

const BOOK = cases.find((each: any) => each.workbook === "1904.xlsx" && each.rows);
const book = readFileSync(new URL("workbooks/1904.xlsx", VECTORS));

test("a workbook's archive", PATIENCE, () =>
  fuzz((content) => check("t.xlsx", content, BOOK), [latin1(book)], 20, BINARY),
);

test.each(["xl/workbook.xml", "xl/worksheets/sheet1.xml", "xl/styles.xml", "xl/_rels/workbook.xml.rels"])(
  "%s in a sound archive",
  PATIENCE,
  async (part) => {
    const parts: Record<string, string> = {};
    for (const entry of await new ZipReader(new Uint8ArrayReader(new Uint8Array(book))).getEntries()) {
      if (!entry.directory) parts[entry.filename] = latin1(new Uint8Array(await entry.arrayBuffer()));
    }
    const read = async (xml: string) => {
      const writer = new ZipWriter(new Uint8ArrayWriter(), { useWebWorkers: false, zip64: false, level: 0 });
      for (const [name, content] of Object.entries({ ...parts, [part]: xml })) {
        await writer.add(name, new Uint8ArrayReader(bytesOf(content)));
      }
      await check("t.xlsx", latin1(await writer.close()), BOOK);
    };
    await fuzz(read, [parts[part] as string], 10, TEXT);
  },
);

test("a link", PATIENCE, () => fuzz(parseLink, [wire.link.url], 100, [..."AZ27#.%\n", "2."]));

test("a receipt", PATIENCE, () => {
  const id = "0".repeat(64);
  const receipt = { format: 1, class_id: id, table: "t", batch: id, rows: 1, repeated: false, salt: id };
  return fuzz(parseReceipt, [JSON.stringify({ ...receipt, nulls: { x: 1 } })], 200, TEXT);
});

const simulated = ["amd", "intel", "aws", "clouds"].flatMap((file) => {
  const { bases, cases } = vectors<any>(`verdicts/${file}.json`);
  const sound = cases.filter((each: any) => each.accepted && !each.edits.length && bases[each.base].evidence);
  return sound.map(({ base }: any) => [base, bases[base]]) as [string, any][];
});

test.each(simulated)("no changed part of evidence changes what it proves: %s", PATIENCE, async (_, base) => {
  const { report, parts = {}, collateral } = base.evidence;
  const all: Record<string, string> = { report, ...parts, ...collateral };
  const judge = async (changed: Record<string, string>) => {
    const some = (like: object) => Object.fromEntries(Object.keys(like).map((key) => [key, changed[key]]));
    const fields = { report: changed.report, parts: some(parts), collateral: some(collateral) };
    const evidence = parse(Evidence, { ...base.evidence, ...fields });
    const claims = await verifyHardware(evidence, parse(Hardware, base.hardware), new Date(base.at));
    return [claims.image, claims.launched, claims.simulated];
  };
  const [truth, names] = [await judge(all), Object.keys(all)];
  const take = async (given: string, number: number) => {
    const hex = Buffer.from(given, "latin1").toString("hex");
    expect(await judge({ ...all, [names[number] as string]: hex })).toEqual(truth);
  };
  const samples = Object.values(all).map((hex) => latin1(Buffer.from(hex, "hex")));
  await fuzz(take, samples, 12, BINARY);
});
