// The `task_card` and `plan` blocks.

import { disclosure, h } from "./dom.js";
import { prose } from "./format.js";
import { icon } from "./icons.js";

/** @import { Task } from "./types" */

const LABELS = {
  pending: "Pending",
  in_progress: "In progress",
  complete: "Complete",
  error: "Not completed",
};

/** @param {Task["status"]} status */
function mark(status) {
  const glyph = status === "complete" ? icon("check") : status === "error" && icon("close");
  return h("span", { class: `mark ${status}`, role: "img", "aria-label": LABELS[status] }, glyph);
}

/**
 * Draws a task's row. While it is closed, it still shows the first line of its latest news.
 * @param {Task} task
 * @param {string} key
 */
function row(task, key) {
  const news = task.output ?? task.details;
  const text = h(
    "span",
    { class: "task-text" },
    h("span", { class: "task-title" }, task.title),
    news && h("span", { class: "task-news" }, prose(news).textContent),
  );
  const sources = (task.sources ?? []).map(({ url, text }) =>
    h("a", { class: "source", href: url, target: "_blank", rel: "noopener noreferrer" }, text, icon("link")),
  );
  if (!news && sources.length === 0)
    return h("div", { class: "task" }, h("div", { class: "task-line" }, mark(task.status), text));
  const body = h(
    "div",
    { class: "task-body" },
    task.details && prose(task.details),
    task.output && prose(task.output),
    sources.length > 0 && h("div", { class: "row" }, ...sources),
  );
  return disclosure(
    `${key}/${task.task_id}`,
    { class: "task" },
    [mark(task.status), text, icon("chevron")],
    body,
  );
}

/**
 * @param {Task} task
 * @param {string} key
 */
export function taskCard(task, key) {
  return h("div", { class: "task-card", role: "group", "aria-label": "Task" }, row(task, key));
}

/**
 * @param {string} title
 * @param {Task[]} tasks
 * @param {string} key
 */
export function plan(title, tasks, key) {
  const segments = tasks.map((task) => h("span", { class: task.status }));
  const summary = [
    h("span", { class: "plan-title" }, title),
    h("span", { class: "segments" }, ...segments),
    icon("chevron"),
  ];
  const rows = h("ul", {}, ...tasks.map((task) => h("li", {}, row(task, key))));
  return h(
    "div",
    { class: "task-card", role: "group", "aria-label": "Plan" },
    disclosure(key, { class: "plan", open: true }, summary, rows),
  );
}
