//! What each program needs, and which cannot run.

/// Why a program is left out. docs/wasi.md has the same list.
pub(super) fn exception(name: &str) -> Option<&'static str> {
    const HTTP: [&str; 4] = ["api_proxy", "cli_http", "cli_serve", "http"];
    Some(match name {
        _ if HTTP.iter().any(|prefix| name.starts_with(prefix)) => "needs wasi:http",
        "tls_sample_application" => "needs wasi:tls",
        "cli_invoke_async" => "needs the async of WASI 0.3",
        "api_reactor" => "is no command, and takes a stream that the host has made",
        "api_time" => "needs the clocks that Wasmtime's test fakes",
        "cli_many_resources" => "tests Wasmtime's option max-resources",
        "cli_initial_cwd" => "tests Wasmtime's option cwd",
        _ => return None,
    })
}

/// Where Thinwall answers otherwise on purpose, as it does in preview1: a text that the program's
/// failed assertion then has. docs/wasi.md has the same list.
pub(super) fn difference(name: &str) -> Option<&'static str> {
    Some(match name {
        "file_hardlink_across_perms" | "file_rename_across_perms" => "name: \"cross-device\"",
        "file_truncation_readonly" => "name: \"read-only\"",
        "file_stream_not_permitted" => "name: \"bad-descriptor\"",
        // It counts the preopened directories, and finds /dev too.
        "cli_multiple_preopens" => "\"/dev\"",
        _ => return None,
    })
}

/// One run of a program.
pub(super) struct Setup {
    pub(super) options: Vec<String>,
    pub(super) args: Vec<String>,
    /// Paths and contents. The folders `rw/sub` and `ro/sub` exist.
    pub(super) files: Vec<(&'static str, String)>,
    pub(super) streams: Streams,
    pub(super) end: End,
}

pub(super) enum Streams {
    Input(&'static str),
    DirectoryAsInput,
    ClosedOutput,
    /// The input stays open until the program has printed this.
    Prompt(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Status(i32),
    /// In a call of WASI.
    Trap,
    Panic,
}

/// The texts are those that the programs assert.
pub(super) fn of(name: &str) -> Vec<Setup> {
    let bare = || Setup::new("");
    let root = || Setup::new("--dir rw::/");
    let network = "--net 0.0.0.0/0 --net ::/0";
    let usual = |more| Setup::new(&format!("--dir rw::. {network} {more}")).args(&["."]);
    let read_only = || usual("--ro-dir ro::readonly");
    let thought = "And stood awhile in thought";

    vec![match name {
        "api_read_only" => Setup::new("--ro-dir ro::/").file("ro/bar.txt", thought),
        "cli_args" => bare().args(&["hello", "this", "", "is an argument", "with 🚩 emoji"]),
        "cli_argv0" => Setup::new("--argv0 twice").args(&["twice"]),
        "cli_directory_list" => {
            let paths =
                ["rw/foo.txt", "rw/bar.txt", "rw/baz.txt", "rw/sub/wow.txt", "rw/sub/yay.txt"];
            paths.into_iter().fold(root(), |setup, path| setup.file(path, ""))
        }
        "cli_env" => Setup::new("--env frabjous=day --env callooh=callay"),
        "cli_exit_failure" => bare().ends(End::Status(1)),
        "cli_exit_panic" => bare().ends(End::Panic),
        "cli_exit_with_code" => bare().ends(End::Status(42)),
        "cli_file_append" | "cli_file_dir_sync" => root().file("rw/bar.txt", "A first line.\n"),
        "cli_file_read" => root().file("rw/bar.txt", thought),
        // Its other modes test Wasmtime's option hostcall-fuel.
        "cli_hostcall_fuel" => {
            // It wants one preopened directory, and a mount at the root leaves out /dev.
            let mode = |mode| {
                let setup = Setup::new(&format!("--dir rw::/ {network}")).args(&[mode]);
                setup.file("rw/1mb", &"x".repeat(1 << 20))
            };
            let traps =
                ["write-zeroes", "write-stream-buffer-too-large", "write-zeroes-buffer-too-large"];
            let traps = traps.map(|name| mode(name).ends(End::Trap));
            let reads = ["read", "read-file-big", "read-tcp-big"].map(mode);
            return reads.into_iter().chain(traps).collect();
        }
        "cli_large_env" => {
            let variable = |index| format!("--env NAME{index:03}={} ", "x".repeat(1024));
            Setup::new(&(0..512).map(variable).collect::<String>())
        }
        "cli_much_stdout" => bare().args(&[&"x".repeat(10_000), "100"]),
        "cli_multiple_preopens" => Setup::new("--dir rw::/a --dir rw::/b --dir rw::/c"),
        "cli_sleep_forever" => Setup::new("--timeout 250ms").ends(End::Status(124)),
        "cli_stdin" | "cli_stdin_empty" | "cli_splice_stdin" => {
            bare().streams(Streams::Input("So rested he by the Tumtum tree"))
        }
        "cli_stdin_eisdir" => bare().streams(Streams::DirectoryAsInput),
        "cli_stdio_write_flushes" => bare().streams(Streams::Prompt("> ")),
        "cli_stdout_epipe" => bare().streams(Streams::ClosedOutput),
        _ if name.starts_with("cli_") => bare(),
        "file_hardlink_across_perms" | "file_rename_across_perms" | "file_truncation_readonly" => {
            read_only().file("ro/test.txt", "read only test file\n")
        }
        "file_stream_not_permitted" => {
            read_only().file("ro/stream-perms.txt", "stream permission test\n")
        }
        "ip_name_lookup" => usual("--net localhost --net example.com"),
        "pollable_traps" | "stream_pollable_traps" | "udp_send_too_much" => {
            usual("").ends(End::Trap)
        }
        _ => usual(""),
    }]
}

impl Setup {
    fn new(options: &str) -> Self {
        Self {
            options: options.split_whitespace().map(str::to_owned).collect(),
            args: Vec::new(),
            files: Vec::new(),
            streams: Streams::Input(""),
            end: End::Status(0),
        }
    }

    fn args(self, args: &[&str]) -> Self {
        Self { args: args.iter().map(|&arg| arg.to_owned()).collect(), ..self }
    }

    fn file(mut self, path: &'static str, text: &str) -> Self {
        self.files.push((path, text.to_owned()));
        self
    }

    fn streams(self, streams: Streams) -> Self {
        Self { streams, ..self }
    }

    fn ends(self, end: End) -> Self {
        Self { end, ..self }
    }
}
