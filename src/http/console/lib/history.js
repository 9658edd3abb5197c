// The selected time range of the charts, and the conversion of the broker's samples to chart points.

/** @import { Details } from "../types.js" */
import { refreshAll } from "./poll.js";

/** @typedef {{ label: string, ageSeconds: number, stepSeconds: number }} TimeRange */
/** @typedef {{ timestamp: number, value: number }} Point */

/** @type {TimeRange[]} */
export const TIME_RANGES = [
  { label: "10 min", ageSeconds: 600, stepSeconds: 5 },
  { label: "1 h", ageSeconds: 3600, stepSeconds: 60 },
];

let selectedRange = TIME_RANGES[0];

export function getSelectedRange() {
  return selectedRange;
}

/** @param {TimeRange} range */
export function selectRange(range) {
  selectedRange = range;
  refreshAll();
}

/** Returns the parameters that add the selected range's samples to the overview or a queue. */
export function getHistoryQuery() {
  const age = String(selectedRange.ageSeconds);
  const step = String(selectedRange.stepSeconds);
  return { lengths_age: age, lengths_incr: step, msg_rates_age: age, msg_rates_incr: step };
}

/**
 * Returns a queue length over time, newest first.
 * @param {Details} details
 * @returns {Point[]}
 */
export function toLengthPoints({ samples = [] }) {
  return samples.map(({ timestamp, sample }) => ({ timestamp, value: sample }));
}

/**
 * Returns a counter's current rate, and then its rate in each step before that.
 * @param {Details} details
 * @returns {Point[]}
 */
export function toRatePoints({ rate, samples = [] }) {
  const pastPoints = samples.slice(1).map((older, index) => {
    const { timestamp, sample } = samples[index];
    return { timestamp, value: ((sample - older.sample) * 1000) / (timestamp - older.timestamp) };
  });
  const timestamp = (samples[0]?.timestamp ?? 0) + selectedRange.stepSeconds * 1000;
  return [{ timestamp, value: rate }, ...pastPoints];
}
