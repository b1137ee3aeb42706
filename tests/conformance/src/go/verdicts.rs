//! What a Go test binary says of each test and subtest, when run with `-test.v=test2json`.

use std::collections::BTreeMap;
use std::fmt;

/// Starts each line of the test framework's own, so that no test's output can be taken for one.
const MARK: char = '\x16';

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Pass,
    Fail,
    Skip,
    /// The test never started, or never ended.
    Missing,
}

#[derive(Default)]
pub(super) struct Verdicts {
    tests: BTreeMap<String, Test>,
    /// Whether the binary came to the end of its tests.
    pub(super) complete: bool,
}

struct Test {
    verdict: Verdict,
    log: String,
}

impl Verdicts {
    pub(super) fn parse(output: &str) -> Self {
        let mut parsed = Self::default();
        for section in output.split(MARK).skip(1) {
            let (line, log) = section.split_once('\n').unwrap_or((section, ""));
            let (name, verdict) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["PASS" | "FAIL"] => {
                    parsed.complete = true;
                    continue;
                }
                ["===", _, name] => (name, None),
                ["---", "PASS:", name, ..] => (name, Some(Verdict::Pass)),
                ["---", "FAIL:", name, ..] => (name, Some(Verdict::Fail)),
                ["---", "SKIP:", name, ..] => (name, Some(Verdict::Skip)),
                _ => continue,
            };
            let started = Test { verdict: Verdict::Missing, log: String::new() };
            let test = parsed.tests.entry(name.to_owned()).or_insert(started);
            test.verdict = verdict.unwrap_or(test.verdict);
            test.log += log;
        }
        parsed
    }

    pub(super) fn of(&self, name: &str) -> Verdict {
        self.tests.get(name).map_or(Verdict::Missing, |test| test.verdict)
    }

    /// What a test printed.
    pub(super) fn log(&self, name: &str) -> &str {
        self.tests.get(name).map_or("", |test| &test.log)
    }

    /// The names of the tests with this verdict.
    pub(super) fn with(&self, verdict: Verdict) -> impl Iterator<Item = &str> {
        self.tests.iter().filter(move |(_, test)| test.verdict == verdict).map(|(name, _)| &**name)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pass => "passes",
            Self::Fail => "fails",
            Self::Skip => "is skipped",
            Self::Missing => "has no verdict",
        })
    }
}

impl fmt::Display for Verdicts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [passed, failed, skipped] =
            [Verdict::Pass, Verdict::Fail, Verdict::Skip].map(|verdict| self.with(verdict).count());
        write!(f, "{passed} passed, {failed} failed, {skipped} skipped")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_marked_lines_give_verdicts() {
        let verdicts = Verdicts::parse(
            "\x16=== RUN   TestA\n\
             \x16=== RUN   TestA/sub\n\
             --- PASS: TestB (0.00s)\n\
             no newline\x16--- SKIP: TestA/sub (0.00s)\n\
             \x16--- FAIL: TestA (0.00s)\n\
             \x16=== NAME  \n\
             \x16FAIL\n",
        );
        assert_eq!(verdicts.of("TestA"), Verdict::Fail);
        assert_eq!(verdicts.of("TestA/sub"), Verdict::Skip);
        assert_eq!(verdicts.of("TestB"), Verdict::Missing);
        assert_eq!(verdicts.log("TestA/sub"), "--- PASS: TestB (0.00s)\nno newline");
        assert!(verdicts.complete);
    }

    #[test]
    fn a_run_that_stops_midway_is_incomplete() {
        let verdicts = Verdicts::parse("\x16--- PASS: TestA (0.00s)\n\x16=== RUN   TestB\nPASS\n");
        assert_eq!(verdicts.of("TestA"), Verdict::Pass);
        assert!(verdicts.with(Verdict::Missing).eq(["TestB"]));
        assert!(!verdicts.complete);
    }
}
