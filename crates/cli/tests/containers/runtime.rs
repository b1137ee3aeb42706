//! `thinwall-oci`, in front of a runc that only records what it is given.

use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use serde_json::{Value, json};
use thinwall_tests::{TOOLS, can_run};

use crate::STEPS;
use crate::folder::Folder;

const RUNC: &str = r#"#!/bin/sh
case "$*" in *" state "*) exec cat state.json ;; esac
echo "$@" > args
rm -f code process
[ -e /proc/self/fd/3 ] && cat <&3 > code && ! { echo >> /proc/self/fd/3; } 2> /dev/null && touch sealed
for word; do case $word in --process=*) cp "${word#*=}" process ;; esac; done
"#;

const CREATE: &str = "--root /run/x --log log --log-format json --systemd-cgroup create --bundle bundle --no-pivot --pid-file pid it";

/// A bundle whose root has `steps.wasm` and `bin/tools`, and a volume for `/volume`.
struct Node(Folder);

impl Deref for Node {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.0
    }
}

fn spec(args: &[&str]) -> Value {
    json!({
        "ociVersion": "1.0.2",
        "process": { "args": args, "cwd": "/", "env": ["PATH=/none:/bin"], "rlimits": [{ "hard": u64::MAX }] },
        "root": { "path": "rootfs", "readonly": true },
        "mounts": [
            { "destination": "/hidden", "type": "tmpfs", "source": "tmpfs", "options": [] },
            { "destination": "/volume", "type": "none", "source": "volume", "options": ["rbind"], "other": 1 },
        ],
        "annotations": { "io.kubernetes.cri.container-name": "it" },
        "linux": { "namespaces": [{ "type": "pid" }] },
    })
}

fn with(mut spec: Value, annotations: &[(&str, &str)]) -> Value {
    annotations
        .iter()
        .for_each(|(key, value)| spec["annotations"][format!("thinwall/{key}")] = json!(value));
    spec
}

