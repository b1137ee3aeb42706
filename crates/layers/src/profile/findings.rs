//! Patterns in a profile that cost time, and what to do about each.

use std::cmp::Reverse;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Profile, Statistics};

/// Fewer calls than this make no pattern.
const MANY: u64 = 100;

/// Below this many bytes, a transfer costs more for the call than for the data.
const TINY: u64 = 512;

const READS: [&str; 5] = ["read", "readv", "pread64", "preadv", "preadv2"];
const WRITES: [&str; 5] = ["write", "writev", "pwrite64", "pwritev", "pwritev2"];

/// Something in a [`Profile`] that looks wasteful.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// `tiny-writes`, `tiny-reads`, `several-syscalls`, `failing-calls`, `frequent-seeks`,
    /// `slow-syncs` or `slow-start`. Later releases may add more.
    pub kind: String,
    /// The syscall or the function that it is about, if it is about one.
    pub call: Option<String>,
    /// What was seen and what would help, in English.
    pub message: String,
}

/// The findings in a profile, the costliest first.
pub(super) fn of(profile: &Profile) -> Vec<Finding> {
    let mut found = Vec::new();
    let mut add = |cost: Duration, kind: &str, call: Option<&String>, message: String| {
        found.push((cost, Finding { kind: kind.into(), call: call.cloned(), message }));
    };
    let transfers: u64 = READS
        .iter()
        .chain(&WRITES)
        .filter_map(|it| profile.syscalls.get(*it))
        .map(|it| it.count)
        .sum();

    for (name, &Statistics { count, errors, bytes, total, .. }) in &profile.syscalls {
        let mut add = |kind, message: String| {
            add(total, kind, Some(name), format!("{count} calls of {name} {message}"))
        };
        let done = count.saturating_sub(errors);
        let is_write = WRITES.contains(&&**name);
        if done >= MANY && bytes / done < TINY && (is_write || READS.contains(&&**name)) {
            let kind = if is_write { "tiny-writes" } else { "tiny-reads" };
            add(
                kind,
                format!(
                    "moved {} bytes on average. A buffer would save most of them.",
                    bytes / done
                ),
            );
        }
        if errors >= MANY && errors > count / 2 {
            add(
                "failing-calls",
                format!("failed {errors} times, as when a program searches or polls in a loop."),
            );
        }
        if name == "lseek" && count >= MANY && count > transfers / 2 {
            add(
                "frequent-seeks",
                format!("went with {transfers} reads and writes. pread and pwrite need none."),
            );
        }
        if matches!(&**name, "fsync" | "fdatasync") && count > 1 && total > profile.time.wall / 4 {
            add("slow-syncs", format!("took {total:.1?}. Larger transactions would need fewer."));
        }
    }
    for (name, &Statistics { count, syscalls, total, .. }) in &profile.wasi {
        let each = syscalls.unwrap_or(0) as f64 / count as f64;
        if count >= MANY / 10 && each >= 1.5 {
            let hint = if name.starts_with("path_") {
                " A single name in an open directory takes the fewest."
            } else {
                ""
            };
            add(
                total,
                "several-syscalls",
                Some(name),
                format!("{count} calls of {name} made {each:.1} syscalls each.{hint}"),
            );
        }
    }
    let compile = profile.startup.compile;
    if compile > profile.time.wall.max(Duration::from_millis(50)) {
        let message = format!(
            "Compiling took {compile:.1?}, longer than the run. Use the cache, or load the program once."
        );
        add(compile, "slow-start", None, message);
    }
    found.sort_by_key(|(cost, _)| Reverse(*cost));
    found.into_iter().map(|(_, finding)| finding).collect()
}
