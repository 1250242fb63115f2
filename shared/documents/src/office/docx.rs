//! Word documents.

use std::collections::HashMap;

use super::numbering::{LEVELS, Numbering};
use super::package::{Package, Relationships};
use super::xml::{self, Element};
use super::{UNSHOWN_OBJECT, charts, finish, picture, push_block, push_table, raised};
use crate::{Error, limits};

/// The parts that follow the body: the kind of each link, and its heading.
const EXTRAS: [(&str, &str); 5] = [
    ("header", "Page header"),
    ("footer", "Page footer"),
    ("footnotes", "Footnotes"),
    ("endnotes", "Endnotes"),
    ("comments", "Comments"),
];

/// The most columns that Word gives a table.
const MAX_COLUMNS: usize = 63;

pub(crate) fn text(mut package: Package<'_>) -> Result<String, Error> {
    let main = package.main_part()?;
    let links = package.relationships(&main)?;
    let parts = |kind| links.values().filter(move |link| link.kind == kind).map(|link| &link.target);
    let mut reader = Reader {
        package,
        links: Relationships::new(),
        styles: HashMap::new(),
        numbering: Numbering::default(),
        link_bytes: 0,
    };
    if let Some(part) = parts("styles").find(|part| reader.package.has(part)) {
        let source = reader.package.read(part)?;
        let style = |style: &Element<'_>| Some((style.attribute("styleId")?, Style::of(style)));
        reader.styles = xml::parse(&source)?.elements().filter_map(style).collect();
    }
    if let Some(part) = parts("numbering").find(|part| reader.package.has(part)) {
        reader.numbering = Numbering::of(&xml::parse(&reader.package.read(part)?)?);
    }

    let mut out = reader.part(&main)?;
    for (kind, heading) in EXTRAS {
        let mut texts = parts(kind).map(|part| reader.part(part)).collect::<Result<Vec<_>, _>>()?;
        texts.retain(|text| !text.is_empty());
        texts.dedup();
        if !texts.is_empty() {
            out.push_str(&format!("[{heading}]\n\n{}", texts.concat()));
        }
    }
    Ok(finish(&out))
}

/// What a style, or a paragraph itself, says about headings and lists.
#[derive(Default)]
struct Style {
    heading: Option<usize>,
    list: Option<String>,
    depth: Option<usize>,
}

impl Style {
    fn of(element: &Element<'_>) -> Self {
        // The names of built-in styles are English in every language's Word, unlike their ids.
        let heading = match element.value(&["name"]).unwrap_or_default().to_lowercase().as_str() {
            "title" => Some(1),
            name => name.strip_prefix("heading ").and_then(|level| level.parse().ok()),
        };
        Self {
            heading: heading.map(|level: usize| level.clamp(1, 6)),
            list: element.value(&["pPr", "numPr", "numId"]),
            depth: element.value(&["pPr", "numPr", "ilvl"]).and_then(|depth| depth.parse().ok()),
        }
    }
}

struct Reader<'a> {
    package: Package<'a>,
    /// The relationships of the part that is being read.
    links: Relationships,
    styles: HashMap<String, Style>,
    numbering: Numbering,
    /// One long address can be linked to many times, so the text can outgrow the file.
    link_bytes: usize,
}

