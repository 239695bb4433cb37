// Chooses the page by the address, and has the list of jobs.

import { bar, duration, html, poll, request, show, state, table } from "./common.js";
import { jobPage } from "./job.js";

const main = document.querySelector("main");
const COLUMNS = [
  ["Job", (job) => html("a", { href: `#/${job.id}` }, job.name || job.id), "name"],
  ["State", state],
  ["Progress", (job) => job.progress != null && bar(job.progress)],
  ["Submitted", (job) => new Date(job.submitted).toLocaleString(), "tight"],
  ["Time", (job) => duration(job.seconds), "number"],
  ["Id", (job) => html("code", {}, job.id), "tight"],
  ["Problem", (job) => job.problem, "bad"],
];

function listPage(signal) {
  const list = html("section", { class: "card" });
  document.title = "Jobs · Gantry";
  main.replaceChildren(html("h1", {}, "Jobs"), list);
  poll(signal, async () => {
    const { jobs } = await request("jobs", { signal });
    show(list, table(COLUMNS, jobs, "No job has been submitted yet."));
  });
}

let page;

function route() {
  const [, id = "", tab] = location.hash.split("/");
  if (page?.id !== id) {
    page?.leaving.abort();
    const leaving = new AbortController();
    page = { id, leaving, showTab: id ? jobPage(main, encodeURIComponent(id), leaving.signal) : listPage(leaving.signal) };
  }
  page.showTab?.(tab);
}

addEventListener("hashchange", route);
route();
