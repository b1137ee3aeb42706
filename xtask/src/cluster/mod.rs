//! `cargo xtask cluster`: pods on a real Kubernetes of one node, which leaves nothing behind.
//!
//! This command executes itself again through `isolate.sh`. All that listens there does so in a
//! network namespace that has no way out.

mod daemons;
mod images;
mod pods;
mod timing;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use xtask::packages;
use xtask::process::CommandExt;
use xtask::workspace::Workspace;

const DEBIAN: &[&str] = &["busybox-static", "containerd", "containernetworking-plugins", "runc"];
const CONDA: [&str; 4] =
    ["etcd=3.4", "kubernetes-client=1.34", "kubernetes-node=1.34", "kubernetes-server=1.34"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Try the `thinwall` and `thinwall-oci` in this folder, in place of a new release build
    #[arg(long, value_name = "DIR")]
    binaries: Option<PathBuf>,

    #[arg(long, hide = true)]
    isolated: bool,
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let folder = workspace.target.join("cluster");
    let (debian, conda, logs) = (folder.join("debian"), folder.join("conda"), folder.join("logs"));
    if options.isolated {
        ensure!(std::os::unix::process::parent_id() == 1, "--isolated is not for use by hand");
        daemons::start(
            workspace,
            options.binaries.as_deref().context("no binaries")?,
            &debian,
            &logs,
        )?;
        images::import(workspace, &debian)?;
        pods::check(workspace).inspect_err(|_| _ = kubectl("get events").run())?;
        return Ok(fs::write(logs.join("figures.csv"), timing::measure()?)?);
    }

    ensure!(fs::metadata("/proc/self")?.uid() == 0, "a cluster needs root");
    packages::require(&[("ip", "iproute2"), ("openssl", "openssl")])?;
    packages::unpack_debian("bookworm", DEBIAN, &debian)?;
    if !conda.join("bin/kubelet").exists() {
        packages::conda_create(&conda)
            .args(CONDA)
            .run()
            .context("Kubernetes comes from conda-forge")?;
    }
    let binaries = match &options.binaries {
        Some(folder) => folder.canonicalize()?,
        None => {
            workspace.release_binary("thinwall")?;
            workspace.release_binary("thinwall-oci")?.with_file_name("")
        }
    };
    fs::create_dir_all(&logs)?;

    let mut search = vec!["/usr/local/bin".into(), conda.join("bin")];
    search.extend(["usr/bin", "usr/sbin"].map(|it| debian.join(it)));
    search.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let mut isolated = Command::new("sh");
    isolated.arg(workspace.root.join("xtask/src/cluster/isolate.sh")).arg(&logs);
    isolated.arg(env::current_exe()?).args(["cluster", "--isolated", "--binaries"]).arg(binaries);
    isolated.env("PATH", env::join_paths(search)?).env("KUBECONFIG", daemons::KUBECONFIG);

    let before = traces()?;
    let result = isolated.run().with_context(|| format!("the logs are in {}", logs.display()));
    let after = traces()?;
    let changed = Vec::from_iter(after.iter().filter(|it| !before.contains(it)));
    ensure!(changed.is_empty(), "the cluster has left these behind: {changed:#?}");
    result?;
    workspace.save_results("kubernetes", &fs::read(logs.join("figures.csv"))?)
}

/// What a cluster would change if it got out: settings, mounts, interfaces, cgroups and folders.
fn traces() -> Result<Vec<String>> {
    const SCRIPT: &str =
        "cd /proc/sys; grep -H . vm/overcommit_memory vm/panic_on_oom kernel/panic \
        kernel/panic_on_oops kernel/keys/root_max* net/ipv4/ip_forward kernel/hostname
        cat /proc/self/mounts; ls /sys/class/net
        find /sys/fs/cgroup -name 'thinwall*' -o -name 'k8s*' -o -name 'kube*'
        find /run /var/lib /var/log /var/cache /opt /usr/local/bin -maxdepth 1";
    Ok(Command::new("sh").args(["-c", SCRIPT]).read()?.lines().map(String::from).collect())
}

/// A program and its arguments, with a space after each.
fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).current_dir(Path::new(daemons::FOLDER));
    command
}

fn kubectl(line: &str) -> Command {
    command(&format!("kubectl {line}"))
}

/// Tries again and again until `attempt` succeeds, for up to two minutes.
fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    use std::time::{Duration, Instant};

    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed().as_secs() < 120 => {
                std::thread::sleep(Duration::from_millis(300))
            }
            result => return result.with_context(|| format!("waiting for {what}")),
        }
    }
}
