//! The values of `--bounds`.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use thinwall::Bounds;

const HELP: [(&str, &str); 5] = [
    ("none", "No checks: a stray access succeeds, so the guest's bugs go unnoticed"),
    ("clamp", "Redirects a stray access instead of trapping, so the guest runs on with wrong data"),
    ("trap", "Traps, by a check before each access; needs little address space"),
    ("mprotect", "Traps, by page protection"),
    ("uffd", "Traps, by userfaultfd"),
];

/// One value of `thinwall bench --bounds`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Choice {
    All,
    Named(Bounds),
}

fn names() -> impl Iterator<Item = PossibleValue> {
    HELP.into_iter().map(|(name, help)| PossibleValue::new(name).help(help))
}

/// Parses the name of a strategy.
pub(crate) fn one() -> impl TypedValueParser<Value = Bounds> {
    PossibleValuesParser::new(names()).try_map(|name| name.parse::<Bounds>())
}

/// Parses the name of a strategy, or `all`.
pub(crate) fn one_or_all() -> impl TypedValueParser<Value = Choice> {
    let all = PossibleValue::new("all").help("Every strategy that is available here");
    PossibleValuesParser::new(names().chain([all])).try_map(|name| match &*name {
        "all" => Ok(Choice::All),
        name => name.parse().map(Choice::Named),
    })
}

#[cfg(test)]
mod tests {
    use super::{Bounds, HELP};

    #[test]
    fn every_strategy_of_the_library_is_offered() {
        let names: Vec<_> = Bounds::ALL.iter().map(|bounds| bounds.name()).collect();
        assert_eq!(names, HELP.map(|(name, _)| name));
    }
}
