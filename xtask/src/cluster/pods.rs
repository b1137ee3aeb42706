//! What has to hold for pods.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use jzon::{JsonValue, object};
use xtask::process::CommandExt;
use xtask::server;
use xtask::workspace::Workspace;

use super::images::PAGE;
use super::{eventually, kubectl};

const CACHE: &str = "/var/cache/thinwall";

/// A pod's name, image, annotation and command; then its exit code, and a part of its log or, for
/// 125 and 128, of its status.
type Job = (&'static str, &'static str, &'static str, &'static [&'static str], i32, &'static str);

#[rustfmt::skip]
const JOBS: &[Job] = &[
    ("image", "steps", "", &[], 0, "from the image"),
    ("failing", "steps", "", &["steps.wasm", "complain no luck", "exit 3"], 3, "no luck"),
    ("component", "steps", "", &["/modules/steps-component.wasm", "say 0.2"], 0, "0.2"),
    ("linux", "tools", "", &[], 0, "Hello, pod!"),
    ("granted", "steps", "linux=true", &["/modules/tools.wasm", "hello"], 0, "Hello, world!"),
    ("forking", "steps", "linux=true", &["/modules/forking.wasm"], 0, "Hello, world!"),
    ("native", "busybox", "wrong=ignored", &["sh", "-c", "echo /.*; exit 4"], 4, "/. /..\n"),
    ("trap", "steps", "", &["/modules/trap.wasm"], 134, "unreachable"),
    ("runtime", "steps", "dir=/", &["/steps.wasm", "create /.thinwall/libc.so.6"], 1, "Read-only file system"),
    ("read-only", "steps", "dir=/", &["/steps.wasm", "create /x"], 1, "Read-only file system"),
    ("runtime-memory", "steps", "dir=/", &["/steps.wasm", "open /proc/1/mem"], 1, "Permission denied"),
    ("memory", "steps", "max-memory=16Mi", &["/steps.wasm", "fill 20000000"], 134, "memory allocation"),
    ("policy", "steps", "policy=/modules/policy.toml", &["/steps.wasm", "open /steps.wasm"], 1, "policy"),
    ("cut", "steps", "", &["/modules/cut.wasm"], 128, "/modules/cut.wasm"),
    ("page", "steps", "", &["/modules/page.wasm"], 128, "is not WebAssembly"),
    ("unknown", "steps", "bonds=trap", &[], 128, "there is no annotation thinwall/bonds"),
    ("strategy", "steps", "bounds=fast", &[], 128, "thinwall/bounds"),
    ("imports", "steps", "", &["/modules/imports.wasm"], 125, "missing"),
    ("refused", "tools", "linux=false", &[], 125, "thinwall/linux"),
    ("no-policy", "steps", "policy=/none.toml", &[], 125, "/none.toml"),
    ("size", "steps", "max-stack=big", &[], 125, "an annotation is wrong"),
    ("seccomp", "steps", "bounds=uffd", &[], 125, "userfaultfd"),
];

pub(super) fn check(workspace: &Workspace) -> Result<()> {
    let manifests = workspace.root.join("examples/kubernetes");
    for name in ["runtime-class.yaml", "server.yaml"] {
        kubectl("apply -f").arg(manifests.join(name)).run()?;
    }
    check_replicas()?;
    check_sidecar()?;
    check_jobs()
}

/// Runs kubectl with this standard input, and returns its exit code and its output.
pub(super) fn pipe(line: &str, last: &[&str], input: &str) -> Result<(i32, String)> {
    let mut child =
        kubectl(line).args(last).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    child.stdin.take().context("no pipe")?.write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    Ok((output.status.code().unwrap_or(-1), String::from_utf8(output.stdout)?))
}

pub(super) fn apply(manifest: &str) -> Result<()> {
    ensure!(pipe("apply -f -", &[], manifest)?.0 == 0, "kubectl refuses {manifest}");
    Ok(())
}

pub(super) fn get(what: &str) -> Result<JsonValue> {
    Ok(jzon::parse(&kubectl(&format!("get {what} --output=json")).read()?)?)
}

pub(super) fn server_at(ip: &JsonValue) -> Result<SocketAddr> {
    Ok(format!("{ip}:8080").parse()?)
}

/// The names and the inodes of the entries in the node's cache.
fn compiled() -> Result<Vec<(String, u64)>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(CACHE)? {
        let entry = entry?;
        entries.push((entry.file_name().display().to_string(), entry.metadata()?.ino()));
    }
    entries.retain(|(name, _)| !name.ends_with(".lock"));
    Ok(entries)
}

fn check_replicas() -> Result<()> {
    println!("==> three replicas");
    let serves = || {
        kubectl("rollout status deployment/server --timeout=120s").read()?;
        eventually("three endpoints", || {
            let slices = get("endpointslices --selector=kubernetes.io/service-name=server")?;
            let endpoints = slices["items"].members().flat_map(|it| it["endpoints"].members());
            let ready = Vec::from_iter(endpoints.filter(|it| it["conditions"]["ready"] == true));
            ensure!(ready.len() == 3, "there are {}", ready.len());
            ready.iter().try_for_each(|it| {
                server::expect(server_at(&it["addresses"][0])?, ("GET /", ""), (200, PAGE))
            })
        })
    };
    serves()?;
    let first = compiled()?;
    ensure!(first.len() == 1, "the cache has {first:?}");
    kubectl("rollout restart deployment/server").run()?;
    serves()?;
    ensure!(compiled()? == first, "a second start has compiled again");
    Ok(())
}

