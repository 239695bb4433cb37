// A job's log, searched on the server.

import { complain, html, request, show, table } from "./common.js";

const MOST_LINES = 500;
const COLUMNS = [
  ["Time", (line) => new Date(line.time).toLocaleTimeString(), "tight faint"],
  ["Level", (line) => html("span", { class: line.level }, line.level), "tight"],
  ["Message, newest first", (line) => html("pre", {}, line.text), "wide"],
];

export function logsTab(element, path) {
  const again = () => refresh().catch(complain);
  const search = html("input", { type: "search", placeholder: "Search the log", oninput: again });
  const choice = (name) => html("option", { selected: name === "info" && "" }, name);
  const level = html("select", { "aria-label": "Least level", onchange: again }, ["debug", "info", "warning", "error"].map(choice));
  const lines = html("div");
  element.append(html("div", { class: "tools" }, search, level), lines);

  const query = () => `${new URLSearchParams({ search: search.value, level: level.value, last: MOST_LINES })}`;
  async function refresh() {
    const asked = query();
    const logs = await request(`${path}/logs?${asked}`);
    const more = logs.lines.length === MOST_LINES && html("p", { class: "empty" }, "Search for older messages, or use gantry logs.");
    if (asked === query()) show(lines, table(COLUMNS, logs.lines.reverse(), "No messages."), more);
  }
  return refresh;
}
