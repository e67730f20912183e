import { hexToBytes } from "@noble/hashes/utils.js";
import { clockText, fromWallTime, momentText } from "./calendar.ts";
import type { SqlType } from "./table.ts";

/** The value whose raw form this is, as text that converts to it again. */
export function rawText(raw: bigint, type: SqlType): string {
  const hex = (bytes: number) => raw.toString(16).padStart(2 * bytes, "0");
  switch (type.kind) {
    case "BOOLEAN":
      return String(raw !== 0n);
    case "INTEGER":
    case "DECIMAL": {
      const digits = String(raw < 0n ? -raw : raw).padStart(type.scale + 1, "0");
      const point = digits.length - type.scale;
      return `${raw < 0n ? "-" : ""}${digits.slice(0, point)}${type.scale ? "." : ""}${digits.slice(point)}`;
    }
    case "DOUBLE":
      return String(new Float64Array(BigUint64Array.of(raw).buffer)[0]);
    case "DATE":
      return momentText({ day: Number(raw), micro: 0, nanoseconds: 0 }, false);
    case "TIMESTAMP":
      return momentText(fromWallTime(raw), true);
    case "TIMESTAMPTZ":
      return `${momentText(fromWallTime(raw), true)}+00:00`;
    case "TIME":
      return clockText(fromWallTime(raw));
    case "ENUM":
      return type.labels[Number(raw)] as string;
    case "VARCHAR": {
      const bytes = hexToBytes(hex(type.size));
      const used = bytes.subarray(0, bytes.findLastIndex(Boolean) + 1);
      return new TextDecoder("utf-8", { ignoreBOM: true }).decode(used);
    }
    case "BINARY":
      return hex(type.size);
    case "UUID":
      return hex(16).replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  }
}
