//! Tells a file's format from its content.

use std::io::Cursor;

use memchr::memmem;

use crate::office::package::Package;
use crate::sheet::Workbook;
use crate::{Error, image_type};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// The encoding has its WHATWG name, such as `UTF-8`, `UTF-16LE` or `windows-1252`.
    Text {
        encoding: &'static str,
    },
    Pdf,
    Word,
    Slides,
    Spreadsheet,
}

pub(crate) enum Opened<'a> {
    Pdf,
    Docx(Package<'a>),
    Pptx(Package<'a>),
    Odt(Package<'a>),
    Odp(Package<'a>),
    Workbook(Box<Workbook<'a>>),
    /// The file is in none of those formats, so it is either text or an unknown binary.
    Other,
}

pub(crate) fn open(bytes: &[u8]) -> Result<Opened<'_>, Error> {
    if bytes.starts_with(b"PK\x03\x04") {
        open_zip(bytes)
    } else if bytes.starts_with(b"\xD0\xCF\x11\xE0") {
        open_compound_file(bytes)
    } else if is_pdf(bytes) {
        Ok(Opened::Pdf)
    } else if let Some(media_type) = image_type(bytes) {
        Err(Error::Unsupported(format!("it is an image ({media_type}), which has no text")))
    } else {
        Ok(Opened::Other)
    }
}

/// Some servers put a few bytes before the header. A text that only mentions it has no PDF's ending.
fn is_pdf(bytes: &[u8]) -> bool {
    let header = memmem::find(&bytes[..bytes.len().min(1024)], b"%PDF-");
    header.is_some_and(|at| at == 0 || bytes.trim_ascii_end().ends_with(b"%%EOF"))
}

fn open_zip(bytes: &[u8]) -> Result<Opened<'_>, Error> {
    let mut package = Package::open(bytes)?;
    if package.has("mimetype") && package.has("content.xml") {
        package.check()?;
        if package.read("META-INF/manifest.xml").is_ok_and(|xml| xml.contains(":encryption-data")) {
            return Err(Error::Locked);
        }
        return match package.read("mimetype")? {
            kind if kind.contains(".spreadsheet") => Ok(Opened::Workbook(Workbook::ods(bytes, package)?)),
            kind if kind.contains(".text") => Ok(Opened::Odt(package)),
            _ => Ok(Opened::Odp(package)),
        };
    }
    // Since version 24.8, LibreOffice encrypts the whole package as one part.
    if package.has("encrypted-package") {
        return Err(Error::Locked);
    }
    if !package.has("[Content_Types].xml") {
        return Err(Error::Unsupported("it is a ZIP archive, so unzip it first".into()));
    }
    package.check()?;
    let main = package.main_part()?;
    if main.ends_with(".bin") {
        return Ok(Opened::Workbook(Workbook::xlsb(bytes)?));
    }
    let xml = package.read(&main)?;
    match crate::office::xml::root_name(&xml)?.as_str() {
        "document" => Ok(Opened::Docx(package)),
        "presentation" => Ok(Opened::Pptx(package)),
        "workbook" => Ok(Opened::Workbook(Workbook::xlsx(bytes, &xml)?)),
        _ => Err(Error::Unsupported("it is an Office file, but not of Word, Excel or PowerPoint".into())),
    }
}

/// The container of the Office formats before 2007, and of every later file that has a password.
fn open_compound_file(bytes: &[u8]) -> Result<Opened<'_>, Error> {
    let file = cfb::CompoundFile::open(Cursor::new(bytes));
    let has = |stream| file.as_ref().is_ok_and(|file| file.exists(stream));
    let old = |program, save_as| {
        Error::Unsupported(format!(
            "it is in {program}'s format from before 2007, so ask for {save_as} or PDF"
        ))
    };
    if has("EncryptedPackage") {
        Err(Error::Locked)
    } else if has("WordDocument") {
        Err(old("Word", "DOCX"))
    } else if has("PowerPoint Document") {
        Err(old("PowerPoint", "PPTX"))
    } else if file.is_ok() && !has("Workbook") && !has("Book") {
        Err(Error::Binary)
    } else {
        Ok(Opened::Workbook(Workbook::xls(bytes)?))
    }
}
