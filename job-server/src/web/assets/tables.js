// The tabs that are little more than a table.

import { complain, count, duration, html, request, show, table } from "./common.js";

const tabOf = (columns, rowsOf, whenEmpty) => (element) => (status) =>
  show(element, table(columns, rowsOf(status), whenEmpty(status)));

export const metricsTab = tabOf(
  [
    ["Transform", (metric) => metric.transform, "name"],
    ["Namespace", (metric) => metric.namespace, "name"],
    ["Name", (metric) => metric.name, "name"],
    ["Kind", (metric) => metric.kind],
    ["Value", (metric) => metric.text, "name"],
    ["Committed", (metric) => metric.committed, "number"],
  ],
  (status) => status.metrics,
  () => "The job has reported no metrics of its own.",
);

export const optionsTab = tabOf(
  [
    ["Option", ([name]) => name, "tight"],
    ["Value", ([, value]) => html("code", {}, value), "wide"],
  ],
  (status) => Object.entries(status.options),
  () => "The job has no options.",
);

export const samplesTab = tabOf(
  [
    ["Transform", (sample) => sample.transform, "name"],
    ["", (sample) => (sample.has_failed ? html("span", { class: "bad" }, "failed on") : "put out"), "tight"],
    ["Element", (sample) => html("code", {}, sample.element), "wide"],
  ],
  ({ execution }) => (execution?.samples ?? []).toSorted((a, b) => b.has_failed - a.has_failed || a.transform.localeCompare(b.transform)),
  ({ execution }) =>
    execution?.is_sampling ? "No worker has sent a sample." : "To see elements here, submit with --experiments=enable_data_sampling.",
);

export function workersTab(element, path) {
  const [list, stacks] = [html("div"), html("div", { class: "stacks" })];
  element.append(list, stacks);
  async function dump(name) {
    const { text } = await request(`${path}/stacks/${encodeURIComponent(name)}`);
    show(stacks, html("h2", {}, `Stacks of ${name} at ${new Date().toLocaleTimeString()}`), html("pre", {}, text));
  }
  return ({ execution }) => {
    const columns = [
      ["Worker", (worker) => worker.name, "tight"],
      ["Language", (worker) => worker.language],
      ["Environment", (worker) => worker.environment],
      ["Age", (worker) => duration(worker.seconds), "number"],
      ["Bundles", (worker) => count(worker.bundles), "number"],
      ["Running", (worker) => worker.running_stages.map((id) => html("div", {}, execution.stages[id].name)), "wide"],
      ["", (worker) => html("button", { onclick: () => dump(worker.name).catch(complain) }, "Stacks")],
    ];
    show(list, table(columns, execution?.workers ?? [], "No worker is connected."));
  };
}
