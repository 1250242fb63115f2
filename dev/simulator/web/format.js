// Numbers, times and people, as they are shown.

import { h } from "./dom.js";
import { drawEmoji } from "./emoji.js";
import { icon } from "./icons.js";
import { view } from "./store.js";

/** @import { User } from "./types" */

const CLOCK = new Intl.DateTimeFormat(undefined, { hour: "numeric", minute: "2-digit" });
const DAY = new Intl.DateTimeFormat(undefined, { weekday: "long", month: "long", day: "numeric" });

/** @param {string} ts */
export const clock = (ts) => CLOCK.format(Number(ts) * 1000);

/** @param {string} ts */
export function day(ts) {
  const date = new Date(Number(ts) * 1000);
  return date.toDateString() === new Date().toDateString() ? "Today" : DAY.format(date);
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  return minutes < 60
    ? `${minutes}m ${Math.floor(ms / 1000) % 60}s`
    : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1000).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

/**
 * @param {number} amount
 * @param {string} one
 * @param {string} [many]
 */
export const plural = (amount, one, many = `${one}s`) => `${amount} ${amount === 1 ? one : many}`;

/**
 * The one place where markup enters the page. It takes only the server's `html` fields.
 * @param {{ html: string }} text
 * @param {string} [extraClass]
 */
export function prose({ html }, extraClass = "") {
  const element = h("div", { class: `prose ${extraClass}` });
  element.innerHTML = html;
  drawEmoji(element);
  return element;
}

/**
 * @param {User} user
 * @param {string} [extraClass]
 */
export function avatar(user, extraClass = "") {
  const initials = user.name
    .split(" ")
    .map((word) => word[0])
    .join("");
  const element = h(
    "span",
    { class: `avatar ${extraClass}`, "aria-hidden": "true" },
    user.bot ? icon("spark") : initials,
  );
  const hue = [...user.id].reduce((sum, letter) => (sum * 29 + letter.charCodeAt(0)) % 360, 7);
  element.style.setProperty("--hue", String(hue));
  element.classList.toggle("agent", user.id === view.bot);
  return element;
}
