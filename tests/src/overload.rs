//! A host that gets more requests at once than it has descriptors for.

use std::fmt;
use std::fs::File;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use thinwall::{Command, Error, Limit, Output};
use tokio::task::JoinSet;

const HONEST: u32 = 250;
const ULIMIT: u64 = 1024;

/// What a guest does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Opens several files, and prints them and then this number, which is its input.
    Honest(u32),
    /// Never ends.
    Spin,
    /// Allocates until that fails, and exits.
    Allocate,
    /// Opens files until that fails, keeps them for a while, and exits.
    Hoard,
}

/// What an honest guest prints: the files `0` to `7` of its mount, and then its input.
fn answer(request: u32) -> String {
    format!("01234567{request}")
}

/// What came of [`overload`].
#[derive(Debug, Default)]
pub struct Figures {
    /// How many honest requests got the right answer.
    pub right: u32,
    /// How many other guests were held to a limit.
    pub contained: u32,
    /// What else happened.
    pub failures: Vec<String>,
    /// From the first request to the last answer.
    pub time: Duration,
}

/// Sets the soft `RLIMIT_NOFILE`.
pub fn limit_descriptors(limit: u64) {
    let limit = Rlimit { current: Some(limit), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limit).unwrap();
}

/// Lowers this process's `ulimit -n` to 1,024, and then starts 250 honest requests and 100 others
/// at once. The host holds a descriptor for each, as it would a connection, and opens more all along.
pub fn overload(command: impl Fn(Role) -> Command) -> Figures {
    limit_descriptors(ULIMIT);
    let folder = tempfile::tempdir().unwrap();
    (0..8).for_each(|n| std::fs::write(folder.path().join(n.to_string()), n.to_string()).unwrap());
    let hostile = [Role::Hoard, Role::Hoard, Role::Spin, Role::Hoard, Role::Allocate];
    let mut roles = Vec::new();
    // The first 40 could hoard the whole table before any honest guest starts.
    roles.extend([Role::Hoard; 40]);
    for request in 0..HONEST {
        roles.push(Role::Honest(request));
        roles.extend(hostile.get(request as usize % 20).filter(|_| request < 240));
    }

    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    executor.block_on(async {
        let (mut figures, mut requests) = (Figures::default(), JoinSet::new());
        let start = Instant::now();
        for role in roles {
            let mut command = command(role);
            command.mount(thinwall::Mount::dir(&folder, "/data").read_only()).max_memory(64 << 20);
            command.timeout(Duration::from_millis(if role == Role::Spin { 300 } else { 60_000 }));
            if let Role::Honest(request) = role {
                command.stdin(thinwall::Stdio::bytes(request.to_string()));
            }
            let (connection, output) = (File::open("/dev/null").unwrap(), command.output_async());
            requests.spawn(async move { (role, output.await, drop(connection)) });
        }
        while let Some(done) = requests.join_next().await {
            let (role, output, ()) = done.unwrap();
            figures.add(role, &output);
            let reserve: Result<Vec<_>, _> = (0..64).map(|_| File::open("/dev/null")).collect();
            figures.failures.extend(reserve.err().map(|error| format!("the host: {error}")));
        }
        Figures { time: start.elapsed(), ..figures }
    })
}

impl Figures {
    fn add(&mut self, role: Role, output: &Result<Output, Error>) {
        let Output { status, stdout, stderr, .. } = match output {
            Ok(output) => output,
            Err(error) => return self.failures.push(format!("{role:?}: {error}")),
        };
        let hit = |limit| status.usage().limits_hit().eq([limit]);
        match role {
            Role::Honest(request) if status.success() && stdout == answer(request).as_bytes() => {
                self.right += 1;
            }
            Role::Spin if status.timed_out() => self.contained += 1,
            Role::Allocate if hit(Limit::Memory) => self.contained += 1,
            Role::Hoard if hit(Limit::Descriptors) => self.contained += 1,
            _ => {
                let [stdout, stderr] = [stdout, stderr].map(|it| String::from_utf8_lossy(it));
                self.failures.push(format!("{role:?} {status}: {stdout:?} {stderr:?}"));
            }
        }
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { right, contained, failures, time } = self;
        writeln!(f, "{right} of {HONEST} right answers in {time:.1?}, under ulimit -n {ULIMIT}")?;
        writeln!(f, "{contained} other guests held to their limits")?;
        failures.iter().try_for_each(|failure| writeln!(f, "{failure}"))
    }
}
