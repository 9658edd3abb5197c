// Line charts of rates and backlog.

/** @import { Point } from "../lib/history.js" */
/** @import { LengthDetails, Rates } from "../types.js" */
import { h, svg } from "../lib/dom.js";
import { formatCompact, formatCount, formatRate, formatDuration } from "../lib/format.js";
import { TIME_RANGES, getSelectedRange, selectRange, toLengthPoints, toRatePoints } from "../lib/history.js";
import { renderCard } from "./parts.js";

const MIN_WINDOW_MS = 60_000;

/**
 * Renders a response to a request with the parameters of `getHistoryQuery`.
 * @param {LengthDetails} lengths
 * @param {Rates} rates
 */
export function renderCharts(lengths, rates) {
  const rateSeries = {
    published: toRatePoints(rates.publish_details),
    delivered: toRatePoints(rates.deliver_get_details),
    acked: toRatePoints(rates.ack_details),
  };
  const lengthSeries = {
    ready: toLengthPoints(lengths.messages_ready_details),
    unacked: toLengthPoints(lengths.messages_unacknowledged_details),
    delayed: toLengthPoints(lengths.messages_delayed_details),
  };
  return [
    renderCard("Message rates", renderChart(rateSeries, formatRate), renderRangeSelector()),
    renderCard("Backlog", renderChart(lengthSeries, formatCount), renderRangeSelector()),
  ];
}

function renderRangeSelector() {
  const buttons = TIME_RANGES.map((range) =>
    h(
      "button",
      {
        type: "button",
        "aria-pressed": String(range === getSelectedRange()),
        onclick: () => selectRange(range),
      },
      range.label,
    ),
  );
  return h("div", { class: "time-ranges", role: "group", "aria-label": "Time range" }, buttons);
}

/**
 * @param {Record<string, Point[]>} pointsByName Each series has the same timestamps, newest first.
 * @param {(value: number) => string} format
 */
function renderChart(pointsByName, format) {
  const series = Object.entries(pointsByName);
  const timestamps = series[0][1].map((point) => point.timestamp);
  const windowMs = Math.max(MIN_WINDOW_MS, timestamps[0] - timestamps[timestamps.length - 1]);
  const peak = Math.max(...series.flatMap(([, points]) => points.map((point) => point.value)));
  const axisMax = roundUp(peak);
  const getX = (/** @type {Point} */ point) =>
    (100 - ((timestamps[0] - point.timestamp) / windowMs) * 100).toFixed(2);

  const renderSeries = (/** @type {[string, Point[]]} */ [name, points]) => {
    const path = points.map((point) => `${getX(point)},${(100 - (point.value / axisMax) * 100).toFixed(2)}`);
    return svg(
      "g",
      name,
      svg("path", { class: "area", d: `M100,100 ${path.join(" ")}V100z` }),
      svg("path", { class: "line", d: `M${path.join(" ")}h0` }),
    );
  };
  const label = `The last ${formatDuration(windowMs)}, with a peak of ${format(peak)}`;
  return h(
    "div",
    "chart",
    h(
      "dl",
      "legend",
      series.map(([name, [newest]]) => h("div", name, h("dt", {}, name), h("dd", {}, format(newest.value)))),
    ),
    h(
      "div",
      { class: "scale", "aria-hidden": "true" },
      [axisMax, axisMax / 2, 0].map((value) => h("span", {}, formatCompact(value))),
    ),
    svg(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
      svg("path", { class: "grid", d: "M0,0H100M0,50H100M0,100H100" }),
      series.toReversed().map(renderSeries),
    ),
    h(
      "div",
      { class: "times", "aria-hidden": "true" },
      h("span", {}, `${formatDuration(windowMs)} ago`),
      h("span", {}, "now"),
    ),
  );
}

/**
 * Returns a round axis maximum above `peak`.
 * @param {number} peak
 */
function roundUp(peak) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return unit * ([2, 3, 4, 6, 8].find((step) => step * unit > peak) ?? 10);
}
