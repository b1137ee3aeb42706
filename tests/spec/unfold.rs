//! Rewrites the folded form of the legacy `try`, which the crate `wast` does not read.
//!
//! `(try $l (do A) (catch $e B))` becomes `(try $l) A (catch $e) B (end)`, on the same lines.

use thinwall::wasmtime::Result;
use wast::lexer::{Lexer, TokenKind};

/// What an open parenthesis has begun.
#[derive(Clone, Copy, PartialEq)]
enum List {
    /// A `try` that needs an `end`.
    Try,
    /// A `try` that has a `delegate`, or a `do` or a handler. Nothing is written at its end.
    Dissolved,
    Other,
}

/// The script `names` has characters that are otherwise refused.
pub(crate) fn lexer(script: &str) -> Lexer<'_> {
    let mut lexer = Lexer::new(script);
    lexer.allow_confusing_unicode(true);
    lexer
}

pub(crate) fn unfold(script: &str) -> Result<String> {
    let tokens = lexer(script).iter(0).collect::<Result<Vec<_>, _>>()?;
    let mut tokens = tokens.iter().map(|token| (token.kind, token.src(script))).peekable();
    let (mut unfolded, mut open) = (String::new(), Vec::new());
    while let Some((kind, text)) = tokens.next() {
        match kind {
            TokenKind::LParen => {
                let head = tokens.next_if(|it| it.0 == TokenKind::Keyword).map_or("", |it| it.1);
                let (start, list) = match (head, open.last_mut()) {
                    ("try", _) => ("(try".into(), List::Try),
                    ("do", Some(List::Try)) => (")".into(), List::Dissolved),
                    ("catch_all", Some(List::Try)) => ("(catch_all)".into(), List::Dissolved),
                    ("catch", Some(List::Try)) => {
                        let space_and_tag =
                            String::from_iter(tokens.by_ref().take(2).map(|it| it.1));
                        (format!("(catch{space_and_tag})"), List::Dissolved)
                    }
                    ("delegate", Some(outer @ List::Try)) => {
                        *outer = List::Dissolved;
                        ("(delegate".into(), List::Other)
                    }
                    _ => (format!("({head}"), List::Other),
                };
                unfolded += &start;
                open.push(list);
            }
            TokenKind::RParen => match open.pop() {
                Some(List::Try) => unfolded += " (end)",
                Some(List::Dissolved) => {}
                Some(List::Other) | None => unfolded += text,
            },
            _ => unfolded += text,
        }
    }
    Ok(unfolded)
}
