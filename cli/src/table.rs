//! Columns of text.

use std::io;

use tagwire_driver::log::printable;

use crate::print;

/// Prints `rows` under `heading`, each line after `indent`.
pub fn print_table<const N: usize>(
    indent: &str,
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows = rows.map(|row| row.map(|cell| printable(&cell)));
    let rows: Vec<_> = std::iter::once(heading.map(String::from)).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    for row in &rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        print(format_args!("{indent}{}", cells.collect::<String>().trim_end()))?;
    }
    Ok(())
}
