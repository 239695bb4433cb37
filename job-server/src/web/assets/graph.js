// The pipeline as a graph. The server places the boxes, and each status fills in their figures.

import { complain, count, duration, html, request, show, svg } from "./common.js";
import { colour, doesWork, stageCard } from "./stages.js";

const [LABEL_CHARACTERS, MOST_STRIPES, MOST_CARDS] = [24, 12, 12];
const [LEAST_FITTED_ZOOM, ZOOM_STEP] = [0.68, 1.25];
const MARGIN = 200;

const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function arrow(points) {
  const [first, ...rest] = points;
  const towards = (point, index) => {
    const next = rest[index + 1];
    return next ? `Q${point} ${(point[0] + next[0]) / 2},${(point[1] + next[1]) / 2}` : `L${point}`;
  };
  return svg("path", { class: "edge", d: `M${first}${rest.map(towards).join("")}`, "marker-end": "url(#tip)" });
}

function stagesOf(transform, { execution }) {
  return transform.stages.map((id) => execution.stages[id]).filter(doesWork);
}

function figures(transform, stages, { execution }) {
  const languages = [...new Set(stages.map((stage) => stage.language).filter(Boolean))].join("+");
  const place = stages.length === 1 ? `stage ${stages[0].id}` : stages.length > 1 && `${stages.length} stages`;
  const amounts = [
    transform.elements_out != null && `${count(transform.elements_out)} out`,
    transform.seconds >= 0.05 && duration(transform.seconds),
  ];
  return [[place, languages || (execution && "in the server")], amounts].map((parts) => parts.filter(Boolean).join(" · "));
}

export function graphTab(element, path) {
  const open = new Set();
  const [canvas, details] = [html("div", { class: "canvas" }), html("aside")];
  let status, selected, picture, zoom, updaters = [], latestLayout = 0;

  function box({ transform: index, label, x, y, width, height, inside }) {
    const { name, is_composite } = status.transforms[index];
    const choose = () => {
      selected = index;
      if (is_composite) return unfold(() => open.delete(index) || open.add(index));
      update();
    };
    const [stripes, place, amounts] = [svg("g"), svg("text", { class: "figures", x: 14, y: 42 }), svg("text", { class: "figures", x: width - 8, y: 42, "text-anchor": "end" })];
    const face = svg(
      "g",
      { tabindex: 0, role: "button", "aria-label": name, onclick: choose, onkeydown: (event) => void (event.key === "Enter" && choose()) },
      svg("title", {}, name),
      svg("rect", { width, height, rx: 6 }),
      svg("text", { class: "label", x: 14, y: 22 }, clip(label, LABEL_CHARACTERS)),
      is_composite && svg("text", { class: "fold", x: width - 18, y: 22 }, inside ? "−" : "+"),
      !inside && [stripes, place, amounts],
    );
    updaters.push((atFault) => {
      const transform = status.transforms[index];
      const stages = stagesOf(transform, status);
      const isAtFault = atFault.some((other) => other === name || other.startsWith(`${name}/`));
      const classes = ["box", inside && "open", index === selected && "selected", isAtFault && !inside && "fault"].filter(Boolean).join(" ");
      if (face.getAttribute("class") !== classes) face.setAttribute("class", classes);
      const shown = stages.slice(0, MOST_STRIPES);
      const stripe = (stage, at) => svg("rect", { class: colour(stage.id), x: 3, y: 4 + (at * (height - 8)) / shown.length, width: 5, height: (height - 8) / shown.length });
      show(stripes, shown.map(stripe));
      figures(transform, stages, status).forEach((text, at) => show([place, amounts][at], text));
    });
    return svg("g", { transform: `translate(${x} ${y})` }, face, inside && drawing(inside));
  }

  const drawing = ({ boxes, edges }) => [edges.map(arrow), boxes.map(box)];

  async function layOut() {
    const ticket = ++latestLayout;
    const layout = await request(`${path}/graph?open=${[...open]}`).catch((error) => show(canvas, html("p", { class: "empty" }, error.message)));
    if (!layout || ticket !== latestLayout) return;
    updaters = [];
    const tip = svg("marker", { id: "tip", markerWidth: 6, markerHeight: 6, refX: 6, refY: 3, orient: "auto" }, svg("path", { d: "M0,0L6,3L0,6z" }));
    picture = svg("svg", { viewBox: `0 0 ${layout.width} ${layout.height}` }, tip, drawing(layout));
    const { scrollLeft, scrollTop } = canvas;
    canvas.replaceChildren(picture);
    resize(zoom);
    canvas.scrollTo(scrollLeft, scrollTop);
    update();
    // A box that is taller than the view is shown from its title.
    const { left, top, bottom } = (canvas.querySelector(".selected") ?? canvas.querySelector(".box") ?? picture).getBoundingClientRect();
    const view = canvas.getBoundingClientRect();
    if (left < view.left || left > view.right - MARGIN) canvas.scrollBy(left - view.left - MARGIN, 0);
    if (top < view.top || Math.min(bottom, top + MARGIN) > view.bottom) canvas.scrollBy(0, top - view.top - MARGIN);
  }

  /** Without a zoom that the user chose, it fits the width for as long as the text stays readable. */
  function resize(chosen) {
    const { width } = picture.viewBox.baseVal;
    zoom = chosen;
    picture.setAttribute("width", width * (zoom ?? Math.min(1, Math.max(LEAST_FITTED_ZOOM, canvas.clientWidth / width))));
  }

  function unfold(change) {
    change();
    layOut().catch(complain);
  }

  function find(text) {
    selected = status.transforms.findIndex(({ name }) => name.toLowerCase().includes(text.toLowerCase()));
    const found = status.transforms[selected]?.name ?? "";
    unfold(() => status.transforms.forEach(({ name }, index) => found.startsWith(`${name}/`) && open.add(index)));
  }

  function update() {
    const atFault = status.findings.filter((finding) => finding.is_problem).map((finding) => finding.transform);
    const failed = status.transforms.filter(({ name }) => status.error?.includes(`[while running '${name}']`));
    updaters.forEach((updater) => updater([...atFault, ...failed.map(({ name }) => name)]));
    const transform = status.transforms[selected];
    const all = status.execution?.stages.filter(doesWork) ?? [];
    const stages = (transform ? stagesOf(transform, status) : all).toSorted((a, b) => b.busy_seconds - a.busy_seconds);
    show(details, html("h2", {}, transform?.name ?? "The busiest stages"), stages.slice(0, MOST_CARDS).map(stageCard));
  }

  const scale = (factor) => () => picture && resize((picture.width.baseVal.value / picture.viewBox.baseVal.width) * factor);
  const button = (text, onclick) => html("button", { onclick }, text);
  const tools = html(
    "div",
    { class: "tools" },
    html("input", { type: "search", placeholder: "Find a transform", onchange: ({ target }) => target.value && find(target.value) }),
    button("Unfold all", () => unfold(() => status.transforms.forEach((transform, index) => transform.is_composite && open.add(index)))),
    button("Fold all", () => unfold(() => open.clear())),
    button("Zoom out", scale(1 / ZOOM_STEP)),
    button("Zoom in", scale(ZOOM_STEP)),
    html("span", { class: "faint" }, "Steps with one colour are fused into one stage."),
  );
  element.append(tools, canvas, details);

  return (fresh) => {
    status = fresh;
    update();
    return latestLayout === 0 && layOut();
  };
}
