//! Draws a table as a bar, line or pie chart.
//!
//! The layout is made here, on tiny-skia, because the plotting crates neither measure labels nor
//! shape Arabic or fall back to a second font, and so cut off or overprint what people really write.

mod axis;
mod canvas;
mod data;
mod font;
mod pie;
mod plot;

use crate::Error;
use crate::error::catching_panics;
use crate::table::Table;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Shape {
    #[default]
    Bar,
    Line,
    Pie,
}

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub shape: Shape,
    pub title: Option<String>,
    /// The column of labels. The default is the first.
    pub x: Option<String>,
    /// The columns of values. The default is every other column of numbers.
    pub y: Vec<String>,
    pub x_label: Option<String>,
    pub y_label: Option<String>,
    /// Adds up the rows that have the same label.
    pub sum: bool,
    pub stacked: bool,
    /// Bars are also horizontal when their labels would not fit under them.
    pub horizontal: bool,
    /// A TrueType or OpenType font for letters that the bundled ones lack.
    pub font: Option<Vec<u8>>,
}

#[derive(Debug, Clone)]
pub struct Chart {
    pub png: Vec<u8>,
    /// What it shows, such as `a bar chart of "Amount" for 4 labels`.
    pub summary: String,
    /// Notes on what the chart does not show in full, each worded as a clause.
    pub notes: Vec<String>,
}

pub fn draw(table: &Table, options: &Options) -> Result<Chart, Error> {
    catching_panics(|| {
        let mut notes = Vec::new();
        let data = data::Data::of(table, options, &mut notes)?;
        let fonts = font::Fonts::new(options.font.as_deref())?;
        data.texts().try_for_each(|text| fonts.check(text))?;
        let canvas = match options.shape {
            Shape::Bar => plot::bars(&data, options, &fonts, &mut notes),
            Shape::Line => plot::lines(&data, &fonts, &mut notes),
            Shape::Pie => pie::draw(&data, &fonts, &mut notes)?,
        };
        if canvas.has_shortened_text() {
            notes.push("some text was too long, and ends in an ellipsis".into());
        }
        Ok(Chart { png: canvas.png(), summary: data.summary(options.shape), notes })
    })
}
