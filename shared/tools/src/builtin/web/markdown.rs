//! HTML to Markdown, at a bounded cost.

use std::sync::LazyLock;

use htmd::element_handler::Handlers;
use htmd::options::{NestingDepthLimit, Options};
use htmd::{Element, HtmlToMarkdown};
use regex::Regex;

/// Parsing takes time with the square of the depth, which only the number of tags bounds.
const TAGS_MAX: usize = 30_000;
const DEPTH_MAX: usize = 200;
/// Each level of a list or quotation indents all of its lines again.
const INDENTED_MAX_BYTES: usize = 1 << 20;
const UNREADABLE: [&str; 8] = ["script", "style", "noscript", "template", "svg", "iframe", "img", "select"];

static START_TAG: LazyLock<Regex> = LazyLock::new(|| Regex::new("<[a-zA-Z]").expect("a valid pattern"));
/// The parser reopens every unclosed one of these in each new paragraph, but at most three that are alike.
static FORMATTING_TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)<(b|big|code|em|font|i|s|small|strike|strong|tt|u)[\s/][^>]*>").expect("a valid pattern")
});

/// The Markdown, and whether the page had too many tags to convert them all.
pub(super) fn convert(html: &str) -> std::io::Result<(String, bool)> {
    let end = START_TAG.find_iter(html).nth(TAGS_MAX).map(|tag| tag.start());
    let html = FORMATTING_TAG.replace_all(&html[..end.unwrap_or(html.len())], "<$1>");
    let options = Options {
        nesting_depth_limit: NestingDepthLimit::Omit(DEPTH_MAX),
        pad_table_cells: false,
        ..Options::default()
    };
    let bounded = |handlers: &dyn Handlers, element: &Element| {
        let mut result = handlers.fallback(element)?;
        result.content.truncate(result.content.floor_char_boundary(INDENTED_MAX_BYTES));
        Some(result)
    };
    let converter = HtmlToMarkdown::builder().options(options).skip_tags(UNREADABLE.into());
    let converter = converter.add_handler(vec!["blockquote", "li"], bounded).build();
    Ok((converter.convert(html.as_ref())?, end.is_some()))
}
