//! Documents and slides that are XML in a ZIP, as Markdown.

mod charts;
pub(crate) mod docx;
mod numbering;
pub(crate) mod odf;
pub(crate) mod ods;
pub(crate) mod package;
pub(crate) mod pptx;
pub(crate) mod xml;

const UNSHOWN_OBJECT: &str = "[An embedded object, which is not shown]";

/// Adds a block of text as a paragraph of its own.
fn push_block(out: &mut String, block: &str) {
    if !block.trim().is_empty() {
        out.push_str(block.trim_end());
        out.push_str("\n\n");
    }
}

fn push_slide_heading(out: &mut String, number: u32, is_hidden: bool) {
    push_block(out, &format!("## Slide {number}{}", if is_hidden { " (hidden)" } else { "" }));
}

fn push_table(out: &mut String, rows: &[Vec<String>]) {
    for (index, row) in rows.iter().enumerate() {
        push_row(out, row.iter().map(String::as_str));
        if index == 0 {
            push_rule(out, row.len());
        }
    }
    out.push('\n');
}

/// Adds a row of a Markdown table, keeping it on one line whatever its cells hold.
pub(crate) fn push_row<'a>(out: &mut String, cells: impl IntoIterator<Item = &'a str>) {
    out.push('|');
    for cell in cells {
        out.push(' ');
        if cell.bytes().any(|byte| matches!(byte, b'|' | b'\n' | b'\r')) {
            let lines: Vec<_> = cell.split(['\n', '\r']).filter(|line| !line.is_empty()).collect();
            out.push_str(&lines.join("<br>").replace('|', "\\|"));
        } else {
            out.push_str(cell);
        }
        out.push_str(" |");
    }
    out.push('\n');
}

pub(crate) fn push_rule(out: &mut String, columns: usize) {
    out.push_str(&"|---".repeat(columns));
    out.push_str("|\n");
}

fn picture(description: Option<String>) -> String {
    match description.filter(|text| !text.trim().is_empty()) {
        Some(text) => format!("[Picture: {}]", text.trim()),
        None => "[Picture]".into(),
    }
}

/// Marks a superscript, which would otherwise become part of the number before it.
fn raised(text: String) -> String {
    if text.starts_with(|first: char| first.is_ascii_digit() || first == '-') {
        format!("^{text}")
    } else {
        text
    }
}

fn finish(text: &str) -> String {
    match text.trim_end() {
        "" => "[The document has no text.]\n".into(),
        text => format!("{text}\n"),
    }
}
