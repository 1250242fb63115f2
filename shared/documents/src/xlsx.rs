//! Makes a workbook.

use jiff::civil::DateTime;
use rust_xlsxwriter::{DocProperties, ExcelDateTime, Format, FormatBorder, Workbook, Worksheet, XlsxError};

use crate::Error;
use crate::error::quote;
use crate::sheet::letter;
use crate::table::{Cell, Kind, Table};

/// Excel keeps this many digits of a number. A longer whole number is an id, and must stay text.
const MAX_DIGITS: usize = 15;
const MAX_COLUMN_PIXELS: u32 = 420;

/// Writes each table as a sheet of the given name. Text is always text, even when it starts with `=`.
pub fn write(sheets: &[(String, Table)]) -> Result<Vec<u8>, Error> {
    let mut workbook = Workbook::new();
    // With a fixed time, a repeated step makes the same file.
    let created = ExcelDateTime::from_ymd(2000, 1, 1).expect("that day exists");
    workbook.set_properties(&DocProperties::new().set_creation_datetime(&created));
    for (name, table) in sheets {
        let failed = |error| Error::Invalid(format!("sheet {} cannot be made: {error}", quote(name)));
        let sheet = workbook.add_worksheet().set_name(name).map_err(|error| failed(error.to_string()))?;
        write_sheet(sheet, table).map_err(failed)?;
    }
    workbook.save_to_buffer().map_err(|error| Error::Invalid(error.to_string()))
}

fn write_sheet(sheet: &mut Worksheet, table: &Table) -> Result<(), String> {
    let at = |row: usize, column: usize| {
        move |error: XlsxError| format!("cell {}{}: {error}", letter(column), row + 1)
    };
    let place = |row: usize, column: usize| (row as u32, u16::try_from(column).unwrap_or(u16::MAX));
    let top = if table.above.is_empty() { 0 } else { table.above.len() + 1 };
    let first = top + usize::from(table.has_header);
    let heading =
        Format::new().set_bold().set_background_color("#EEF1F5").set_border_bottom(FormatBorder::Thin);

    for (column, about) in table.columns.iter().enumerate() {
        if table.has_header {
            let (r, c) = place(top, column);
            sheet.write_string_with_format(r, c, &about.name, &heading).map_err(at(top, column))?;
        }
        let style = Style::of(table, column);
        for (row, cell) in (first..).zip(table.cells(column)).filter(|(_, cell)| !cell.is_empty()) {
            style.write(sheet, place(row, column), cell).map_err(at(row, column))?;
        }
    }
    if table.has_header {
        sheet.set_freeze_panes(first as u32, 0).map_err(at(first, 0))?;
    }
    // Titles come after the widths are set, since they may run on over the cells beside them.
    sheet.set_autofit_max_row(1000).set_autofit_max_width(MAX_COLUMN_PIXELS).autofit();
    for column in 0..table.columns.len() {
        if let Some(width) = Style::width(table, column) {
            sheet.set_column_width(place(0, column).1, width as f64).map_err(at(0, column))?;
        }
    }
    for (row, title) in table.above.iter().enumerate() {
        for (column, cell) in title.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            let (r, c) = place(row, column);
            sheet.write_string(r, c, cell.text()).map_err(at(row, column))?;
        }
    }
    Ok(())
}

/// How one column's numbers and dates are shown.
struct Style {
    number: Format,
    date: Format,
    is_percent: bool,
    has_long_ids: bool,
}

impl Style {
    fn of(table: &Table, column: usize) -> Self {
        let of_kind = |kind| table.cells(column).filter(move |cell| cell.kind == kind).map(Cell::text);
        let decimals =
            of_kind(Kind::Number).map(|text| text.split_once('.').map_or(0, |(_, rest)| rest.len())).max();
        let fraction = decimals
            .filter(|decimals| *decimals > 0)
            .map(|decimals| format!(".{}", "0".repeat(decimals.min(6))));
        let unit = table.columns[column].unit.as_deref();
        let number = match (unit, fraction) {
            (Some("%"), fraction) => format!("0{}%", fraction.unwrap_or_default()),
            (Some(unit @ ("$" | "£" | "¥")), fraction) => {
                format!("\"{unit}\"#,##0{}", fraction.unwrap_or_default())
            }
            (Some(unit), fraction) => format!("#,##0{} \"{unit}\"", fraction.unwrap_or_default()),
            _ if decimals > Some(6) || of_kind(Kind::Number).any(|text| text.contains(['e', 'E'])) => {
                "General".into()
            }
            (None, Some(fraction)) => format!("#,##0{fraction}"),
            // Years and ids are whole numbers too, and must not be grouped.
            (None, None) => "0".into(),
        };
        let has_time = of_kind(Kind::Date).any(|text| text.contains(' '));
        let is_long_id = |text: &str| {
            text.len() > MAX_DIGITS && text.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit())
        };
        Self {
            number: Format::new().set_num_format(number),
            date: Format::new().set_num_format(if has_time { "yyyy-mm-dd hh:mm:ss" } else { "yyyy-mm-dd" }),
            is_percent: unit == Some("%"),
            has_long_ids: of_kind(Kind::Number).any(is_long_id),
        }
    }

    /// The library fits a column to its values without their formats, and Excel shows ### for what is wider.
    fn width(table: &Table, column: usize) -> Option<usize> {
        let shown = |cell: &Cell| match cell.kind {
            Kind::Number => Some(cell.text().len() * 4 / 3 + 5),
            Kind::Date => Some(cell.text().len()),
            Kind::Text | Kind::Uncalculated => None,
        };
        let widest = table.cells(column).filter_map(shown).max()?;
        Some(widest.max(table.columns[column].name.chars().count()).min(40) + 2)
    }

    fn write(&self, sheet: &mut Worksheet, (row, column): (u32, u16), cell: &Cell) -> Result<(), XlsxError> {
        if let Some(number) = cell.number().filter(|number| number.is_finite() && !self.has_long_ids) {
            // Moving the point in the digits gives 0.07, where dividing gives 0.07000000000000001.
            let hundredth = || format!("{number}e-2").parse().unwrap_or(number / 100.0);
            sheet.write_number_with_format(
                row,
                column,
                if self.is_percent { hundredth() } else { number },
                &self.number,
            )?;
        } else if let Some(date) = excel_date(cell) {
            sheet.write_datetime_with_format(row, column, date, &self.date)?;
        } else {
            sheet.write_string(row, column, cell.text())?;
        }
        Ok(())
    }
}

/// Excel has no dates before 1900, so those stay text.
fn excel_date(cell: &Cell) -> Option<ExcelDateTime> {
    let at: DateTime = Some(cell).filter(|cell| cell.kind == Kind::Date)?.text().parse().ok()?;
    let date = ExcelDateTime::from_ymd(at.year().try_into().ok()?, at.month() as u8, at.day() as u8).ok()?;
    date.and_hms_milli(at.hour() as u16, at.minute() as u8, at.second() as u8, at.millisecond() as u16).ok()
}
