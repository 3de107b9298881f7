//! Keeps stored text from acting on a terminal.

use comfy_table::{Table, presets};
use serde_json::Value;

/// Control characters, and those that are invisible or change the direction of text.
fn is_unsafe(c: char) -> bool {
    // After a first character, `escape_debug` leaves accents alone.
    c.is_control() || !c.is_ascii() && format!("a{c}").escape_debug().count() > 2
}

pub(super) fn escape(text: &str) -> String {
    let escape = |c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// JSON escapes only the first 32 control characters by itself.
pub(super) fn json(value: &Value) -> String {
    let escape = |c: char| match c != '\n' && is_unsafe(c) {
        true => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        false => c.to_string(),
    };
    format!("{value:#}").chars().map(escape).collect()
}

/// Aligns the cells, and escapes each.
pub(super) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| escape(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
