//! Reads documents, spreadsheets and images, and makes workbooks and charts.
//!
//! Everything here is a function of bytes: a file is judged by its content, never by its name.
//! Whatever cannot be given is named, in the text or in an error, and never just left out.

pub mod chart;
mod error;
mod format;
mod images;
mod limits;
mod office;
mod pdf;
mod sheet;
pub mod table;
#[cfg(test)]
mod tests;
mod text;
pub mod xlsx;

pub use error::Error;
pub use format::Format;
pub use images::{Image, ImageLimits, fit_image, image_type};
pub use pdf::pdf_pages;

use format::Opened;

/// The whole text of a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Document {
    pub format: Format,
    /// Sheets and tables have one row on each line.
    pub text: String,
}

/// Gives the text of a PDF, an Office or OpenDocument file, or a text file in any common encoding.
pub fn read(bytes: &[u8]) -> Result<Document, Error> {
    error::catching_panics(|| {
        let (format, text) = match format::open(bytes)? {
            Opened::Pdf => (Format::Pdf, pdf::text(bytes)?),
            Opened::Docx(package) => (Format::Word, office::docx::text(package)?),
            Opened::Pptx(package) => (Format::Slides, office::pptx::text(package)?),
            Opened::Odt(package) => (Format::Word, office::odf::text(package)?),
            Opened::Odp(package) => (Format::Slides, office::odf::text(package)?),
            Opened::Workbook(mut workbook) => (Format::Spreadsheet, workbook.text()?),
            Opened::Other => {
                let (encoding, text) = text::decode(bytes)?;
                (Format::Text { encoding: encoding.name() }, text)
            }
        };
        Ok(Document { format, text })
    })
}
