// Channels, schedules, shortcuts and the choice of person.

import { act, runSchedule } from "./api.js";
import { byId, h, redraw } from "./dom.js";
import { avatar } from "./format.js";
import { icon, iconButton } from "./icons.js";
import { actAs, userOf, view } from "./store.js";
import { toggleTheme } from "./theme.js";

/** @import { Channel } from "./types" */

/** The latest message that each person has had on screen, by channel. @type {Map<string, string>} */
const read = new Map();

export function toggleSidebar() {
  byId("app").classList.toggle("drawer-open");
}

export function closeSidebar() {
  byId("app").classList.remove("drawer-open");
}

/** @param {Channel} channel */
export function channelIcon(channel) {
  if (channel.kind !== "direct") return icon(channel.kind === "public" ? "hash" : "lock");
  return avatar(userOf(channel.members.find((id) => id !== view.user) ?? view.user), "small");
}

/** @param {Channel} channel */
function isUnread({ id, latest }) {
  const key = `${view.user}/${id}`;
  if (id === view.channel || !read.has(key)) read.set(key, latest ?? "");
  return (latest ?? "") > (read.get(key) ?? "");
}

/** @param {Channel} channel */
function channelLink(channel) {
  const current = channel.id === view.channel && "page";
  return h(
    "a",
    {
      class: "nav-item",
      href: `#${channel.id}`,
      "aria-current": current,
      "data-key": channel.id,
      onclick: closeSidebar,
    },
    channelIcon(channel),
    h("span", {}, channel.name),
    isUnread(channel) && h("span", { class: "unread", role: "img", "aria-label": "unread" }),
  );
}

/**
 * @param {import("./icons.js").IconName} picture
 * @param {string} name
 * @param {string} label
 * @param {() => unknown} onclick
 */
function runner(picture, name, label, onclick) {
  const attributes = { type: "button", class: "nav-item", "aria-label": label, "data-key": label, onclick };
  return h("button", attributes, icon(picture), h("span", {}, name), h("span", { class: "run" }, "Run"));
}

/**
 * @param {string} title
 * @param {HTMLElement[]} items
 */
function group(title, items) {
  return items.length > 0 && h("section", { "aria-label": title }, h("h2", {}, title), ...items);
}

function personPicker() {
  const people = view.users.filter((user) => !user.bot);
  const options = people.map(({ id, name, guest }) =>
    h("option", { value: id, selected: id === view.user }, guest ? `${name} (external)` : name),
  );
  const picker = h("select", { "aria-label": "Acting as", "data-key": "person" }, ...options);
  picker.addEventListener("change", () => actAs(picker.value));
  return h(
    "div",
    { class: "person" },
    avatar(userOf(view.user)),
    h("div", {}, h("small", {}, "Acting as"), picker),
  );
}

export function drawSidebar() {
  const { info, channels } = view;
  const shortcuts = info.shortcuts.filter((shortcut) => !shortcut.on_message);
  const listed = channels.map((channel) => [channel.id, channel.name, isUnread(channel)]);
  redraw(byId("sidebar"), [info, listed, view.channel, view.user, view.users], () => [
    h(
      "header",
      {},
      h("img", { src: "/page/assets/icon.svg", alt: "", width: 34, height: 34 }),
      h(
        "div",
        {},
        h("strong", {}, userOf(view.bot).name),
        h("small", { title: info.model_name }, info.model_name),
      ),
    ),
    h(
      "div",
      { class: "nav-groups" },
      group("Channels", channels.filter((channel) => channel.kind !== "direct").map(channelLink)),
      group("Direct messages", channels.filter((channel) => channel.kind === "direct").map(channelLink)),
      group(
        "Schedules",
        info.schedules.map((name) => runner("clock", name, `Run schedule ${name}`, () => runSchedule(name))),
      ),
      group(
        "Shortcuts",
        shortcuts.map(({ name, callback_id }) =>
          runner("bolt", name, `Run shortcut ${name}`, () => act("shortcut", { callback_id })),
        ),
      ),
    ),
    h("footer", {}, personPicker(), iconButton("moon", "Switch between light and dark", toggleTheme)),
  ]);
}
