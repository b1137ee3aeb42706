//! Arbitrary strings as lines of XML text.

/// Breaks text into lines of at most `columns`, after a space or a slash where it can.
pub(crate) fn wrap(text: &str, columns: u32) -> Vec<String> {
    let (mut lines, mut line) = (Vec::new(), String::new());
    for word in visible(text).split_inclusive([' ', '/']) {
        let needed = width(word.trim_end());
        if width(&line) + needed > columns && needed <= columns {
            lines.push(std::mem::take(&mut line));
        }
        for c in word.chars() {
            if c != ' ' && width(&line) + char_width(c) > columns {
                lines.push(std::mem::take(&mut line));
            }
            line.push(c);
        }
    }
    lines.push(line);
    lines
}

/// An estimate in columns, since the viewer chooses the font.
pub(crate) fn width(line: &str) -> u32 {
    line.chars().map(char_width).sum()
}

fn char_width(c: char) -> u32 {
    // The East Asian scripts and emoji start here.
    if matches!(c, 'M' | 'W' | 'm' | 'w' | '@' | '%' | '\u{2e80}'..) { 2 } else { 1 }
}

/// Spells out what XML forbids even as an entity, and what would reorder or break a line.
pub(crate) fn visible(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars() {
        match c {
            '\0'..' '
            | '\u{7f}'..='\u{9f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}'
            | '\u{fffe}'..='\u{ffff}' => shown.extend(c.escape_default()),
            _ => shown.push(c),
        }
    }
    shown
}

/// For the content of an element. No caller's string ever goes into an attribute.
pub(crate) fn escape(line: &str) -> String {
    line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
