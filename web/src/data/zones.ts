/** Time zones, by the browser's own tables. All times and offsets are in microseconds. */

import { DAY_MICROSECONDS, DAY_MILLISECONDS, fromWallTime } from "./calendar.ts";
import { FileRefusal } from "./refusal.ts";

export const deviceZone = (): string => new Intl.DateTimeFormat().resolvedOptions().timeZone;

export class Zone {
  readonly #format: Intl.DateTimeFormat;
  /** Asking the browser is slow, so the offset at each midnight in UTC is kept. */
  readonly #midnights = new Map<number, bigint>();

  constructor(readonly name: string) {
    try {
      this.#format = new Intl.DateTimeFormat("en", { timeZone: name, timeZoneName: "longOffset" });
    } catch {
      throw new FileRefusal("A time zone is a name such as UTC or Europe/Berlin.", { option: "timezone" });
    }
  }

  /** What the zone's clocks showed at this instant. */
  wallTime(instant: bigint): bigint {
    const { day, micro } = fromWallTime(instant);
    const [before, after] = [this.#atMidnight(day), this.#atMidnight(day + 1)];
    return instant + (before === after ? before : this.#offset(day, micro));
  }

  /** When its clocks showed this time: once, or never or twice where they were changed. */
  instants(time: bigint): bigint[] {
    const day = Number(time / DAY_MICROSECONDS);
    const offsets = new Set([this.#atMidnight(day - 2), this.#atMidnight(day + 2)]);
    return [...offsets].map((offset) => time - offset).filter((instant) => this.wallTime(instant) === time);
  }

  #atMidnight(day: number): bigint {
    const offset = this.#midnights.get(day) ?? this.#offset(day, 0);
    this.#midnights.set(day, offset);
    return offset;
  }

  #offset(day: number, micro: number): bigint {
    const text = this.#format.format(day * DAY_MILLISECONDS + Math.floor(micro / 1000));
    const [, sign, hours = 0, minutes = 0, seconds = 0] = /GMT(\D)(\d+):(\d+)(?::(\d+))?/.exec(text) ?? [];
    const size = BigInt((Number(hours) * 60 + Number(minutes)) * 60 + Number(seconds)) * 1_000_000n;
    return sign === "+" ? size : -size;
  }
}
