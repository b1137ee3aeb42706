//! Text for messages, which may quote a module and must stay text on a terminal.

/// Formats an error with its causes, on one line. It is escaped and shortened, since it may quote
/// names from a module.
pub(crate) fn describe(error: impl std::fmt::Display) -> String {
    printable(&format!("{error:#}"), 500)
}

/// Escapes what would not show as text on a terminal. Of more than `longest` bytes, it keeps
/// the start and the end.
pub(crate) fn printable(text: &str, longest: usize) -> String {
    let escape = |text: &str| -> String {
        let escape = |c: char| match c {
            '"' | '\'' | '\\' => c.to_string(),
            _ => c.escape_debug().to_string(),
        };
        text.chars().map(escape).collect()
    };
    if text.len() <= longest {
        return escape(text);
    }
    let start = &text[..text.floor_char_boundary(longest / 2)];
    let end = &text[text.ceil_char_boundary(text.len() - longest / 2)..];
    format!("{}…{}", escape(start), escape(end))
}
