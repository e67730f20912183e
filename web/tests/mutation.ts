/** A seeded mutation fuzzer, as in tests/fuzz/mutation.py. COVAULT_FUZZ multiplies the number of rounds. */

import { expect } from "vitest";
import { CovaultError } from "../src/errors.ts";

const EFFORT = Number(process.env.COVAULT_FUZZ ?? 1);
export const PATIENCE = { timeout: 60_000 * EFFORT };

/** Samples and pieces are bytes, held as one character each. */
export const latin1 = (bytes: Uint8Array | string) => Buffer.from(bytes).toString("latin1");
export const bytesOf = (text: string) => new Uint8Array(Buffer.from(text, "latin1"));

export const TEXT = [...'\0\xff\n\r",;.:<>&/- 09', "1e999", "9".repeat(30), "\xed\xa0\x80", "null", "[", "{"];
export const BINARY = [..."\0\x01\x1b\x30\x5b\x7f\x80\x84\x9f\xa1\xc1\xff", "\xff\xff\xff\x7f", "\0\0\0\0"];

/** `parse` must take the samples, and throw nothing but a CovaultError for what is made of them. */
export async function fuzz(
  parse: (given: string, sample: number) => unknown,
  samples: string[],
  rounds: number,
  pieces: string[],
): Promise<void> {
  for (const [number, sample] of samples.entries()) await parse(sample, number);
  let state = 1;
  const below = (end: number) => {
    state = (state * 48271) % 0x7fffffff;
    return state % end;
  };
  const pick = <T>(choices: T[]) => choices[below(choices.length)] as T;
  const mutated = (text: string) => {
    const [at, other, span] = [below(text.length + 1), below(text.length + 1), pick([1, 1, 1, 2, 8])];
    const piece = pick([pick(pieces), pick(pieces), text.slice(other, other + span), ""]);
    return text.slice(0, at) + piece + text.slice(at + pick([0, span, piece.length, piece.length]));
  };
  const crashes = new Map<string, string>();
  let refused = 0;
  for (let round = 0; round < rounds * EFFORT; round++) {
    const number = below(samples.length);
    let given = samples[number] as string;
    for (let changes = pick([1, 1, 1, 2, 4]); changes; changes--) given = mutated(given);
    try {
      await parse(below(20) ? given : given.slice(0, below(given.length + 1)), number);
    } catch (error) {
      if (error instanceof CovaultError) refused++;
      else crashes.set(String(error).slice(0, 40), `${(error as Error).stack} on ${JSON.stringify(given)}`);
    }
  }
  expect([...crashes.values()].map((crash) => crash.slice(0, 1500))).toEqual([]);
  expect(refused).toBeGreaterThan(0);
}
