//! Block Kit's shapes and limits, as data. Numbers are maxima.

use Shape::*;

pub(super) enum Shape {
    /// A string that is not empty.
    Str(usize),
    /// A string that may be empty.
    Loose(usize),
    Bool,
    Int,
    Word(&'static [&'static str]),
    /// A `plain_text` object.
    Plain(usize),
    /// A `plain_text` or `mrkdwn` object.
    Text(usize),
    Object(Fields),
    /// An object whose `type` is one of these; [`fields`] has the rest.
    Typed(&'static [&'static str]),
    /// An array that is not empty.
    List(&'static Shape, usize),
    /// An array that may be empty.
    Many(&'static Shape),
    Any,
}

/// A name that ends in `?` is optional.
pub(super) type Fields = &'static [(&'static str, Shape)];

const ANY: usize = usize::MAX;
const ID: Shape = Str(255);
const URL: Shape = Str(3_000);
const BUTTON_STYLE: Shape = Word(&["primary", "danger"]);

pub(super) const BLOCK: Shape = Typed(&[
    "actions",
    "card",
    "context",
    "context_actions",
    "divider",
    "header",
    "image",
    "input",
    "markdown",
    "plan",
    "rich_text",
    "section",
    "table",
    "task_card",
]);
pub(super) const VIEW: Shape = Typed(&["modal"]);

const CONTROL: Shape = Typed(&["button", "static_select", "radio_buttons", "checkboxes", "overflow"]);
const ACCESSORY: Shape =
    Typed(&["button", "static_select", "radio_buttons", "checkboxes", "overflow", "image"]);
const INPUT: Shape = Typed(&["plain_text_input", "static_select", "radio_buttons", "checkboxes"]);
const RICH_TEXT: Shape = Typed(&["rich_text"]);
const RICH_PART: Shape =
    Typed(&["rich_text_section", "rich_text_list", "rich_text_quote", "rich_text_preformatted"]);
const INLINE: Shape = Many(&Typed(&["text", "link", "user", "channel", "emoji", "broadcast", "usergroup"]));
const STYLE: Shape = Object(&[("bold?", Bool), ("italic?", Bool), ("strike?", Bool), ("code?", Bool)]);
const OPTION: Shape = Object(&[("text", Plain(75)), ("value", Str(150)), ("description?", Plain(75))]);
const CHOICE: Shape = Object(&[("text", Text(75)), ("value", Str(150)), ("description?", Text(75))]);
const FEEDBACK: Shape =
    Object(&[("text", Plain(75)), ("value", Str(2_000)), ("accessibility_label?", Str(75))]);
const CONFIRM: Shape = Object(&[
    ("title", Plain(100)),
    ("text", Text(300)),
    ("confirm", Plain(30)),
    ("deny", Plain(30)),
    ("style?", BUTTON_STYLE),
]);

