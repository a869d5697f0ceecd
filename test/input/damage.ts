// Generators that damage good input, since wholly random text rarely gets past a parser's first check.
import fc from "fast-check";
import { expect } from "vitest";
import { setField } from "../../src/kube/model/fields.ts";

/** `runs` is for the default suite. */
export const settings = (runs: number) => ({
  seed: Number(process.env.ZEA_TEST_FUZZ_SEED ?? 1),
  numRuns: runs * Number(process.env.ZEA_TEST_FUZZ_FACTOR ?? 1),
});

export const INHERITED = ["__proto__", "constructor", "toString", "valueOf", "hasOwnProperty", "length"];
const WORDS = [...INHERITED, "", "-1", "1e999999999", "9".repeat(400), "NaN", "null", "\0", "\ud800", "é", "$&", "%"];
const piece = fc.constantFrom(...WORDS, ..." \t\r\n\"'\\/:;,.=!<>()[]{}&*#|@-");

const VALUES = [
  ...["null", "true", "0", "-1", "1.5", "1e308", "[]", "{}", "[null]", "[[]]", "[{}]", '["a"]'],
  ...['{"toString":1}', '{"__proto__":{"polluted":1}}', '{"constructor":{"prototype":{"polluted":1}}}'],
  ...WORDS.map((word) => JSON.stringify(word)),
];

/** With it, damage is a piece of the sample repeated to this many characters, and a reader gets a second of CPU. */
const STRETCH = Number(process.env.ZEA_TEST_FUZZ_STRETCH ?? 0);

function stretchedText(samples: string[]) {
  const parts = [fc.constantFrom(...samples), fc.nat(), fc.constantFrom(1, 2, 3, 8, 20), fc.option(piece, { freq: 2 })];
  return fc.noBias(fc.noShrink(fc.tuple(...parts, fc.boolean()))).map(([sample, seed, length, other, isCut]) => {
    const at = seed % sample.length;
    const unit = other || sample.slice(at, at + length);
    return sample.slice(0, at) + unit.repeat(STRETCH / unit.length) + (isCut ? "!" : sample.slice(at));
  });
}

/** One of `samples` with up to three stretches replaced. */
export function damagedText(...samples: string[]) {
  if (STRETCH) return stretchedText(samples);
  const edit = fc.tuple(fc.noBias(fc.nat()), fc.constantFrom(0, 1, 3, 10, 1e9), piece);
  return fc.tuple(fc.constantFrom(...samples), fc.array(edit, { minLength: 1, maxLength: 3 })).map(([sample, edits]) =>
    edits.reduce((text, [seed, length, put]) => {
      const at = seed % (text.length + 1);
      return text.slice(0, at) + put + text.slice(at + length);
    }, sample),
  );
}

const placesIn = (value) =>
  typeof value === "object" && value !== null
    ? Object.keys(value).flatMap((key) => [[value, key], ...placesIn(value[key])])
    : [];

/** One of `samples` as JSON text, with up to two values replaced, removed or put under an inherited name. */
export function damagedJson(...samples: unknown[]) {
  const change = fc.oneof(
    { arbitrary: fc.record({ value: fc.constantFrom(...VALUES) }), weight: 3 },
    fc.record({ name: fc.constantFrom(undefined, ...INHERITED) }),
  );
  const edits = fc.array(fc.tuple(fc.noBias(fc.nat()), change), { minLength: 1, maxLength: 2 });
  return fc.tuple(fc.constantFrom(...samples.map((sample) => JSON.stringify(sample))), edits).map(([text, all]) => {
    const holder = { root: JSON.parse(text) };
    for (const [seed, { value, name }] of all) {
      const places = placesIn(holder);
      const [parent, key] = places[seed % places.length];
      const moved = value ? JSON.parse(value) : parent[key];
      if (parent === holder || Array.isArray(parent)) parent[key] = value ? moved : null;
      else {
        delete parent[key];
        if (value || name) setField(parent, name ?? key, moved);
      }
    }
    return JSON.stringify(holder.root);
  });
}

export const either = (sample) => fc.oneof(damagedJson(sample), damagedText(JSON.stringify(sample)));

const inherited = () => Object.getOwnPropertyNames(Object.prototype).join();
const PRISTINE = inherited();

/** `read` gives a value, or throws an error whose message matches `refusal`. Without `refusal` it may not throw. */
export async function expectSurvives(input, read, runs: number, refusal?: RegExp) {
  const property = fc.asyncProperty(input, async (text) => {
    const before = process.cpuUsage();
    try {
      await read(text);
    } catch (error) {
      if (!refusal?.test(error.message) || error instanceof TypeError || error instanceof RangeError) throw error;
    }
    if (STRETCH) expect(process.cpuUsage(before).user, "microseconds of CPU").toBeLessThan(1e6);
  });
  await fc.assert(property, settings(runs));
  expect(inherited()).toBe(PRISTINE);
}
