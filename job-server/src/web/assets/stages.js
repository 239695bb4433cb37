// Stages, as a table and as cards, with their plots.

import { bar, count, duration, html, show, svg, table } from "./common.js";

const [PLOT_WIDTH, PLOT_HEIGHT, FEWEST_STEPS] = [96, 22, 20];
const STAGE_COLOURS = 8;

function plot(points = []) {
  const [top, steps] = [Math.max(...points) || 1, Math.max(points.length - 1, FEWEST_STEPS)];
  const place = (value, index) => `${((index / steps) * PLOT_WIDTH).toFixed(1)},${((1 - value / top) * (PLOT_HEIGHT - 3) + 2).toFixed(1)}`;
  const hint = svg("title", {}, `The last ${points.length} seconds. The top is ${count(Math.max(0, ...points))}.`);
  return svg("svg", { class: "plot", width: PLOT_WIDTH, height: PLOT_HEIGHT }, hint, svg("polyline", { points: points.map(place).join(" ") }));
}

const plotted = (points, text) => html("span", { class: "plotted" }, text, plot(points));
export const colour = (id) => `colour${id % STAGE_COLOURS}`;
const chip = (stage) => html("span", { class: `chip ${colour(stage.id)}` }, stage.id);
const runsIn = ({ kind, language, transforms }) =>
  `${kind} in ${language ?? "the server"}${transforms.length > 1 ? `, ${transforms.length} steps fused` : ""}`;

function progress(stage) {
  if (stage.is_done) return "done";
  return stage.progress == null ? "unbounded" : bar(stage.progress);
}

const MEASURES = [
  ["Progress", progress, "tight"],
  ["Elements", (stage) => count(stage.elements), "number"],
  ["Throughput", (stage) => plotted(stage.plots?.elements_per_second, `${count(stage.elements_per_second)}/s`), "number"],
  ["Backlog", (stage) => plotted(stage.plots?.backlog_elements, count(stage.backlog_elements)), "number"],
  ["Watermark lag", (stage) => stage.lag_seconds != null && plotted(stage.plots?.lag_seconds, duration(stage.lag_seconds)), "number"],
  ["Busy", (stage) => duration(stage.busy_seconds), "number"],
];

const remarks = (stage) => [
  stage.hold && `Watermark: ${stage.hold.text}.`,
  stage.is_held_back && "Paused until later stages catch up.",
  stage.hot_key && `The key ${stage.hot_key.key} has ${Math.floor(stage.hot_key.share * 100)}% of the input.`,
].filter(Boolean).map((text) => html("div", { class: "faint" }, text));

export function stageCard(stage) {
  const measures = MEASURES.map(([head, cell]) => [head, cell(stage)]).filter(([, value]) => value);
  return html(
    "div",
    { class: "stage" },
    html("h3", {}, chip(stage), ` ${stage.name}`),
    html("div", { class: "faint" }, runsIn(stage)),
    html("dl", {}, measures.map(([head, value]) => [html("dt", {}, head), html("dd", {}, value)])),
    remarks(stage),
  );
}

export const doesWork = (stage) => stage.language != null || stage.kind === "group";

export function stagesTab(element) {
  const name = (stage) => [
    html("div", { title: stage.transforms.join("\n") }, stage.name),
    html("div", { class: "faint" }, runsIn(stage)),
    remarks(stage),
  ];
  const columns = [["Stage", chip], ["Starts at", name, "name"], ...MEASURES];
  return ({ execution }) => show(element, table(columns, execution?.stages.filter(doesWork) ?? [], "This job tells nothing of its stages."));
}
