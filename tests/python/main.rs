//! Serves more CPython requests at once than there are descriptors for, beside hostile ones.
//! `cargo xtask conformance --python` runs this, with the path of CPython's module.

use std::process::ExitCode;
use std::{env, fs};

use thinwall::{Mount, Runtime};
use thinwall_tests::{Role, overload};

/// Imported from a mount, since CPython's own library is inside its module.
const HANDLER: &str = "
import json, sys
def handle():
    request = json.load(sys.stdin)
    files = [open(f'/data/{name}') for name in range(8)]
    print(*(file.read() for file in files), request, sep='', end='')
";

const HOARD: &str = "
import os, time
try:
    while True: os.open('/data/0', os.O_RDONLY)
except OSError:
    time.sleep(0.3)
";

fn main() -> ExitCode {
    let module = env::args_os().nth(1).expect("usage: python-host MODULE [--precompiled]");
    let runtime = Runtime::new().unwrap();
    #[expect(unsafe_code, reason = "loads native code")]
    let python = match env::args_os().any(|arg| arg == "--precompiled") {
        // SAFETY: whoever gives the option vouches for the file.
        true => unsafe { runtime.load_precompiled(module) }.unwrap(),
        false => runtime.load(module).unwrap(),
    };
    let app = tempfile::tempdir().unwrap();
    fs::write(app.path().join("handler.py"), HANDLER).unwrap();

    let figures = overload(|role| {
        let script = match role {
            Role::Honest(_) => "import handler; handler.handle()",
            Role::Spin => "while True: pass",
            Role::Allocate => "kept = []\nwhile True: kept.append(b'x' * 1_000_000)",
            Role::Hoard => HOARD,
        };
        let mut command = python.command();
        command.mount(Mount::dir(&app, "/app").read_only());
        command.env("PYTHONPATH", "/app").args(["-c", script]);
        command
    });
    print!("{figures}");
    if figures.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
