//! Processes under test, which may hang, and what a case expects of them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

/// Long enough for a debug build to compile a large module on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs a command to its end, with `input` piped to it.
pub(super) fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Result<Finished> {
    run_within(PATIENCE, command, input)
}

/// As [`run`], for a command that compiles an interpreter or runs rustc, which can take many minutes.
pub(super) fn run_long(command: &mut Command, input: impl AsRef<[u8]>) -> Result<Finished> {
    run_within(Duration::from_secs(3600), command, input)
}

/// As [`run`], with a limit of its own.
pub(super) fn run_within(
    patience: Duration,
    command: &mut Command,
    input: impl AsRef<[u8]>,
) -> Result<Finished> {
    let mut running = Running::start_within(patience, command, Stdio::piped())?;
    let mut stdin = running.stdin.take().context("standard input is closed")?;
    let input = input.as_ref();
    thread::scope(|scope| {
        // A process may end without reading everything. The case judges it by its output.
        scope.spawn(move || stdin.write_all(input).ok());
        running.wait()
    })
}

/// A process with pipes for all three streams. It is killed when dropped, or when it hangs.
pub(super) struct Running {
    child: Arc<Mutex<Child>>,
    stdin: Option<ChildStdin>,
    stdout: Option<BufReader<ChildStdout>>,
    stderr: JoinHandle<io::Result<Vec<u8>>>,
    /// Returns whether the process hung.
    watchdog: JoinHandle<bool>,
    /// Dropping this ends the watchdog's wait.
    leash: mpsc::Sender<()>,
    patience: Duration,
}

impl Running {
    pub(super) fn start(command: &mut Command) -> Result<Self> {
        Self::start_reading(command, Stdio::piped())
    }

    /// With something other than a pipe as the standard input.
    pub(super) fn start_reading(command: &mut Command, stdin: impl Into<Stdio>) -> Result<Self> {
        Self::start_within(PATIENCE, command, stdin.into())
    }

    fn start_within(patience: Duration, command: &mut Command, stdin: Stdio) -> Result<Self> {
        command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        let (stdin, stdout) = (child.stdin.take(), child.stdout.take().map(BufReader::new));
        let stderr = child.stderr.take();
        let stderr = thread::spawn(|| read_all(stderr));

        let child = Arc::new(Mutex::new(child));
        let watched = Arc::clone(&child);
        let (leash, released) = mpsc::channel();
        let watchdog = thread::spawn(move || {
            let hung = released.recv_timeout(patience) == Err(RecvTimeoutError::Timeout);
            let mut child = watched.lock().expect("nothing panics under the lock");
            // Both do nothing to a process that has already been waited for.
            child.kill().and_then(|()| child.wait()).ok();
            hung
        });
        Ok(Self { child, stdin, stdout, stderr, watchdog, leash, patience })
    }

    pub(super) fn id(&self) -> u32 {
        self.child.lock().expect("nothing panics under the lock").id()
    }

    pub(super) fn send(&mut self, text: &str) -> Result<()> {
        let stdin = self.stdin.as_mut().context("standard input is closed")?;
        stdin.write_all(text.as_bytes()).context("the process stopped reading")
    }

    /// Waits for the next line of output, which must be `expected`.
    pub(super) fn expect_line(mut self, expected: &str) -> Result<Self> {
        let mut line = String::new();
        self.stdout.as_mut().context("standard output is closed")?.read_line(&mut line)?;
        if line.strip_suffix('\n') == Some(expected) {
            return Ok(self);
        }
        let finished = self.close_stdin().close_stdout().wait()?;
        bail!("expected the line {expected:?}, got {line:?}{}", finished.postscript())
    }

    /// Waits for as many bytes of output as `expected` has, which they must be.
    pub(super) fn expect_output(mut self, expected: &str) -> Result<Self> {
        let stdout = self.stdout.as_mut().context("standard output is closed")?;
        let text = io::read_to_string(stdout.take(expected.len() as u64))?;
        if text == expected {
            return Ok(self);
        }
        let finished = self.close_stdin().close_stdout().wait()?;
        bail!("expected the output {expected:?}, got {text:?}{}", finished.postscript())
    }

    pub(super) fn close_stdin(self) -> Self {
        Self { stdin: None, ..self }
    }

    pub(super) fn close_stdout(self) -> Self {
        Self { stdout: None, ..self }
    }

    /// Waits for the process to end. Unlike `Child::wait`, this leaves its input open.
    pub(super) fn wait(self) -> Result<Finished> {
        let stdout = read_all(self.stdout)?;
        let status = loop {
            // A blocking wait would keep the lock from the watchdog.
            if let Some(status) =
                self.child.lock().expect("nothing panics under the lock").try_wait()?
            {
                break status;
            }
            thread::sleep(Duration::from_millis(1));
        };
        drop(self.leash);
        let hung = self.watchdog.join().map_err(|_| anyhow!("the watchdog panicked"))?;
        let stderr = self.stderr.join().map_err(|_| anyhow!("the reader panicked"))??;
        let finished = Finished { status, stdout, stderr: String::from_utf8_lossy(&stderr).into() };
        ensure!(!hung, "killed after {:?}{}", self.patience, finished.postscript());
        Ok(finished)
    }
}

fn read_all(stream: Option<impl Read>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![];
    stream.map_or(Ok(0), |mut stream| stream.read_to_end(&mut bytes))?;
    Ok(bytes)
}

pub(super) struct Finished {
    pub(super) status: ExitStatus,
    pub(super) stdout: Vec<u8>,
    pub(super) stderr: String,
}

impl Finished {
    pub(super) fn exits(&self, code: i32) -> Result<&Self> {
        ensure!(
            self.status.code() == Some(code),
            "expected exit status {code}{}",
            self.postscript()
        );
        Ok(self)
    }

    /// The standard output is exactly `expected`.
    pub(super) fn prints(&self, expected: impl AsRef<[u8]>) -> Result<()> {
        let (expected, actual) = (expected.as_ref(), &self.stdout[..]);
        if actual == expected {
            return Ok(());
        }
        let same = expected.iter().zip(actual).take_while(|(a, b)| a == b).count();
        let excerpt = |bytes: &[u8]| {
            let around = &bytes[same.saturating_sub(40)..bytes.len().min(same + 80)];
            format!("{} bytes, \"{}\"", bytes.len(), around.escape_ascii())
        };
        bail!(
            "the output differs at byte {same}\nexpected {}\n     got {}{}",
            excerpt(expected),
            excerpt(actual),
            self.postscript(),
        )
    }

    /// The standard error contains `text`.
    pub(super) fn complains(&self, text: &str) -> Result<()> {
        ensure!(
            self.stderr.contains(text),
            "expected a message with {text:?}{}",
            self.postscript()
        );
        Ok(())
    }

    /// How the process ended and its last words, to follow the description of a failure.
    pub(super) fn postscript(&self) -> String {
        let lines: Vec<_> = self.stderr.lines().collect();
        let tail = lines[lines.len().saturating_sub(12)..].iter();
        let tail: String = tail.map(|line| format!("\nstderr: {line}")).collect();
        format!("\nit ended with {}{tail}", self.status)
    }
}
