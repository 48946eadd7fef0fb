//! Output formatting for subcommands: JSON, or text with control characters escaped.

use std::io::{self, Write};

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime, civil};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::text;

#[derive(clap::Args, Clone, Copy)]
pub(super) struct OutputFormat {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl OutputFormat {
    pub(super) fn print_report(
        self,
        value: &impl Serialize,
        format_text: impl FnOnce() -> String,
    ) -> io::Result<()> {
        let output = if self.json {
            text::format_json(value)
        } else {
            text::escape_control_chars(&format_text()).into_owned()
        };
        writeln!(io::stdout(), "{output}")
    }
}

/// Formats `rows` as aligned columns, one line per row.
pub(super) fn format_table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header = header.iter().map(|title| title.to_uppercase()).collect();
    let rows: Vec<Vec<String>> = std::iter::once(header)
        .chain(rows)
        .map(|row: Vec<String>| row.iter().map(|cell| escape_to_single_line(cell)).collect())
        .collect();
    let column_width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows[0].len()).map(column_width).collect();
    let format_row = |row: &Vec<String>| {
        let pad_cell =
            |(cell, column_width): (&String, &usize)| cell.clone() + &" ".repeat(column_width - cell.width());
        let cells: Vec<_> = row.iter().zip(&widths).map(pad_cell).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(format_row).collect::<Vec<_>>().join("\n")
}

pub(super) fn escape_to_single_line(text: &str) -> String {
    text::escape_control_chars(text).replace('\n', "\\n").replace('\t', " ")
}

pub(super) fn format_local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

/// Parses a date, a time or an age. A value without a time zone is in local time.
pub(super) fn parse_time(input: &str) -> Result<Timestamp, String> {
    let parse_local_time =
        || input.parse::<civil::DateTime>().and_then(|time| time.to_zoned_datetime(TimeZone::system()));
    let parse_age = || input.parse::<Span>().and_then(|span| ZonedDateTime::now().checked_sub(span.abs()));
    let timestamp =
        input.parse().or_else(|_| parse_local_time().or_else(|_| parse_age()).map(|zoned| zoned.timestamp()));
    timestamp
        .map_err(|_| "expected a date (2027-01-31), a time (2027-01-31T14:00) or an age (90m, 2h, 7d)".into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn table_aligns_columns_with_wide_characters() {
        let rows = [["漢字", "a"], ["x", "b"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(super::format_table(&["key", "value"], rows), "KEY   VALUE\n漢字  a\nx     b");
    }
}
