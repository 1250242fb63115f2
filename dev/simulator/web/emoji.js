// The emoji that are drawn. Any other stays as its `:name:`.

const EMOJI = new Map(
  Object.entries({
    "+1": "👍",
    "-1": "👎",
    eyes: "👀",
    white_check_mark: "✅",
    tada: "🎉",
    heart: "❤️",
    rocket: "🚀",
    pray: "🙏",
    thinking_face: "🤔",
    smile: "😄",
    fire: "🔥",
    warning: "⚠️",
    thumbsup: "👍",
    thumbsdown: "👎",
    x: "❌",
    wave: "👋",
    heavy_check_mark: "✔️",
    hourglass: "⌛",
    hourglass_flowing_sand: "⏳",
    lock: "🔒",
    key: "🔑",
    no_entry: "⛔",
    no_entry_sign: "🚫",
    question: "❓",
    rotating_light: "🚨",
    sparkles: "✨",
    bulb: "💡",
    memo: "📝",
    mag: "🔍",
    robot_face: "🤖",
    link: "🔗",
    clap: "👏",
    raised_hand: "✋",
    pause_button: "⏸️",
    information_source: "ℹ️",
  }),
);

/** The reactions on offer. */
export const QUICK_REACTIONS = "+1 -1 eyes white_check_mark tada heart rocket pray".split(" ");

/** @param {string} name */
export function emoji(name) {
  return EMOJI.get(name) ?? `:${name}:`;
}

/**
 * Draws the `:names:` in an element's text, except in code.
 * @param {Element} element
 */
export function drawEmoji(element) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  for (let node = walker.nextNode(); node; node = walker.nextNode()) {
    if (node.nodeValue?.includes(":") && !node.parentElement?.closest("code")) {
      node.nodeValue = node.nodeValue.replace(/:([\w+-]+):/g, (_, name) => emoji(name));
    }
  }
}
