// Exact conversions between integers and text with a unit, such as "90 s" or "10 MiB".

/** @typedef {Record<string, number>} Units The factor of each unit, in descending order. */

/** @type {Units} */
export const DURATION_UNITS = { d: 86_400_000, h: 3_600_000, min: 60_000, s: 1000, ms: 1 };

/** @type {Units} */
export const SIZE_UNITS = {
  TiB: 2 ** 40,
  TB: 1e12,
  GiB: 2 ** 30,
  GB: 1e9,
  MiB: 2 ** 20,
  MB: 1e6,
  KiB: 2 ** 10,
  kB: 1e3,
  B: 1,
};

/**
 * Formats `amount` in the largest unit that divides it.
 * @param {number | bigint} amount An integer.
 * @param {Units} units
 */
export function formatQuantity(amount, units) {
  const entries = Object.entries(units);
  const [unit, factor] =
    entries.find(([, factor]) => amount >= factor && BigInt(amount) % BigInt(factor) === 0n) ??
    entries[entries.length - 1];
  return `${BigInt(amount) / BigInt(factor)} ${unit}`;
}

/**
 * Returns `undefined` unless `text` is a number with one of `units`, and equals an integer of the smallest unit.
 * @param {string} text
 * @param {Units} units
 */
export function parseQuantity(text, units) {
  const [, integer, fraction = "", unit] = text.match(/^(\d+)(?:\.(\d+))?\s*([a-z]+)$/i) ?? [];
  const factor = Object.entries(units).find(([name]) => name.toLowerCase() === unit?.toLowerCase())?.[1];
  if (factor === undefined) return undefined;
  const scaled = BigInt(integer + fraction) * BigInt(factor);
  const divisor = 10n ** BigInt(fraction.length);
  return scaled % divisor === 0n ? scaled / divisor : undefined;
}
