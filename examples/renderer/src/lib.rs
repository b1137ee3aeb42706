//! A plug-in that renders a page. It is an ordinary component, which knows nothing of Thinwall.
#![cfg(target_arch = "wasm32")]
#![allow(missing_docs, unsafe_code, reason = "wit-bindgen generates such code")]

use example::plugin::host::{Level, log};

wit_bindgen::generate!("renderer");

struct Renderer;

impl Guest for Renderer {
    fn render(Request { title, paragraphs, max_words }: Request) -> Result<Reply, RenderError> {
        let words = paragraphs.iter().flat_map(|paragraph| paragraph.split_whitespace());
        let word_count = words.count().try_into().unwrap_or(u32::MAX);
        if title.is_empty() {
            return Err(RenderError::NoTitle);
        } else if max_words.is_some_and(|most| word_count > most) {
            log(Level::Warning, &format!("{title} is too long"));
            return Err(RenderError::TooLong(word_count));
        }
        log(Level::Info, &format!("rendering {title}"));
        let body = paragraphs.iter().map(|paragraph| element("p", paragraph));
        Ok(Reply { html: element("h1", &title) + &body.collect::<String>(), word_count })
    }
}

fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>", text.replace('&', "&amp;").replace('<', "&lt;"))
}

export!(Renderer);
