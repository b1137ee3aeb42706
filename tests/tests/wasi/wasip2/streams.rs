//! The standard streams, of each kind.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread;

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use thinwall::Stdio;
use thinwall::layers::Profiler;

use super::{output, pattern, printed, scenario};

const WAYS: [&str; 4] = ["std", "permits", "splice", "blocking-splice"];

#[test]
fn bytes_reach_captured_output_and_a_file() {
    let bytes = pattern(2_500_000);
    for way in WAYS {
        let mut cat = scenario(&["cat", way]);
        assert_eq!(output(&cat), b"");
        assert!(output(cat.stdin(Stdio::bytes(&*bytes))) == bytes, "{way}");

        // The guest goes on from the host's offset.
        let (mut file, mut written) = (tempfile::tempfile().unwrap(), Vec::new());
        file.write_all(b">").unwrap();
        assert!(cat.stdout(file.try_clone().unwrap()).status().unwrap().success());
        file.rewind().and_then(|()| file.read_to_end(&mut written)).unwrap();
        assert!(written[0] == b'>' && written[1..] == bytes, "{way}");
    }
}

#[test]
fn nothing_is_lost_between_pipes_even_if_the_host_has_made_them_non_blocking() {
    for (way, flags) in
        WAYS.into_iter().flat_map(|way| [(way, OFlags::empty()), (way, OFlags::NONBLOCK)])
    {
        let ((input, mut writer), (mut reader, output)) =
            (io::pipe().unwrap(), io::pipe().unwrap());
        fcntl_setfl(&input, flags).and(fcntl_setfl(&output, flags)).unwrap();
        let mut child = scenario(&["cat", way]).stdin(input).stdout(output).spawn().unwrap();
        let feeder = thread::spawn(move || writer.write_all(&pattern(1_000_000)));
        let mut received = Vec::new();
        reader.read_to_end(&mut received).unwrap();
        assert!(child.wait().unwrap().success() && received == pattern(1_000_000), "{way}");
        feeder.join().unwrap().unwrap();
    }
}

#[test]
fn calls_do_not_block_although_the_streams_of_the_host_do() {
    let (pipe, socket) = (io::pipe().unwrap(), UnixStream::pair().unwrap());
    let outputs: [(OwnedFd, OwnedFd); 2] =
        [(pipe.0.into(), pipe.1.into()), (socket.0.into(), socket.1.into())];
    for (reader, writer) in outputs {
        let (input, _silent) = io::pipe().unwrap();
        let run = scenario(&["without-blocking"])
            .stdin(input.try_clone().unwrap())
            .stdout(writer.try_clone().unwrap())
            .output()
            .unwrap();
        let report = String::from_utf8(run.stderr).unwrap();
        assert!(run.status.success(), "{}: {report}", run.status);
        assert!(
            !(fcntl_getfl(input).unwrap() | fcntl_getfl(writer).unwrap())
                .contains(OFlags::NONBLOCK)
        );
        assert_eq!(io::copy(&mut File::from(reader), &mut io::sink()).unwrap().to_string(), report);
    }
}

#[test]
fn a_pipe_without_a_reader_is_a_closed_stream() {
    let mut cat = scenario(&["cat", "blocking-splice"]);
    assert!(cat.stdin(Stdio::bytes("x")).stdout(io::pipe().unwrap().1).status().unwrap().success());
}

#[test]
fn a_large_read_is_one_transfer() {
    let mut cat = scenario(&["cat", "permits"]);
    cat.stdin(Stdio::bytes(pattern(500_000))).stdout(Stdio::null()).layer(Profiler::new());
    let profile = cat.output().unwrap().profile("").unwrap();
    let count = |name| profile.syscalls.get(name).map(|it| it.count);
    assert_eq!(["read", "write", "ppoll"].map(count), [Some(2), Some(1), None]);
}

#[test]
fn only_a_terminal_is_one() {
    let terminal = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
    assert_eq!(printed(scenario(&["terminals"]).stdin(terminal)), "true false false\n");
}
