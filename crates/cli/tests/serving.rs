//! `invoke`, `compile` and `--tcplisten`.

mod folder;

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::process::Stdio;

use thinwall_tests::pure_function;

use self::folder::Folder;

impl Folder {
    #[track_caller]
    fn expect(&self, line: &str, code: i32, message: &str) {
        let run = self.run(line);
        assert!(
            run.code == Some(code) && run.stderr.contains(message),
            "{line}: {:?} {}",
            run.code,
            run.stderr
        );
    }
}

#[test]
fn invoke_writes_a_file_for_each_item_whatever_its_name() {
    let folder = Folder::new();
    // Names each of its two items by its contents.
    let rename = |item| {
        format!(
            "(i64.store offset={item} (local.get $at) (i64.load offset={} (local.get $at)))",
            item + 8
        )
    };
    let body = format!(
        "(call $echo) (local.set $at (call $get (i32.const 8))) {} {}",
        rename(0),
        rename(20)
    );
    folder.write("f.wat", pure_function("", &body));
    folder.write("up", "../up\n");
    fs::create_dir(folder.0.path().join("out")).unwrap();
    symlink("../nowhere", folder.0.path().join("out/hello%0A")).unwrap();

    folder.expect("thinwall invoke --input s=data --input s=up --output s=out f.wat", 0, "");
    assert_eq!(folder.list("out"), ["%2E.%2Fup%0A", "hello%0A"]);
    assert_eq!(
        [folder.read("out/%2E.%2Fup%0A"), folder.read("out/hello%0A")],
        ["../up\n", "hello\n"]
    );
    assert!(!folder.0.path().join("nowhere").exists());
}

#[test]
fn invoke_says_what_went_wrong_and_loses_nothing() {
    let folder = Folder::new();
    for (body, options, code, message) in [
        ("unreachable", "", 134, "unreachable"),
        ("(loop (br 0))", " --timeout 20ms", 124, "timed out"),
        ("(call $set (i32.const 0) (i32.const 3))", "", 3, "status 3"),
        ("(call $echo) (call $set (i32.const 8) (i32.const -1))", "", 134, "not in its memory"),
        ("(call $echo)", "", 125, "will not replace the input data/greeting.txt"),
        ("", " --input s=absent", 125, "cannot read absent"),
        ("", " --input nameless", 125, "expected a set's name"),
        ("", " --output t=data/.", 125, "a directory of its own"),
    ] {
        folder.write("f.wat", pure_function("", body));
        folder.expect(
            &format!("thinwall invoke --input s=data --output s=data{options} f.wat"),
            code,
            message,
        );
        assert_eq!(folder.list("data"), ["greeting.txt", "logs"]);
    }
}

#[test]
fn precompiled_code_runs_only_when_it_is_allowed() {
    let folder = Folder::new();
    folder.expect("thinwall compile tools.wasm -o tools.bin", 0, "");
    folder.expect("thinwall run --linux tools.bin hello", 125, "--allow-precompiled");
    folder.expect(
        "thinwall run --allow-precompiled --bounds trap tools.bin",
        125,
        "tools.bin: it was made for bounds mprotect",
    );
    assert_eq!(
        folder
            .run("thinwall run --linux --allow-precompiled tools.bin cat data/greeting.txt")
            .stdout,
        "hello\n"
    );

    let code = fs::read(folder.0.path().join("tools.bin")).unwrap();
    let mut piped = folder.command("thinwall run --linux --allow-precompiled /dev/stdin");
    let mut piped = piped.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // The command need not read it all.
    let _ = piped.stdin.take().unwrap().write_all(&code);
    let errors = String::from_utf8(piped.wait_with_output().unwrap().stderr).unwrap();
    assert!(
        errors.contains("/dev/stdin is precompiled, and so has to be a regular file"),
        "{errors}"
    );

    folder.expect("thinwall compile data/greeting.txt -o tools.bin", 125, "not WebAssembly");
    folder.expect(
        "thinwall compile --target s390x-unknown-linux-gnu tools.wasm -o tools.bin",
        125,
        "the targets are",
    );
    assert_eq!(fs::read(folder.0.path().join("tools.bin")).unwrap(), code);
}

#[test]
fn a_guest_serves_an_archive_on_a_listener() {
    let folder = Folder::new();
    folder.write("server.wasm", include_bytes!("../../../examples/server/server.wasm"));
    folder.expect("tar -cf site.tar -C data .", 0, "");
    let mut server = folder
        .command("thinwall run --timeout 2m --tcplisten 127.0.0.1:0 --tar site.tar::/ server.wasm");
    let mut server = server.stderr(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(server.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let address = line.rsplit(' ').next().unwrap();

    let mut client = TcpStream::connect(address).unwrap();
    client.write_all(b"GET /greeting.txt HTTP/1.0\r\n\r\n").unwrap();
    let response = io::read_to_string(client);
    let second = folder.run(&format!("thinwall run --tcplisten {address} server.wasm"));
    server.kill().and_then(|()| server.wait()).unwrap();
    assert!(response.unwrap().ends_with("\r\n\r\nhello\n"));
    assert!(second.stderr.contains(&format!("cannot listen on {address}")), "{}", second.stderr);
}

#[test]
fn a_file_for_stdio_is_the_standard_input() {
    let folder = Folder::new();
    folder.write("tape.wat", include_str!("../../../examples/guests/tape.wat"));
    folder.write("program", "++++++++[>++++++++<-]>+.");
    folder.expect("thinwall invoke --input stdio=program --output stdio=out tape.wat", 0, "");
    assert_eq!(folder.read("out/stdout"), "A");
}