fn check_sidecar() -> Result<()> {
    println!("==> a native sidecar, probes, volumes, logs, exec and SIGTERM");
    apply(include_str!("pods.yaml"))?;
    kubectl("wait --for=condition=Ready pod/sidecar --timeout=120s").run()?;
    let address = server_at(&get("pod/sidecar")?["status"]["podIP"])?;
    server::expect(address, ("GET /", ""), (200, "from the sidecar"))?;
    eventually("the guest's file", || server::expect(address, ("GET /made", ""), (200, "")))?;
    let log = kubectl("logs sidecar --container=steps").read()?;
    ensure!(log.contains("to stdout\n") && log.contains("to stderr\n"), "the log is {log:?}");

    for (options, command, input, code, output) in [
        ("--container=native", &["wget", "-qO-", "127.0.0.1:8080"][..], "", 0, "from the sidecar"),
        ("--container=steps", &["/steps.wasm", "vars", "exit 7"], "", 7, "GREETING=hello\n"),
        (
            "--container=steps --stdin",
            &["/modules/steps-component.wasm"],
            "say typed\n",
            0,
            "typed\n",
        ),
    ] {
        let found = pipe(&format!("exec sidecar {options} --"), command, input)?;
        ensure!(found.0 == code && found.1.contains(output), "{command:?} gives {found:?}");
    }
    // `script` gives kubectl a terminal, which turns a newline into two bytes.
    let line = "kubectl exec sidecar -c steps -it -- /steps.wasm 'say terminal' 'exit 0'";
    let output = super::command("script --quiet --return /dev/null --command").arg(line).read()?;
    ensure!(output.contains("terminal\r\n"), "with a terminal, exec gives {output:?}");

    // The finalizer keeps the pod's status. After the grace period, SIGKILL would make that 137.
    kubectl("patch pod/sidecar --patch")
        .arg(r#"{"metadata": {"finalizers": ["example.com/keep"]}}"#)
        .run()?;
    kubectl("delete pod/sidecar --wait=false").run()?;
    for index in 0..2 {
        let code = &ending("sidecar", index)?["exitCode"];
        ensure!(*code == 143, "SIGTERM has given {code}");
    }
    Ok(())
}

/// Waits until a pod's container has ended, and returns how.
fn ending(pod: &str, container: usize) -> Result<JsonValue> {
    eventually(&format!("the end of {pod}"), || {
        let state =
            get(&format!("pod/{pod}"))?["status"]["containerStatuses"][container]["state"].take();
        ensure!(state.has_key("terminated"), "its state is {state}");
        Ok(state["terminated"].clone())
    })
}

/// A pod with one container, which is confined as far as Kubernetes can.
pub(super) fn pod(name: &str, image: &str, annotation: &str, command: &[&str]) -> JsonValue {
    let mut annotations = object! {};
    if let Some((key, value)) = annotation.split_once('=') {
        annotations[format!("thinwall/{key}")] = value.into();
    }
    object! {
        apiVersion: "v1",
        kind: "Pod",
        metadata: { name: name, annotations: annotations },
        spec: {
            runtimeClassName: "thinwall",
            restartPolicy: "Never",
            volumes: [{ name: "modules", configMap: { name: "modules", defaultMode: 0o755 } }],
            containers: [{
                name: "it",
                image: format!("localhost/{image}"),
                imagePullPolicy: "Never",
                command: command,
                volumeMounts: [{ name: "modules", mountPath: "/modules" }],
                securityContext: {
                    runAsUser: 1000,
                    readOnlyRootFilesystem: true,
                    allowPrivilegeEscalation: false,
                    capabilities: { drop: ["ALL"] },
                    seccompProfile: { "type": "RuntimeDefault" },
                },
            }],
        },
    }
}

fn check_jobs() -> Result<()> {
    println!("==> pods that end, or cannot start");
    for (name, image, annotation, command, ..) in JOBS {
        let mut pod = pod(name, image, annotation, command);
        if *name == "runtime" {
            // Not even root, with a root that it can change, reaches the node's files.
            pod["spec"]["containers"][0]["securityContext"] = object! { runAsUser: 0 };
        }
        apply(&pod.dump())?;
    }
    let mut failures = 0;
    for &(name, .., code, part) in JOBS {
        let ending = ending(name, 0)?;
        let text = match code {
            125 | 128 => ending["message"].to_string(),
            _ => kubectl(&format!("logs {name}")).read()?,
        };
        let is_right = ending["exitCode"] == code && text.contains(part);
        println!(
            "{name:<15} {:>3} {}",
            ending["exitCode"].dump(),
            text.lines().next().unwrap_or_default()
        );
        if !is_right {
            println!("    FAILED: expected {code} and {part:?}, and got {text:?}");
            failures += 1;
        }
    }
    ensure!(failures == 0, "{failures} pods have not ended as they should");
    kubectl("delete deployment/server").run()
}