/// The options of `thinwall run` in a process, with the file and its arguments.
fn options(process: &Value) -> String {
    let args = process["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let args = args.skip_while(|it| *it != "--").skip(2);
    Vec::from_iter(args.filter(|it| *it != "--bounds=mprotect")).join(" ")
}

impl Node {
    fn new() -> Self {
        let folder = Folder::new();
        folder.sh("mkdir -p bin bundle/volume bundle/rootfs/bin bundle/rootfs/hidden");
        folder.write("bundle/rootfs/steps.wasm", STEPS);
        folder.write("bundle/rootfs/bin/tools", [b"#!/usr/bin/thinwall exec\n", TOOLS].concat());
        // A file that this process had open could not be executed while another test forks.
        folder.write("runc", RUNC);
        folder.sh("install runc bin; cp bundle/rootfs/steps.wasm bundle/volume");
        Self(folder)
    }

    fn oci(&self, line: &str) -> Command {
        let mut oci = Command::new(env!("CARGO_BIN_EXE_thinwall-oci"));
        oci.args(line.split(' ')).current_dir(&self.0.0).env("THINWALL_OCI_CACHE", "cache");
        oci.env("PATH", format!("bin:{}", env::var("PATH").unwrap()));
        oci
    }

    /// Returns the specification that runc gets in place of this one, or the error in the log.
    fn create(&self, spec: &Value) -> Result<Option<Value>, String> {
        self.sh("rm -rf args log bundle/thinwall");
        self.write("bundle/config.json", spec.to_string());
        let output = self.oci(CREATE).output().unwrap();
        assert_eq!(self.json("bundle/config.json"), *spec);
        if !output.status.success() {
            self.sh("test ! -e args");
            assert_eq!(self.json("log")["level"], "error");
            return Err(self.json("log")["msg"].as_str().unwrap().into());
        }
        Ok((self.read("args").trim_end() != CREATE)
            .then(|| self.json("bundle/thinwall/config.json")))
    }

    fn options(&self, spec: &Value) -> Option<String> {
        self.create(spec).unwrap().map(|spec| options(&spec["process"]))
    }

    /// The inodes of the cache's entries.
    fn cached(&self) -> Vec<u64> {
        let entries = fs::read_dir(self.at("cache")).unwrap().map(Result::unwrap);
        entries
            .filter(|it| it.path().extension().is_none())
            .map(|it| it.metadata().unwrap().ino())
            .collect()
    }

    /// Does runc's part, as far as mounts and a root go. It needs a user namespace.
    fn start(&self, spec: &Value) -> Output {
        let spec = self.create(spec).unwrap().unwrap();
        let mut script = String::from(
            "cd bundle/rootfs; mkdir -p .thinwall/cache proc dev; mount -t proc proc proc; mount --rbind /dev dev\n",
        );
        for mount in spec["mounts"].as_array().unwrap().iter().filter(|it| it["type"] == "bind") {
            script += &format!(
                "touch .{0}; mount --bind {1} .{0}\n",
                mount["destination"], mount["source"]
            );
        }
        script += r#"exec env -i A=1 "$(command -v unshare)" --root=. "$@" 3< ../../code"#;
        let mut unshare = self.command("unshare --map-root-user --mount --pid --fork sh -euc");
        let args =
            spec["process"]["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
        unshare.args([&script, "sh"]).args(args).output().unwrap()
    }
}

#[test]
fn a_module_gets_thinwall_and_its_code_and_all_else_stays() {
    let node = Node::new();
    let before = spec(&["steps.wasm", "--linux", "a b"]);
    let mut after = node.create(&before).unwrap().unwrap();
    assert_eq!(
        node.read("args"),
        "--root=/run/x --log=log --log-format=json --systemd-cgroup create --no-pivot --pid-file=pid \
         --preserve-fds=1 --bundle=bundle/thinwall it\n"
    );
    assert_eq!(options(&after["process"]), "--argv0=steps.wasm /steps.wasm --linux a b");
    node.sh("test -e sealed");
    let run = node.run("thinwall run --allow-precompiled code count");
    assert_eq!(run.stdout, "1\n", "{}", run.stderr);

    for mount in after["mounts"].as_array_mut().unwrap().drain(2..) {
        assert!(mount["destination"].as_str().unwrap().starts_with("/.thinwall/"), "{mount}");
        assert_eq!(mount["options"], json!(["bind", "ro", "nosuid", "nodev"]));
    }
    let bundle = node.0.0.path().canonicalize().unwrap().join("bundle");
    for (pointer, relative) in [("/root/path", "rootfs"), ("/mounts/1/source", "volume")] {
        assert_eq!(after.pointer(pointer), Some(&json!(bundle.join(relative))));
        *after.pointer_mut(pointer).unwrap() = json!(relative);
    }
    after["process"]["args"] = before["process"]["args"].clone();
    assert_eq!(after, before);
}

#[test]
fn the_entry_point_is_found_as_the_container_would_find_it() {
    let node = Node::new();
    node.write("outside.wasm", STEPS);
    node.sh(
        "top=$PWD; cd bundle/rootfs; cp steps.wasm hidden; cp /bin/true bin/native.wasm; echo '#!/bin/sh' > script
        ln -s ../volume/data/app bin/app; mkdir ../volume/1; cp steps.wasm ../volume/1/app; ln -s /volume/1 ../volume/data
        ln -s $top/outside.wasm absolute; ln -s ../../outside.wasm relative; ln -s loop loop; mkfifo pipe.wasm",
    );
    for (name, path) in [
        ("tools", Some("/bin/tools")),
        ("app", Some("/bin/app")),
        ("./bin/../steps.wasm", Some("/./bin/../steps.wasm")),
        ("/../volume/steps.wasm", Some("/../volume/steps.wasm")),
        ("native.wasm", None),
        ("/script", None),
        ("/missing.wasm", None),
        ("/hidden/steps.wasm", None),
        ("/absolute", None),
        ("/relative", None),
        ("../../outside.wasm", None),
        ("/loop", None),
        ("/pipe.wasm", None),
        ("/bin", None),
    ] {
        assert_eq!(node.options(&spec(&[name])), path.map(|path| format!("--argv0={name} {path}")));
    }
    let mut linked = spec(&["/real/steps.wasm"]);
    linked["mounts"][1]["destination"] = json!("/link");
    node.sh("ln -s /real bundle/rootfs/link");
    assert!(node.options(&linked).is_some());
    assert_eq!(node.options(&with(spec(&["/script"]), &[("wrong", "")])), None);
    for line in
        ["--version", "--root /x kill --all it 15", "delete --force it", "exec it mkdir -p x"]
    {
        assert!(node.oci(line).status().unwrap().success());
        assert_eq!(node.read("args").trim_end(), line);
    }
}

#[test]
fn annotations_and_the_memory_limit_become_options() {
    let node = Node::new();
    let mut limited = spec(&["/steps.wasm"]);
    limited["linux"]["resources"]["memory"]["limit"] = json!(64 << 20);
    let mut asking = spec(&["/steps.wasm"]);
    asking["process"]["env"] = json!(["THINWALL_LINUX=1"]);
    let plain = spec(&["/steps.wasm"]);
    for (spec, annotations, expected) in [
        (&limited, &[][..], "--max-memory=67108864 "),
        (&limited, &[("max-memory", "1Mi")], "--max-memory=1Mi "),
        (&asking, &[], "--linux "),
        (&asking, &[("linux", "false")], ""),
        (&plain, &[("linux", "True\n"), ("bounds", "trap")], "--linux --bounds=trap "),
        (
            &plain,
            &[("tcplisten", "a:1, b:2\r\nc:3\n")],
            "--tcplisten=a:1 --tcplisten=b:2 --tcplisten=c:3 ",
        ),
        (
            &plain,
            &[("policy", "/all"), ("policy.it", "/own"), ("policy.other", "/not")],
            "--policy=/own ",
        ),
        (&plain, &[("net", "a:1"), ("net.it", "")], ""),
    ] {
        let found = node.options(&with(spec.clone(), annotations));
        assert_eq!(found.unwrap(), format!("{expected}--argv0=/steps.wasm /steps.wasm"));
    }
}

#[test]
fn a_bad_module_or_annotation_is_in_the_log() {
    let node = Node::new();
    node.write("bundle/rootfs/cut.wasm", &STEPS[..1000]);
    node.write("bundle/rootfs/text.wasm", "secret");
    for (name, annotations, message) in [
        ("cut.wasm", &[][..], "cannot load /cut.wasm"),
        ("text.wasm", &[], "/text.wasm is not WebAssembly"),
        ("steps.wasm", &[("max-compile-cost", "900")], "no annotation thinwall/max-compile-cost"),
        ("steps.wasm", &[("linux", "yes")], "\"true\" or \"false\""),
        ("steps.wasm", &[("bounds", "fast")], "thinwall/bounds"),
    ] {
        let error = node.create(&with(spec(&[name]), annotations)).unwrap_err();
        assert!(error.contains(message) && !error.contains("secret"), "{error}");
    }
    let long = node.create(&with(spec(&["tools"]), &[("linux", &"x".repeat(70_000))]));
    assert_eq!(long.unwrap_err().len(), 1000);
    node.sh("chmod 777 cache");
    assert!(node.create(&spec(&["tools"])).unwrap_err().contains("another user can write to it"));
}

#[test]
fn code_is_compiled_once_and_again_if_it_is_damaged() {
    let node = Node::new();
    node.options(&spec(&["/steps.wasm"])).unwrap();
    let first = node.cached();
    node.sh("cp code first");
    node.options(&spec(&["/volume/steps.wasm"])).unwrap();
    assert_eq!((first.len(), node.cached()), (1, first));

    node.sh("find cache -type f ! -name '*.lock' -exec truncate -s 5000 {} +");
    node.options(&spec(&["/steps.wasm"])).unwrap();
    node.sh("cmp code first");
    node.options(&with(spec(&["/steps.wasm"]), &[("bounds", "trap")])).unwrap();
    assert_eq!(node.cached().len(), 2);
}

#[test]
fn exec_runs_a_module_only_in_a_container_that_has_thinwall() {
    let node = Node::new();
    node.create(&with(spec(&["tools"]), &[("tcplisten", "a:1"), ("linux", "true")])).unwrap();
    // This process stands for the container's first, so its root is the machine's.
    let module = node.at("tools.wasm").display().to_string();
    let line = "--root /x exec --process given.json --detach it";
    for (bundle, program, is_rewritten) in [
        ("bundle/thinwall", &*module, true),
        ("bundle/thinwall", "/bin/sh", false),
        ("bundle", &module, false),
    ] {
        node.write(
            "state.json",
            json!({ "pid": std::process::id(), "bundle": bundle }).to_string(),
        );
        node.write(
            "given.json",
            json!({ "args": [program, "hello"], "cwd": "/", "terminal": true }).to_string(),
        );
        assert!(node.oci(line).status().unwrap().success());
        assert_eq!(node.read("args").trim_end() != line, is_rewritten);
        if is_rewritten {
            let process = node.json("process");
            assert_eq!(options(&process), format!("--linux --argv0={module} {module} hello"));
            assert_eq!(
                [&process["args"][0], &process["terminal"]],
                [&json!("/.thinwall/ld.so"), &json!(true)]
            );
        }
    }
}

#[test]
fn a_rewritten_bundle_runs_in_an_empty_root() {
    let node = Node::new();
    let has_namespaces =
        node.run("unshare --map-root-user --pid --fork --mount-proc true").code == Some(0);
    if !can_run(has_namespaces, "user namespaces") {
        return;
    }
    node.write("bundle/rootfs/file", "in the root");
    let logged = |args: &[&str], annotations: &[(&str, &str)]| {
        let mut spec = with(spec(args), annotations);
        spec["annotations"]["io.kubernetes.container.terminationMessagePath"] = json!("/reason");
        node.write("bundle/rootfs/reason", "");
        let output = node.start(&spec);
        assert!(!String::from_utf8_lossy(&output.stderr).contains("compiling"), "{output:?}");
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stdout).unwrap(),
            node.read("bundle/rootfs/reason"),
        )
    };
    let steps = ["steps.wasm", "vars", "open /file", "read 99", "exit 3"];
    assert_eq!(logged(&steps, &[]), (3, "A=1\nPWD=/\nin the root\n".into(), String::new()));
    assert_eq!(logged(&steps, &[("ro-dir", "/bin")]).0, 1);
    assert_eq!(logged(&steps, &[("ro-dir.misspelt", "/")]).0, 1);
    node.sh("mkdir bundle/rootfs/volume bundle/rootfs/tmp");
    for (step, annotations, code) in [
        ("create /volume/new", &[][..], 0),
        ("create /tmp/new", &[], 0),
        ("create /dev/null", &[], 0),
        ("create /new", &[], 1),
        ("create /volume/../new", &[], 1),
        ("open /proc/self/stat", &[], 1),
        ("open /bin/../proc/self/stat", &[], 1),
        ("create /new", &[("dir", "/")], 0),
    ] {
        assert_eq!(logged(&["steps.wasm", step], annotations).0, code, "{step}");
    }
    let cat = ["tools", "cat", "/file"];
    assert_eq!(logged(&cat, &[("linux", "true")]), (0, "in the root".into(), String::new()));
    assert_eq!(logged(&cat, &[("linux", "true"), ("dir", "")]).0, 1);
    // Its cache is only for what it executes, and shows that nothing was compiled in the container.
    assert_eq!(node.sh("find bundle/rootfs/.thinwall/cache -type f"), "");
    for (args, annotations, message) in [
        (&cat[..], &[][..], "thinwall/linux"),
        (&steps, &[("policy", "/none")], "/none"),
        (&steps, &[("max-stack", "big")], "an annotation is wrong"),
    ] {
        let (code, _, reason) = logged(args, annotations);
        assert!(code == 125 && reason.contains(message), "{reason}");
    }
}

#[test]
fn the_compiler_is_confined_before_it_reads_the_module() {
    let folder = Folder::new();
    let mut command = folder.command("thinwall container-compile trap name");
    let mut compiler = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let process = Path::new("/proc").join(compiler.id().to_string());
    let read = |name| fs::read_to_string(process.join(name)).unwrap();
    while !read("status").contains("NoNewPrivs:\t1") || read("oom_score_adj") != "1000\n" {
        assert_eq!(compiler.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(10));
    }
    assert!(read("limits").lines().any(|it| it.contains("cpu time") && it.contains("1200")));
    if can_run(rustix::process::geteuid().is_root(), "root") {
        assert!(read("status").contains("Uid:\t65533\t65533\t65533"));
        assert!(fs::read_link(process.join("root")).unwrap().ends_with("fdinfo"));
    }
    assert_eq!(compiler.wait().unwrap().code(), Some(125));
}