impl Reader<'_> {
    fn part(&mut self, part: &str) -> Result<String, Error> {
        self.links = self.package.relationships(part)?;
        let source = self.package.read(part)?;
        self.blocks(&xml::parse(&source)?)
    }

    fn blocks(&mut self, parent: &Element<'_>) -> Result<String, Error> {
        let mut out = String::new();
        for element in parent.elements() {
            match element.name() {
                "p" => push_block(&mut out, &self.paragraph(element)?),
                "tbl" => push_table(&mut out, &self.table(element)?),
                name @ ("footnote" | "endnote" | "comment") => {
                    let text = self.blocks(element)?;
                    let author = element
                        .attribute("author")
                        .filter(|name| !name.is_empty())
                        .map(|name| format!("{name}: "))
                        .unwrap_or_default();
                    if !text.is_empty() {
                        push_block(&mut out, &format!("{}: {author}{}", mark(name, element), text.trim()));
                    }
                }
                "altChunk" => push_block(&mut out, "[An embedded document, which is not shown]"),
                "Fallback" | "sdtPr" => {}
                _ => out.push_str(&self.blocks(element)?),
            }
            limits::check_text(out.len())?;
        }
        Ok(out)
    }

    fn table(&mut self, table: &Element<'_>) -> Result<Vec<Vec<String>>, Error> {
        let mut rows = Vec::new();
        for row in table.find_all("tr") {
            let columns = |element: &Element<'_>, path: &[&str]| {
                element.value(path).and_then(|span| span.parse::<usize>().ok()).unwrap_or(0).min(MAX_COLUMNS)
            };
            let mut cells = vec![String::new(); columns(row, &["trPr", "gridBefore"])];
            for cell in row.find_all("tc") {
                cells.push(self.blocks(cell)?.trim().to_owned());
                let spanned = cells.len() + columns(cell, &["tcPr", "gridSpan"]).saturating_sub(1);
                cells.resize(spanned.min(MAX_COLUMNS).max(cells.len()), String::new());
            }
            rows.push(cells);
        }
        Ok(rows)
    }

    fn paragraph(&mut self, paragraph: &Element<'_>) -> Result<String, Error> {
        let own = Style::of(paragraph);
        let style = paragraph.value(&["pPr", "pStyle"]).and_then(|id| self.styles.get(&id));
        let heading = style.and_then(|style| style.heading);
        let depth = own.depth.or(style.and_then(|style| style.depth)).unwrap_or(0).min(LEVELS - 1);
        let list = own.list.or_else(|| style?.list.clone());
        let label = list.and_then(|list| self.numbering.next(&list, depth));

        let text = self.inline(paragraph)?;
        Ok(match (heading, label) {
            _ if text.trim().is_empty() => String::new(),
            (Some(level), Some(label)) => format!("{} {label} {text}", "#".repeat(level)),
            (Some(level), None) => format!("{} {text}", "#".repeat(level)),
            (None, Some(label)) => format!("{}{label} {text}", "  ".repeat(depth)),
            (None, None) => text,
        })
    }

    fn inline(&mut self, parent: &Element<'_>) -> Result<String, Error> {
        let mut out = String::new();
        for element in parent.elements() {
            let text = match element.name() {
                "t" | "delText" => element.text(),
                "tab" | "ptab" => "\t".into(),
                "br" | "cr" => "\n".into(),
                "noBreakHyphen" => "-".into(),
                "r" if element.value(&["rPr", "vertAlign"]).is_some_and(|align| align == "superscript") => {
                    raised(self.inline(element)?)
                }
                "sSup" => self.parts(element, ["e", "sup"], "^")?,
                "f" => self.parts(element, ["num", "den"], "/")?,
                "del" | "moveFrom" => tracked("deleted", &self.inline(element)?),
                "ins" | "moveTo" => tracked("inserted", &self.inline(element)?),
                "footnoteReference" => mark("footnote", element),
                "endnoteReference" => mark("endnote", element),
                "commentReference" => mark("comment", element),
                "hyperlink" => self.hyperlink(element)?,
                "drawing" | "pict" | "object" => self.drawing(element)?,
                "pPr" | "rPr" | "sdtPr" | "Fallback" => continue,
                _ => self.inline(element)?,
            };
            out.push_str(&text);
            limits::check_text(out.len())?;
        }
        Ok(out)
    }

    /// The two parts of a power or a fraction in an equation.
    fn parts(&mut self, element: &Element<'_>, names: [&str; 2], sign: &str) -> Result<String, Error> {
        let parts = names.into_iter().filter_map(|name| element.child(name));
        let parts = parts.map(|part| Ok(format!("({})", self.inline(part)?)));
        Ok(parts.collect::<Result<Vec<_>, Error>>()?.join(sign))
    }

    fn hyperlink(&mut self, link: &Element<'_>) -> Result<String, Error> {
        let text = self.inline(link)?;
        match link.relationship_id().and_then(|id| self.links.get(&id)) {
            Some(link) if link.target != text => {
                self.link_bytes += link.target.len();
                limits::check_text(self.link_bytes)?;
                Ok(format!("[{text}]({})", link.target))
            }
            _ => Ok(text),
        }
    }

    fn drawing(&mut self, drawing: &Element<'_>) -> Result<String, Error> {
        let mut text = String::new();
        for content in drawing.find_all("txbxContent") {
            text.push_str(&self.blocks(content)?);
        }
        if text.is_empty()
            && let Some(graphic) = drawing.find("graphicData")
        {
            text = charts::embedded(graphic, &mut self.package, &self.links)?.unwrap_or_default();
        }
        Ok(if !text.is_empty() {
            format!("\n{}\n", text.trim_end())
        } else if drawing.name() == "object" {
            UNSHOWN_OBJECT.into()
        } else if drawing.find("blip").or(drawing.find("imagedata")).is_some() {
            picture(drawing.find("docPr").and_then(|properties| properties.attribute("descr")))
        } else {
            String::new()
        })
    }
}

fn mark(kind: &str, element: &Element<'_>) -> String {
    format!("[{kind} {}]", element.attribute("id").unwrap_or_default())
}

fn tracked(change: &str, text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("[{change}: {text}]") }
}
