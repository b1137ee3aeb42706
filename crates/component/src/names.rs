//! Matches the names that people write in Rust with those in WIT.

use std::borrow::Cow;

use crate::world::{ROOT, shorten};

pub use thinwall_abi::component::RESOURCE_DROP;

/// Whether `written` is the name `wit` as it is, or in `snake_case`, `camelCase` or `CamelCase`.
#[inline]
pub(crate) fn is_spelling(wit: &str, written: &str) -> bool {
    if wit == written {
        return true;
    }
    let mut written = written.bytes().peekable();
    let mut starts_word = true;
    let is_prefix = wit.bytes().all(|byte| {
        let may_be_capital = std::mem::replace(&mut starts_word, !byte.is_ascii_alphanumeric());
        if byte == b'-' {
            return written.next_if(|it| b"-_".contains(it)).is_some()
                || written.peek().is_some_and(u8::is_ascii_uppercase);
        }
        written.next().is_some_and(|it| {
            it == byte
                || it == byte.to_ascii_lowercase()
                || may_be_capital && it == byte.to_ascii_uppercase()
        })
    });
    is_prefix && written.next().is_none()
}

/// Whether two names have the same letters and digits, as `utf-8` and `UTF8` do.
pub(crate) fn is_alike(wit: &str, written: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|it| !b"-_".contains(it)).map(|it| it.to_ascii_lowercase())
    }
    letters(wit).eq(letters(written))
}

/// A function's name without its brackets: `page.title` for a method, `page.new` for a constructor.
fn plain(name: &str) -> Cow<'_, str> {
    match name.split_once(']') {
        Some(("[constructor", resource)) => format!("{resource}.new").into(),
        Some(("[method" | "[static", name)) => name.into(),
        _ => name.into(),
    }
}

/// Whether `written` names this function or resource.
pub fn is_item(name: &str, written: &str) -> bool {
    is_spelling(name, written) || is_spelling(&plain(name), &written.replace("::", "."))
}

/// Whether `written` names this interface. It can leave out the version, or the end of that.
pub fn is_interface(interface: &str, written: &str) -> bool {
    let extends = |long: &str, short| {
        let mark = if str::contains(short, '@') { '.' } else { '@' };
        long.strip_prefix(short).is_some_and(|rest| rest.starts_with(mark))
    };
    interface == written
        || interface == ROOT && written.is_empty()
        || extends(interface, written)
        // The imports of WASI have only the start of their versions.
        || interface.starts_with("wasi:") && extends(written, interface)
}

/// An interface and an item of it, as a caller writes them.
pub fn full(interface: &str, name: &str) -> String {
    if interface == ROOT { plain(name).into() } else { format!("{interface}#{}", plain(name)) }
}

/// Finds the one item that is `written`, as `name` or as `interface#name`. Each item is an index,
/// an interface and a name. The error lists what there is.
pub(crate) fn find<'a>(
    items: impl Iterator<Item = (usize, &'a str, &'a str)> + Clone,
    written: &str,
) -> Result<usize, String> {
    let (from, item) = written.rsplit_once('#').map_or((None, written), |(a, b)| (Some(a), b));
    let mut found = Vec::from_iter(items.clone().filter(|(_, interface, name)| {
        from.is_none_or(|from| is_interface(interface, from)) && is_item(name, item)
    }));
    // What is in exactly that interface, or in none, has no longer name.
    let exact = from.unwrap_or(ROOT);
    if found.iter().any(|&(_, interface, _)| interface == exact) {
        found.retain(|&(_, interface, _)| interface == exact);
    }
    let list = |names: Vec<String>| shorten(format_args!("`{}`", names.join("`, `")), 2000);
    match found[..] {
        [(index, ..)] => Ok(index),
        [] if items.clone().next().is_none() => Err("the component has none".into()),
        [] => {
            let all = items.map(|(_, interface, name)| full(interface, name));
            Err(format!("the component has only {}", list(all.collect())))
        }
        _ => {
            let all = found.iter().map(|(_, interface, name)| format!("{interface}#{name}"));
            Err(format!("it can mean any of {}", list(all.collect())))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spelling_keeps_the_words_apart() {
        for written in ["dns_error", "DnsError", "dnsError", "DNSError", "dns-error"] {
            assert!(is_spelling("DNS-error", written), "{written}");
        }
        for (wit, written) in [("a-b", "ab"), ("ab", "AB"), ("ab", "a_b"), ("a", "ab"), ("ab", "a")]
        {
            assert!(!is_spelling(wit, written), "{written}");
        }
    }

    #[test]
    fn every_item_can_be_found_by_its_full_name() {
        let interfaces = [ROOT, "a:b/c", "a:b/c@1.0.0", "outer#inner"];
        let items = interfaces.iter().enumerate().map(|(index, it)| (index, *it, "f"));
        for (index, interface, name) in items.clone() {
            assert_eq!(find(items.clone(), &full(interface, name)), Ok(index));
        }
    }

    #[test]
    fn a_version_can_be_cut_short_only_at_a_dot() {
        let is_it = |written| is_interface("a:b/c@1.10.0", written);
        assert!(["a:b/c", "a:b/c@1", "a:b/c@1.10", "a:b/c@1.10.0"].into_iter().all(is_it));
        assert!(!["a:b", "a:b/c@1.1", "a:b/c@1.10.0.1", "a:b/c@2", ""].into_iter().any(is_it));
        assert!(is_interface("wasi:http/types@0.2", "wasi:http/types@0.2.3"));
        assert!(!is_interface("wasi:http/types@0.2", "wasi:http/types@0.20.0"));
    }
}
