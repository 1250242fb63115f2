// One message: its author, content, reactions, thread summary and toolbar.

import { act } from "./api.js";
import { drawBlock } from "./blocks.js";
import { h } from "./dom.js";
import { emoji, QUICK_REACTIONS } from "./emoji.js";
import { drawFile } from "./files.js";
import { avatar, clock, plural, prose } from "./format.js";
import { icon, iconButton } from "./icons.js";
import { ask, openMenu } from "./menu.js";
import { go, userOf, view } from "./store.js";

/** @import { Message } from "./types" */

/**
 * Swaps a message's text for an editor until the edit is saved or dropped.
 * @param {Message} message
 * @param {HTMLElement} content
 */
function edit({ ts, source }, content) {
  if (content.hidden) return;
  const input = h("textarea", { class: "field", "aria-label": "Edit message" }, source);
  const close = () => {
    editor.remove();
    content.hidden = false;
  };
  const save = async () => {
    const text = input.value.trim();
    if (!text || text === source || (await act("edit", { ts, text }))) close();
  };
  const buttons = h(
    "div",
    { class: "row" },
    h("button", { type: "button", class: "button", onclick: close }, "Cancel"),
    h("button", { type: "button", class: "button primary", onclick: save }, "Save"),
  );
  const editor = h("div", { class: "editor stack" }, input, buttons);
  editor.addEventListener("keydown", (event) => {
    const saves = event.key === "Enter" && event.target === input && !event.shiftKey && !event.isComposing;
    if (!saves && event.key !== "Escape") return;
    event.preventDefault();
    if (saves) save();
    else close();
  });
  content.hidden = true;
  content.after(editor);
  input.focus();
  input.setSelectionRange(input.value.length, input.value.length);
}

/** @param {Message} message */
async function remove({ ts }) {
  const question = {
    title: "Delete message",
    body: "This cannot be undone.",
    confirm: "Delete",
    deny: "Cancel",
    style: "danger",
  };
  if (await ask(question)) await act("delete", { ts });
}

/**
 * @param {Message} message
 * @param {HTMLElement} content
 * @param {boolean} inThread
 */
function toolbar(message, content, inThread) {
  const { ts } = message;
  const reactions = QUICK_REACTIONS.map((name) => ({
    text: emoji(name),
    label: name,
    run: () => act("react", { ts, name }),
  }));
  const shortcuts = view.info.shortcuts
    .filter((shortcut) => shortcut.on_message)
    .map(({ name, callback_id }) => ({ text: name, run: () => act("shortcut", { ts, callback_id }) }));
  const tools = message.ephemeral
    ? [iconButton("close", "Dismiss", () => act("delete", { ts }))]
    : [
        iconButton("smile", "Add reaction", (event) => openMenu(event, "Reactions", reactions, "emoji-menu")),
        !inThread && iconButton("reply", "Reply in thread", () => go(view.channel, message.root)),
        shortcuts.length > 0 &&
          iconButton("bolt", "Shortcuts", (event) => openMenu(event, "Shortcuts", shortcuts)),
        message.source !== null && iconButton("edit", "Edit", () => edit(message, content)),
        iconButton("trash", "Delete", () => remove(message)),
      ];
  return h("div", { class: "toolbar", role: "group", "aria-label": "Message actions" }, ...tools);
}

/** @param {Message} message */
function reactions({ ts, reactions }) {
  const pills = reactions.map(({ name, users }) => {
    const attributes = {
      type: "button",
      class: "reaction",
      title: users.map((id) => userOf(id).name).join(", "),
      "aria-label": `${name} ${users.length}`,
      "aria-pressed": String(users.includes(view.user)),
      "data-key": `reaction/${name}`,
      onclick: () => act("react", { ts, name }),
    };
    return h("button", attributes, emoji(name), h("span", {}, String(users.length)));
  });
  return pills.length > 0 && h("div", { class: "row" }, ...pills);
}

/** @param {Message} message */
export function threadSummary({ ts, replies, faces, status }) {
  if (replies === 0 && !status) return null;
  return h(
    "a",
    { class: "thread-summary", href: `#${view.channel}/${ts}`, "data-key": "thread" },
    ...faces.map((id) => avatar(userOf(id), "small")),
    replies > 0 && h("strong", {}, plural(replies, "reply", "replies")),
    status && h("span", { class: "shimmer" }, status),
  );
}

/**
 * @param {Message} message
 * @param {{ inThread: boolean, continued: boolean }} place `continued` follows the same author's message.
 */
export function drawMessage(message, { inThread, continued }) {
  const author = userOf(message.user);
  const time = h("time", {}, clock(message.ts));
  const badge = author.bot ? "App" : author.guest && "External";
  const content = h(
    "div",
    { class: "content stack", "aria-busy": message.streaming && "true" },
    message.html !== null && prose({ html: message.html }, message.streaming ? "streaming" : ""),
    ...message.blocks.map((block) => drawBlock(block, message.ts)),
    ...message.files.map(drawFile),
    message.edited && h("span", { class: "edited" }, "(edited)"),
  );
  return [
    message.ephemeral && h("div", { class: "only-you" }, icon("eye"), "Only visible to you"),
    !continued && avatar(author),
    h(
      "div",
      { class: "body" },
      !continued &&
        h("header", {}, h("strong", {}, author.name), badge && h("span", { class: "badge" }, badge), time),
      content,
      reactions(message),
    ),
    toolbar(message, content, inThread),
  ];
}
