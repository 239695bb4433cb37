// Building elements, fetching and formatting. Strings only ever become text nodes.

const POLL_MILLIS = 2000;

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child != null && child !== false)
    .map((child) => (child instanceof Node ? child : new Text(child)));

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function patch(node, fresh) {
  if (node.nodeName !== fresh.nodeName) return node.replaceWith(fresh);
  if (node.nodeType === Node.TEXT_NODE) return node.data === fresh.data || (node.data = fresh.data);
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  node.onclick = fresh.onclick;
  show(node, [...fresh.childNodes]);
}

/** Changes only what differs, so that a refresh spoils no click, selection or scroll position. */
export function show(element, ...children) {
  const [old, fresh] = [[...element.childNodes], nodes(children)];
  fresh.forEach((node, index) => (old[index] ? patch(old[index], node) : element.append(node)));
  old.slice(fresh.length).forEach((node) => node.remove());
}

/** Each column is a heading, a function from row to cell, and perhaps a class. */
export function table(columns, rows, whenEmpty) {
  if (!rows.length) return html("p", { class: "empty" }, whenEmpty);
  const heads = columns.map(([head, , kind]) => html("th", { class: kind }, head));
  const cells = (row) => columns.map(([, cell, kind]) => html("td", { class: kind }, cell(row)));
  return html("table", {}, html("tr", {}, heads), rows.map((row) => html("tr", {}, cells(row))));
}

export async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export function complain(error) {
  document.getElementById("trouble").textContent = error?.message ?? "";
}

/** Calls `refresh` now and then, while the page is in view, until it returns false or `signal` aborts. */
export async function poll(signal, refresh) {
  while (!signal.aborted) {
    try {
      const goesOn = document.hidden || (await refresh());
      complain(null);
      if (goesOn === false) return;
    } catch (error) {
      if (!signal.aborted) complain(error);
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLIS));
  }
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
export const count = (number) => compact.format(number);
export const percent = (share) => `${Math.floor(share * 100)}%`;
export const state = (job) => html("span", { class: `state ${job.state}` }, job.state);
export const bar = (share) => html("span", { class: "bar" }, html("progress", { value: share }), percent(share));

export function duration(seconds) {
  const [days, hours, minutes, rest] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  if (days) return `${days}d ${hours}h`;
  if (hours) return `${hours}h ${minutes}m`;
  if (minutes) return `${minutes}m ${rest}s`;
  return seconds < 9.95 ? `${seconds.toFixed(1)}s` : `${Math.max(rest, 10)}s`;
}
