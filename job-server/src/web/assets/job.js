// One job: its state, what is wrong with it, and a tab for each kind of detail.

import { bar, complain, duration, html, poll, request, show, state } from "./common.js";
import { graphTab } from "./graph.js";
import { logsTab } from "./logs.js";
import { stagesTab } from "./stages.js";
import { metricsTab, optionsTab, samplesTab, workersTab } from "./tables.js";

// Each takes its element and the job's path, and returns a function that shows a status.
const TABS = {
  graph: graphTab,
  stages: stagesTab,
  metrics: metricsTab,
  workers: workersTab,
  logs: logsTab,
  samples: samplesTab,
  options: optionsTab,
};
const MOST_FINDINGS = 6;

function findings({ error, findings, execution }) {
  const failedOn = (execution?.samples ?? []).filter((sample) => sample.has_failed);
  const finding = ({ is_problem, kind, text }) =>
    html("li", { class: is_problem && "problem" }, html("b", {}, kind.replace("_", " ")), html("span", {}, text));
  return [
    error &&
      html(
        "section",
        { class: "card error" },
        html("h2", {}, "Why it failed"),
        html("p", { class: "cause" }, error.split("\n").findLast((line) => /^[\w.$]+(Error|Exception)\b/.test(line))),
        failedOn.map((sample) => html("p", {}, `${sample.transform} failed on `, html("code", {}, sample.element))),
        html("pre", {}, error),
      ),
    findings.length > 0 &&
      html(
        "ul",
        { class: "card findings" },
        findings.slice(0, MOST_FINDINGS).map(finding),
        findings.length > MOST_FINDINGS && html("li", {}, `${findings.length - MOST_FINDINGS} more are in gantry status.`),
      ),
  ];
}

/** Returns a function that switches to a tab. */
export function jobPage(main, id, signal) {
  const path = `jobs/${id}`;
  const action = (verb, question) => {
    const act = () => request(`${path}/${verb}`, { method: "POST", headers: { "X-Gantry-Action": verb } }).then(refresh);
    return html("button", { class: verb, hidden: "", onclick: () => confirm(question) && act().catch(complain) }, verb);
  };
  const drain = action("drain", "Stop this job's sources, and finish what they have read?");
  const cancel = action("cancel", "Stop this job at once? What it has not finished is lost.");
  const [title, facts, trouble] = [html("h1"), html("p", { class: "facts" }), html("div")];
  const [links, body] = [html("nav"), html("div")];
  main.replaceChildren(html("div", { class: "head" }, html("div", {}, title, facts), drain, cancel), trouble, links, body);

  const opened = {};
  let status, tab;

  async function refresh() {
    status = await request(path, { signal });
    const { job, execution } = status;
    document.title = `${job.name} · Gantry`;
    show(title, job.name || job.id, " ", state(job));
    const kind = execution && (execution.is_streaming ? "streaming" : "batch");
    const parts = [job.id, kind, `submitted ${new Date(job.submitted).toLocaleString()}`, duration(job.seconds)];
    const flink = execution?.flink?.url;
    const link = flink ? [" · ", html("a", { href: flink, target: "_blank", rel: "noreferrer" }, "Open in Flink")] : [];
    show(facts, parts.filter(Boolean).join(" · "), link, job.progress != null && bar(job.progress));
    cancel.hidden = job.ended != null;
    drain.hidden = job.state !== "RUNNING" || kind === "batch" || Boolean(flink);
    show(trouble, findings(status));
    await tab?.update(status);
    return job.ended == null;
  }

  poll(signal, refresh);
  return (wanted) => {
    const name = Object.hasOwn(TABS, wanted) ? wanted : "graph";
    const link = (other) => html("a", { href: `#/${id}/${other}`, "aria-current": other === name && "page" }, other);
    show(links, Object.keys(TABS).map(link));
    const element = html("section", { class: `card ${name}` });
    tab = opened[name] ??= { element, update: TABS[name](element, path) };
    body.replaceChildren(tab.element);
    if (status) Promise.resolve(tab.update(status)).catch(complain);
  };
}
