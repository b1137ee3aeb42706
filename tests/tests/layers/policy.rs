//! Policies: in code, from a file and from a run.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use thinwall::layers::{Policy, Recorder, Trace};
use thinwall::{Command, Errno, Isolation, Mount, Stdio, Syscall};
use thinwall_tests::Recorder as Log;

use crate::actors::{KINDS, Kind};
use crate::remote::{self, Remote};
use crate::tree::folder;

#[test]
fn the_last_rule_for_a_call_counts_and_refusals_are_counted() {
    let policy = Policy::allow_all()
        .deny("@files")
        .allow("open")
        .deny_with([Syscall::mkdir], Errno::ENOSPC)
        .errno(Errno::EROFS);
    for kind in KINDS {
        let folder = folder(&["file = text"]);
        let mut guest = kind.start_in(&folder, |it| it.layer(policy.clone()));
        assert_eq!(guest.cat("file").unwrap(), b"text");
        assert_eq!([guest.mkdir("a"), guest.mkdir("b")], [Err("ENOSPC"); 2]);
        assert_eq!(guest.unlink("file"), Err("EROFS"));
        let refused: Vec<_> = guest.finish().0.get::<Policy>().unwrap().iter().collect();
        assert_eq!(refused, [(Syscall::mkdirat, 2), (Syscall::unlinkat, 1)]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}

#[test]
fn a_kill_ends_the_guest_before_the_call() {
    let (folder, policy) = (folder(&["file = text"]), Policy::allow_all().kill("unlink"));
    let mut wasi = crate::guest::command(&format!(
        r#"{} (data (i32.const 0) "file")
        (func (export "_start") (drop (call $path_unlink_file (i32.const 3) (i32.const 0) (i32.const 4))))"#,
        crate::guest::MEMORY
    ));
    let status = wasi.mount(Mount::dir(&folder, "/")).layer(policy.clone()).status().unwrap();
    assert_eq!(status.signal(), Some(libc::SIGSYS));
    for isolation in crate::actors::LINUX {
        let mut guest = Remote::start(remote::command(isolation).layer(policy.clone()));
        assert_eq!(guest.call(Syscall::unlink, &[&folder.path().join("file")]), Err(Errno::ECHILD));
        assert_eq!(guest.finish().status.signal(), Some(libc::SIGSYS));
    }
    assert!(folder.path().join("file").exists());
}

#[test]
fn a_policy_that_only_logs_refuses_nothing() {
    for kind in KINDS {
        let (folder, log) = (folder(&[]), Log::default());
        let policy = Policy::allow_all().kill("mkdir").log(Trace::new(log.clone())).log_only();
        let mut guest = kind.start_in(&folder, |it| it.layer(policy));
        assert_eq!(guest.mkdir("new"), Ok(()));
        assert_eq!(guest.finish().0.get::<Policy>().unwrap().iter().count(), 1);
        let text = log.text();
        assert!(
            text.starts_with("mkdirat(")
                && text.ends_with(") = would be refused by the policy (SIGSYS)\n"),
            "{text}"
        );
    }
}

#[test]
fn a_policy_follows_a_guest_into_threads_and_children() {
    let mut guest = Remote::start(
        remote::command(Isolation::Process).layer(Policy::allow_all().deny("getuid")),
    );
    let is_refused =
        |guest: &mut Remote| assert_eq!(guest.call(Syscall::getuid, &[]), Err(Errno::EPERM));
    guest.in_thread(is_refused);
    assert_eq!(guest.in_child(is_refused), 0);
    assert_eq!(
        guest.finish().layers.get::<Policy>().unwrap().iter().collect::<Vec<_>>(),
        [(Syscall::getuid, 2)]
    );
}

#[test]
fn a_native_program_runs_only_if_every_policy_allows_it_and_a_module_stays_under_them() {
    let folder = folder(&["script = #!/bin/sh\nexit 7"]);
    let module = r#"(module (import "wali" "SYS_getuid" (func $id (result i32)))
        (import "wali" "SYS_exit_group" (func $exit (param i32)))
        (func (export "_start") (call $exit (i32.sub (i32.const 0) (call $id)))))"#;
    fs::write(folder.path().join("module"), wat::parse_str(module).unwrap()).unwrap();
    let execute = |name: &str, policies: &[Policy]| {
        let path = folder.path().join(name);
        fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        let mut command = remote::command(Isolation::Process);
        policies.iter().cloned().fold(&mut command, Command::layer);
        let mut guest = Remote::start(&command);
        (guest.call(Syscall::execve, &[&path]).unwrap_err(), guest.finish().status.code().unwrap())
    };
    let (strict, lenient) = (Policy::allow_all(), Policy::allow_all().allow_native_exec());
    let logging = Policy::allow_all().log(Trace::new(std::io::sink())).log_only();
    for policies in [
        vec![strict.clone()],
        vec![lenient.clone(), strict.clone()],
        vec![strict.clone(), logging.clone()],
    ] {
        assert_eq!(execute("script", &policies), (Errno::EPERM, 0));
    }
    assert_eq!(execute("script", &[lenient, logging]), (Errno::ECHILD, 7));
    assert_eq!(
        execute("module", &[strict.deny_with("getuid", Errno::EIO)]),
        (Errno::ECHILD, libc::EIO)
    );
}

#[test]
fn a_native_program_is_found_through_a_descriptor_that_closes_on_exec() {
    let folder = tempfile::tempdir().unwrap();
    let [link, script] = ["link", "script"].map(|name| folder.path().join(name));
    for way in ["itself", "link", "interpreter", "directory"] {
        let mut guest = Remote::start(&remote::command(Isolation::Process));
        let mut open =
            |path: &str| format!("/dev/fd/{}", guest.open(path, libc::O_CLOEXEC).unwrap());
        (0..20).for_each(|_| _ = open("/bin/false"));
        let path = match way {
            "itself" => open("/bin/true"),
            "directory" => open("/bin") + "/true",
            "link" => {
                std::os::unix::fs::symlink(open("/bin/true"), &link).unwrap();
                link.display().to_string()
            }
            _ => {
                // A child that another test forks could still hold a file that we had written.
                let write = format!("echo '#!{}' > $0 && chmod +x $0", open("/bin/true"));
                let mut shell = std::process::Command::new("sh");
                assert!(shell.args(["-c", &write]).arg(&script).status().unwrap().success());
                script.display().to_string()
            }
        };
        let name = i32::try_from(guest.put(b"true\0")).unwrap();
        let argv = [name, 0].map(i32::to_le_bytes);
        let outcome = guest.call(Syscall::execve, &[&path, &argv.as_flattened()]);
        assert_eq!(outcome, Err(Errno::ECHILD), "{way}");
        assert!(guest.finish().status.success(), "{way}");
    }
}

#[test]
fn a_policy_from_a_run_allows_that_run_and_no_more() {
    for kind in KINDS {
        let folder = folder(&["file = text"]);
        let mut first = kind.start_in(&folder, |it| it.layer(Recorder::new()));
        first.cat("file").unwrap();
        let text = first.finish().0.get::<Recorder>().unwrap().policy().to_toml();

        let mut second = kind.start_in(&folder, |it| it.layer(Policy::from_toml(&text).unwrap()));
        assert_eq!(second.cat("file").unwrap(), b"text");
        assert_eq!(second.unlink("file"), Err("EPERM"), "{text}");
    }
}

#[test]
fn a_mistake_in_code_keeps_the_guest_from_starting() {
    let mut command = Kind::Wasi.command();
    let error = command
        .layer(Policy::allow_all().deny("sokcet"))
        .stdin(Stdio::null())
        .instantiate()
        .unwrap_err();
    assert_eq!(
        std::error::Error::source(&error).unwrap().to_string(),
        r#"the policy: there is no syscall "sokcet""#
    );
}

/// Every key of version 1. This text must keep its meaning in all later releases.
const VERSION_1: &str = include_str!("policy-1.toml");

#[test]
fn a_stored_policy_means_what_it_did_however_it_was_saved() {
    let expected = Policy::deny_all()
        .errno(Errno::ENOSYS)
        .allow("@io,@memory,@network,@signals,getpid")
        .deny("kill")
        .kill("@credentials")
        .deny_with("@files", Errno::ENOENT)
        .allow("openat")
        .allow_net("127.0.0.1:5432".parse().unwrap())
        .allow_net("[fd00::/8]:8000-8099".parse().unwrap())
        .deny_net("fd00::1".parse().unwrap())
        .allow_native_exec()
        .log_only()
        .to_toml();
    for text in [VERSION_1, &format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n")), &expected] {
        assert_eq!(Policy::from_toml(text).unwrap().to_toml(), expected);
    }
}

#[test]
fn a_mistake_in_a_file_is_reported_with_its_line() {
    let cases = [
        ("deny = []", 1, "version = 1"),
        ("\nversion = 2\nnew = 1", 2, "version 2"),
        ("version = 1\n\ndenny = []", 3, "unknown key `denny`"),
        ("version = 1\n[network]\nalow = []", 3, "unknown key `alow`"),
        ("version = 1\ndeny = [\n'read',\n'raed']", 4, r#"no syscall "raed""#),
        ("version = 1\ndeny = ['network']", 2, r#""@network""#),
        ("version = 1\ndeny = ['fd_write']", 2, "WASI"),
        ("version = 1\nkill = ['@net']", 2, "@io, @files"),
        ("version = 1\ndeny = 'read'", 2, "expected a sequence"),
        ("version = 1\ndeny = ['read'", 2, "unclosed"),
        ("version = 1\ndefault = 'maybe'", 2, "`allow`, `deny`, `kill`"),
        ("version = 1\nallow = ['read']", 2, r#"default = "deny""#),
        ("version = 1\nallow = []", 2, r#"default = "deny""#),
        ("version = 1\nerrno = 'EWHAT'", 2, "EWHAT"),
        ("version = 1\n[errors]\nNOPE = []", 3, "NOPE"),
        ("version = 1\ndeny = ['open']\nkill = ['creat']", 3, r#"line 2 as "open""#),
        ("version = 1\n[network]\nallow = ['example.org:80']", 3, "in numbers"),
        ("version = 1\ndeny = [\"\\u001b[2J\"]", 2, r"\u{1b}[2J"),
    ];
    for (text, line, cause) in cases {
        let error = Policy::from_toml(text).unwrap_err();
        let message = error.to_string();
        assert!(
            message.starts_with(&format!("line {line}: ")) && message.contains(cause),
            "{text}: {message}"
        );
        assert_eq!(error.line(), Some(line));
    }
    assert!(
        Policy::from_file("/dev/zero")
            .unwrap_err()
            .to_string()
            .starts_with("/dev/zero: it is larger")
    );
}

#[test]
fn a_policy_of_the_largest_size_is_read_to_its_end() {
    // Counting the lines before each item would take 30 billion steps, and `alone` would give up.
    thinwall_tests::alone(|| {
        let (comment, items) = ("-".repeat(700_000), "'read',\n".repeat(40_000));
        let text = format!("version = 1\n#{comment}\ndeny = [\n{items}'raed']");
        assert_eq!(Policy::from_toml(&text).unwrap_err().line(), Some(40_004));
    });
}

#[test]
fn a_rule_on_a_call_holds_for_its_form_with_a_descriptor() {
    let policy = Policy::allow_all().allow_native_exec().deny_with("execve,kill,chmod", Errno::EIO);
    let mut guest = Remote::start(remote::command(Isolation::Process).layer(policy));
    let id = guest.call(Syscall::getpid, &[]).unwrap();
    let pidfd = guest.call(Syscall::pidfd_open, &[&id]).unwrap();
    assert_eq!(guest.call(Syscall::pidfd_send_signal, &[&pidfd, &0]), Err(Errno::EIO));
    for syscall in [Syscall::execveat, Syscall::fchmodat2] {
        assert_eq!(guest.call(syscall, &[&pidfd, &"name"]), Err(Errno::EIO), "{syscall}");
    }
}

#[test]
fn only_a_guest_without_layers_gets_privileged_calls_and_the_priorities_of_strangers() {
    let mut stranger = std::process::Command::new("sleep").arg("100").spawn().unwrap();
    let answers = |command: &Command| {
        let mut guest = Remote::start(command);
        let id = i64::from(stranger.id());
        // Linux finds fault with the time before it looks at privileges.
        [
            guest.call(Syscall::settimeofday, &[&&[0xff; 16][..]]),
            guest.call(Syscall::setpriority, &[&0, &id, &19]),
        ]
    };
    let mut command = remote::command(Isolation::Process);
    let bare = answers(&command);
    let layered = answers(command.layer(Policy::allow_all().allow_native_exec()));
    stranger.kill().and_then(|()| stranger.wait()).unwrap();
    assert_eq!([bare, layered], [[Err(Errno::EINVAL), Ok(0)], [Err(Errno::EPERM); 2]]);
}

#[test]
fn a_stored_policy_that_names_a_call_which_was_refused_then_rules_no_other() {
    let read = |lists| Policy::from_toml(&format!("version = 1\ndefault = 'deny'\n{lists}"));
    let named = read("allow = ['kill', 'execveat']\ndeny = ['pidfd_send_signal']").unwrap();
    assert_eq!(named.to_toml(), read("allow = ['kill']").unwrap().to_toml());
}