/// `pending` is documented for any task, but Slack refuses it outside a plan.
const fn task(status: Shape) -> [(&'static str, Shape); 8] {
    [
        ("type?", Word(&["task_card"])),
        ("block_id?", ID),
        ("task_id", ID),
        ("title", Str(ANY)),
        ("status", status),
        ("details?", RICH_TEXT),
        ("output?", RICH_TEXT),
        ("sources?", Many(&Typed(&["url"]))),
    ]
}
const TASK_STATUS: Shape = Word(&["pending", "in_progress", "complete", "error"]);
const LONE_TASK: Fields = &task(Word(&["in_progress", "complete", "error"]));
const PLAN_TASK: Shape = Object(&task(TASK_STATUS));

pub(super) const CHUNK: Shape = Typed(&["markdown_text", "task_update", "plan_update", "blocks"]);

/// The fields of an object of this `type`.
pub(super) fn fields(kind: &str) -> Fields {
    match kind {
        "actions" => &[("block_id?", ID), ("elements", List(&CONTROL, 25))],
        "card" => &[
            ("block_id?", ID),
            ("title?", Text(150)),
            ("subtitle?", Text(150)),
            ("body?", Text(200)),
            ("subtext?", Text(200)),
            ("actions?", List(&Typed(&["button"]), 3)),
            ("hero_image?", Typed(&["image"])),
            ("icon?", Typed(&["image"])),
            ("slack_icon?", Any),
        ],
        "context" => &[("block_id?", ID), ("elements", List(&Typed(&["plain_text", "mrkdwn", "image"]), 10))],
        "context_actions" => {
            &[("block_id?", ID), ("elements", List(&Typed(&["feedback_buttons", "icon_button"]), 5))]
        }
        "divider" => &[("block_id?", ID)],
        "header" => &[("block_id?", ID), ("text", Plain(150))],
        "image" => &[
            ("block_id?", ID),
            ("alt_text", Str(2_000)),
            ("image_url?", URL),
            ("slack_file?", Any),
            ("title?", Plain(2_000)),
        ],
        "input" => &[
            ("block_id?", ID),
            ("label", Plain(2_000)),
            ("element", INPUT),
            ("hint?", Plain(2_000)),
            ("optional?", Bool),
            ("dispatch_action?", Bool),
        ],
        "markdown" => &[("block_id?", ID), ("text", Str(ANY))],
        "plan" => &[("block_id?", ID), ("title", Str(ANY)), ("tasks?", List(&PLAN_TASK, 50))],
        "rich_text" => &[("block_id?", ID), ("elements", Many(&RICH_PART))],
        "section" => &[
            ("block_id?", ID),
            ("text?", Text(3_000)),
            ("fields?", List(&Text(2_000), 10)),
            ("accessory?", ACCESSORY),
            ("expand?", Bool),
        ],
        "table" => &[
            ("block_id?", ID),
            ("rows", List(&List(&Typed(&["raw_text", "raw_number", "rich_text"]), 20), 100)),
            ("column_settings?", Many(&Any)),
        ],
        "task_card" => LONE_TASK,
        "modal" => &[
            ("title", Plain(24)),
            ("blocks", Many(&Any)),
            ("submit?", Plain(24)),
            ("close?", Plain(24)),
            ("callback_id?", ID),
            ("external_id?", ID),
            ("private_metadata?", Loose(3_000)),
            ("notify_on_close?", Bool),
            ("clear_on_close?", Bool),
        ],
        "plain_text" => &[("text", Str(3_000)), ("emoji?", Bool)],
        "mrkdwn" => &[("text", Str(3_000)), ("verbatim?", Bool)],
        "button" => &[
            ("text", Plain(75)),
            ("action_id?", ID),
            ("value?", Str(2_000)),
            ("url?", URL),
            ("style?", BUTTON_STYLE),
            ("confirm?", CONFIRM),
            ("accessibility_label?", Str(75)),
        ],
        "icon_button" => &[
            ("icon", Word(&["trash"])),
            ("text", Plain(75)),
            ("action_id?", ID),
            ("value?", Str(2_000)),
            ("confirm?", CONFIRM),
            ("accessibility_label?", Str(75)),
            ("visible_to_user_ids?", Many(&ID)),
        ],
        "feedback_buttons" => {
            &[("action_id?", ID), ("positive_button", FEEDBACK), ("negative_button", FEEDBACK)]
        }
        "static_select" => &[
            ("action_id?", ID),
            ("options", List(&OPTION, 100)),
            ("placeholder?", Plain(150)),
            ("initial_option?", OPTION),
            ("confirm?", CONFIRM),
            ("focus_on_load?", Bool),
        ],
        "radio_buttons" => &[
            ("action_id?", ID),
            ("options", List(&CHOICE, 10)),
            ("initial_option?", CHOICE),
            ("confirm?", CONFIRM),
        ],
        "checkboxes" => &[
            ("action_id?", ID),
            ("options", List(&CHOICE, 10)),
            ("initial_options?", Many(&CHOICE)),
            ("confirm?", CONFIRM),
        ],
        "overflow" => &[("action_id?", ID), ("options", List(&OPTION, 5)), ("confirm?", CONFIRM)],
        "plain_text_input" => &[
            ("action_id?", ID),
            ("multiline?", Bool),
            ("min_length?", Int),
            ("max_length?", Int),
            ("placeholder?", Plain(150)),
            ("initial_value?", Loose(3_000)),
            ("focus_on_load?", Bool),
            ("dispatch_action_config?", Any),
        ],
        "rich_text_section" => &[("elements", INLINE)],
        "rich_text_quote" | "rich_text_preformatted" => {
            &[("elements", INLINE), ("border?", Int), ("language?", ID)]
        }
        "rich_text_list" => &[
            ("style", Word(&["bullet", "ordered"])),
            ("elements", Many(&Typed(&["rich_text_section"]))),
            ("indent?", Int),
            ("offset?", Int),
            ("border?", Int),
        ],
        "text" => &[("text", Str(ANY)), ("style?", STYLE)],
        "link" => &[("url", URL), ("text?", Loose(ANY)), ("unsafe?", Bool), ("style?", STYLE)],
        "user" => &[("user_id", ID), ("style?", STYLE)],
        "channel" => &[("channel_id", ID), ("style?", STYLE)],
        "usergroup" => &[("usergroup_id", ID), ("style?", STYLE)],
        "emoji" => &[("name", ID), ("unicode?", ID)],
        "broadcast" => &[("range", Word(&["here", "channel", "everyone"]))],
        "raw_text" => &[("text", Str(ANY))],
        "raw_number" => &[("value?", Any), ("text?", Str(ANY))],
        "url" => &[("url", URL), ("text", Str(ANY))],
        "markdown_text" => &[("text", Loose(ANY))],
        "task_update" => &[
            ("id", ID),
            ("title", Str(256)),
            ("status", TASK_STATUS),
            ("details?", Loose(256)),
            ("output?", Loose(256)),
            ("sources?", Many(&Typed(&["url"]))),
        ],
        "plan_update" => &[("title", Str(256))],
        "blocks" => &[("blocks", List(&BLOCK, 50))],
        _ => &[],
    }
}
