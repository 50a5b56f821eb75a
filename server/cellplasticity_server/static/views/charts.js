// Inline charts for table cells. They are HTML elements, so their labels remain text.

import { h } from "../dom.js";
import { formatPercent } from "../format.js";
import { toAxisPercent } from "../logic/axes.js";

/**
 * Creates the labels at the two ends of an axis.
 * @param {string} minLabel
 * @param {string} maxLabel
 */
export const createAxisLabels = (minLabel, maxLabel) =>
  h("span.cp-axis", {}, h("span", {}, minLabel), h("span", {}, maxLabel));

/**
 * Creates a point estimate with its confidence interval. An axis with a negative minimum gets a line at zero.
 * @param {Api.Statistic} estimate
 * @param {{ci_low: Api.Statistic, ci_high: Api.Statistic}} interval
 * @param {{min: number, max: number}} axis
 */
export function createIntervalChart(estimate, { ci_low: lowerBound, ci_high: upperBound }, axis) {
  const rangeStyle = {
    left: toAxisPercent(lowerBound, axis),
    right: `calc(100% - ${toAxisPercent(upperBound, axis)})`,
  };
  return h(
    "span.cp-interval",
    { "aria-hidden": true },
    axis.min < 0 && h("i.cp-zero", { style: { left: toAxisPercent(0, axis) } }),
    lowerBound !== null && h("i.cp-range", { style: rangeStyle }),
    estimate !== null && h("i.cp-point", { style: { left: toAxisPercent(estimate, axis) } }),
  );
}

/**
 * Creates two labelled bars for a fraction before and after a perturbation.
 * @param {Api.Statistic} before
 * @param {Api.Statistic} after
 * @param {number} axisLimit
 */
export function createBeforeAfterBars(before, after, axisLimit) {
  const bars = Object.entries({ before, after }).map(([phase, value]) => {
    const width = `calc(${(value ?? 0) / axisLimit} * (100% - 38px))`;
    return h("span.cp-bar", {}, h(`i.cp-${phase}`, { style: { width } }), formatPercent(value));
  });
  return h("span.cp-bars", {}, bars);
}

/** Creates the legend of `createBeforeAfterBars`. */
export const createBeforeAfterLegend = () => h("span.cp-key", {}, h("i.cp-before"), "before", h("i.cp-after"), "after");
