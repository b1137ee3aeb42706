//! `ulimit -f` does not end a host for the files that Thinwall keeps in memory.

use std::io::ErrorKind;

use rustix::process::{Resource, Rlimit, setrlimit};
use thinwall::{Isolation, Scratch, Stdio};
use thinwall_tests::{TOOLS, alone, command};

#[test]
fn guests_run_where_no_file_can_be_written() {
    alone(|| {
        let scratch = Scratch::new(1 << 20, 10).unwrap();
        setrlimit(Resource::Fsize, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
        assert_eq!(scratch.write("file", "text").unwrap_err().kind(), ErrorKind::FileTooLarge);

        let input = b"0123456789".repeat(20_000);
        for isolation in [Isolation::Thread, Isolation::Process] {
            let mut cat = command(TOOLS);
            cat.linux(isolation).arg("cat").stdin(Stdio::bytes(&*input));
            let output = cat.output().unwrap();
            assert!(output.status.success() && output.stdout == input, "{}", output.status);
        }
    });
}
