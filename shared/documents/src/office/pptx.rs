//! PowerPoint presentations.

use super::package::{Package, Relationships};
use super::xml::{self, Element};
use super::{UNSHOWN_OBJECT, charts, finish, picture, push_block, push_slide_heading, push_table, raised};
use crate::{Error, limits};

pub(crate) fn text(mut package: Package<'_>) -> Result<String, Error> {
    let main = package.main_part()?;
    let links = package.relationships(&main)?;
    let source = package.read(&main)?;
    let root = xml::parse(&source)?;
    let mut out = String::new();
    // The order comes from this list, since the parts' names do not change when slides are moved.
    for (number, entry) in (1..).zip(root.child("sldIdLst").into_iter().flat_map(Element::elements)) {
        let link = entry.relationship_id().and_then(|id| links.get(&id));
        let link = link.ok_or_else(|| Error::damaged(format!("slide {number} is missing")))?;
        slide(&mut package, &link.target, number, &mut out)?;
        limits::check_text(out.len())?;
    }
    Ok(finish(&out))
}

fn slide(package: &mut Package<'_>, part: &str, number: u32, out: &mut String) -> Result<(), Error> {
    let links = package.relationships(part)?;
    let source = package.read(part)?;
    let root = xml::parse(&source)?;
    let hidden = matches!(root.attribute("show").as_deref(), Some("0" | "false"));
    push_slide_heading(out, number, hidden);
    shapes(&root, package, &links, out)?;

    for link in links.values().filter(|link| matches!(link.kind.as_str(), "notesSlide" | "comments")) {
        let source = package.read(&link.target)?;
        let root = xml::parse(&source)?;
        let (label, texts): (_, Vec<_>) = if link.kind == "notesSlide" {
            let notes = root.find_all("sp").into_iter().filter(|shape| placeholder(shape) == "body");
            ("Speaker notes", notes.map(paragraphs).collect())
        } else {
            let comment = |comment: &Element<'_>| {
                comment.child("text").map_or_else(|| paragraphs(comment), Element::text)
            };
            ("Comment", root.find_all("cm").into_iter().map(comment).collect())
        };
        for text in texts.iter().filter(|text| !text.is_empty()) {
            push_block(out, &format!("[{label}] {text}"));
        }
    }
    Ok(())
}

fn shapes(
    parent: &Element<'_>,
    package: &mut Package<'_>,
    links: &Relationships,
    out: &mut String,
) -> Result<(), Error> {
    for element in parent.elements() {
        match element.name() {
            "sp" => match (placeholder(element).as_str(), paragraphs(element)) {
                ("sldNum", _) => {}
                ("title" | "ctrTitle", text) if !text.is_empty() => push_block(out, &format!("### {text}")),
                (_, text) => push_block(out, &text),
            },
            "pic" => {
                push_block(out, &picture(element.find("cNvPr").and_then(|found| found.attribute("descr"))))
            }
            "graphicData" => match element.child("tbl") {
                Some(table) => {
                    let cells = |row: &Element<'_>| row.find_all("tc").into_iter().map(paragraphs).collect();
                    push_table(out, &table.find_all("tr").into_iter().map(cells).collect::<Vec<_>>());
                }
                None => {
                    let text = charts::embedded(element, package, links)?;
                    push_block(out, text.as_deref().unwrap_or(UNSHOWN_OBJECT));
                    limits::check_text(out.len())?;
                }
            },
            "Fallback" => {}
            _ => shapes(element, package, links, out)?,
        }
    }
    Ok(())
}

fn placeholder(shape: &Element<'_>) -> String {
    shape.find("ph").and_then(|found| found.attribute("type")).unwrap_or_default()
}

fn paragraphs(shape: &Element<'_>) -> String {
    let line = |paragraph: &Element<'_>| {
        let depth = paragraph.child("pPr").and_then(|found| found.attribute("lvl")?.parse::<usize>().ok());
        "  ".repeat(depth.unwrap_or(0).min(8)) + &paragraph.elements().map(run).collect::<String>()
    };
    let lines = shape.find_all("p").into_iter().map(line).filter(|line| !line.trim().is_empty());
    lines.collect::<Vec<_>>().join("\n")
}

fn run(run: &Element<'_>) -> String {
    if run.name() == "br" {
        return "\n".into();
    }
    let text = run.find_all("t").into_iter().map(Element::text).collect();
    let baseline = run.child("rPr").and_then(|found| found.attribute("baseline")?.parse::<i32>().ok());
    if baseline.is_some_and(|offset| offset > 0) { raised(text) } else { text }
}
