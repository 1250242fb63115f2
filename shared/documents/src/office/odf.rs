//! OpenDocument text and slides, as Markdown.

use std::collections::{BTreeMap, BTreeSet};

use super::package::Package;
use super::xml::{self, Element, Node};
use super::{UNSHOWN_OBJECT, finish, picture, push_block, push_slide_heading, push_table};
use crate::{Error, limits};

pub(crate) fn text(mut package: Package<'_>) -> Result<String, Error> {
    let source = package.read("content.xml")?;
    let root = xml::parse(&source)?;
    let body = root.child("body").ok_or_else(|| Error::damaged("it has no body"))?;
    let reader = Reader { hidden_styles: hidden_styles(&root), charts: charts(body, &mut package)? };
    let mut out = reader.blocks(body);
    if package.has("styles.xml") {
        let source = package.read("styles.xml")?;
        let root = xml::parse(&source)?;
        for (name, heading) in [("header", "Page header"), ("footer", "Page footer")] {
            let text: String =
                root.find_all(name).into_iter().map(|part| Reader::default().blocks(part)).collect();
            if !text.is_empty() {
                out.push_str(&format!("[{heading}]\n\n{text}"));
            }
        }
    }
    Ok(finish(&out))
}

/// The names of the styles that leave a slide out of the show.
fn hidden_styles(root: &Element<'_>) -> BTreeSet<String> {
    let hides = |style: &&Element<'_>| {
        let visibility = style.child("drawing-page-properties").and_then(|page| page.attribute("visibility"));
        visibility.is_some_and(|visibility| visibility == "hidden")
    };
    let styles = root.child("automatic-styles").into_iter().flat_map(Element::elements);
    styles.filter(hides).filter_map(|style| style.attribute("name")).collect()
}

/// Each chart is a document of its own in the package, with a table of the values that it shows.
fn charts(body: &Element<'_>, package: &mut Package<'_>) -> Result<BTreeMap<String, String>, Error> {
    let (mut charts, mut text_bytes) = (BTreeMap::new(), 0);
    for address in body.find_all("object").into_iter().filter_map(|object| object.attribute("href")) {
        let part = format!("{}/content.xml", address.trim_start_matches("./").trim_end_matches('/'));
        if !package.has(&part) {
            continue;
        }
        let source = package.read(&part)?;
        let root = xml::parse(&source)?;
        let chart = ["body", "chart", "chart"].iter().try_fold(&root, |element, name| element.child(name));
        let Some((chart, values)) = chart.and_then(|chart| Some((chart, chart.child("table")?))) else {
            continue;
        };
        let reader = Reader::default();
        let title =
            chart.child("title").map(|title| reader.labelled("Chart", title)).filter(|text| !text.is_empty());
        let text = format!("{}\n\n{}", title.as_deref().unwrap_or("[Chart]"), reader.block(values));
        text_bytes += text.len();
        limits::check_text(text_bytes)?;
        charts.insert(address, text);
    }
    Ok(charts)
}

#[derive(Default)]
struct Reader {
    hidden_styles: BTreeSet<String>,
    /// The text of each chart, by the address that the document gives it.
    charts: BTreeMap<String, String>,
}

impl Reader {
    fn blocks(&self, parent: &Element<'_>) -> String {
        let mut out = String::new();
        let mut slides = 0;
        for element in parent.elements() {
            if element.name() == "page" {
                slides += 1;
                let is_hidden =
                    element.attribute("style-name").is_some_and(|style| self.hidden_styles.contains(&style));
                push_slide_heading(&mut out, slides, is_hidden);
            }
            push_block(&mut out, &self.block(element));
        }
        out
    }

    fn block(&self, element: &Element<'_>) -> String {
        match element.name() {
            "p" => self.inline(element),
            "h" => format!(
                "{} {}",
                "#".repeat(number(element, "outline-level").clamp(1, 6)),
                self.inline(element)
            ),
            "list-item" => {
                let text = self.blocks(element).trim_end().replace("\n\n", "\n").replace('\n', "\n  ");
                // Slides wrap a deeper list in an item that has no text of its own.
                let is_wrapper = element.elements().next().is_some_and(|first| first.name() == "list");
                format!("{} {text}", if is_wrapper { " " } else { "-" })
            }
            "table" => {
                let rows: Vec<_> =
                    element.find_all("table-row").into_iter().map(|row| self.cells(row)).collect();
                let mut table = String::new();
                push_table(&mut table, &rows);
                table
            }
            "frame" => self.frame(element),
            "notes" => self.labelled("Speaker notes", element),
            "annotation" => self.labelled("Comment", element),
            "deletion" => self.labelled("Deleted", element),
            "change-info" => String::new(),
            _ => self.blocks(element),
        }
    }

    /// A frame holds one thing in several forms, the best first. A table is followed by a picture of it.
    fn frame(&self, frame: &Element<'_>) -> String {
        let Some(content) = frame.elements().next() else { return String::new() };
        match (content.name(), frame.attribute("class").as_deref()) {
            (_, Some("page-number")) => String::new(),
            ("image", _) => picture(frame.child("desc").or(frame.child("title")).map(Element::text)),
            ("object" | "object-ole" | "plugin", _) => {
                let chart = content.attribute("href").and_then(|address| self.charts.get(&address));
                chart.map_or(UNSHOWN_OBJECT, String::as_str).to_owned()
            }
            (_, class) => match self.block(content) {
                text if class == Some("title") && !text.is_empty() => format!("### {text}"),
                text => text,
            },
        }
    }

    fn cells(&self, row: &Element<'_>) -> Vec<String> {
        let mut cells = Vec::new();
        for cell in row.elements() {
            let text = self.blocks(cell).trim().to_owned();
            // Outside a spreadsheet only empty cells are repeated. They keep later cells in their columns.
            let repeats =
                if text.is_empty() { number(cell, "number-columns-repeated").clamp(1, 16) } else { 1 };
            cells.extend(std::iter::repeat_n(text, repeats));
        }
        cells
    }

    fn inline(&self, parent: &Element<'_>) -> String {
        let part = |node: &Node<'_>| match node {
            Node::Text(text) => text.replace('\n', " "),
            Node::Element(element) => match element.name() {
                "s" => " ".into(),
                "tab" => "\t".into(),
                "line-break" => "\n".into(),
                "note" => format!(" {}", self.labelled("Note", element)),
                "annotation" => format!(" {}", self.labelled("Comment", element)),
                "frame" | "custom-shape" => format!("\n{}\n\n", self.block(element).trim_end()),
                "a" => match element.attribute("href").filter(|address| !address.starts_with('#')) {
                    Some(address) => format!("[{}]({address})", self.inline(element)),
                    None => self.inline(element),
                },
                _ => self.inline(element),
            },
        };
        parent.children.iter().map(part).collect()
    }

    fn labelled(&self, label: &str, element: &Element<'_>) -> String {
        match self.blocks(element).trim() {
            "" => String::new(),
            text => format!("[{label}: {text}]"),
        }
    }
}

fn number(element: &Element<'_>, attribute: &str) -> usize {
    element.attribute(attribute).and_then(|number| number.parse().ok()).unwrap_or(1)
}
