//! The daemons of a cluster. They end with the namespace.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Result, ensure};
use xtask::process::CommandExt;
use xtask::workspace::Workspace;

use super::{command, eventually, kubectl};

/// The cluster's own files, in a tmpfs.
pub(super) const FOLDER: &str = "/run/cluster";
pub(super) const KUBECONFIG: &str = "/run/cluster/kubeconfig";

const CLIENT: &str = "
clusters: [{ name: it, cluster: { server: 'https://127.0.0.1:6443', insecure-skip-tls-verify: true } }]
users: [{ name: it, user: { token: test } }]
contexts: [{ name: it, context: { cluster: it, user: it } }]
current-context: it";

const NETWORK: &str = r#"{ "cniVersion": "1.0.0", "name": "pods", "plugins": [{
    "type": "bridge", "isGateway": true, "ipam": { "type": "host-local", "subnet": "10.98.0.0/24" }
}] }"#;

const API_SERVER: &str = "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=certificates \
    --bind-address=127.0.0.1 --advertise-address=10.97.0.1 --service-cluster-ip-range=10.99.0.0/24 \
    --token-auth-file=tokens.csv --service-account-issuer=https://cluster.invalid \
    --service-account-key-file=key.pem --service-account-signing-key-file=key.pem \
    --kubelet-preferred-address-types=InternalIP";

pub(super) fn start(
    workspace: &Workspace,
    binaries: &Path,
    debian: &Path,
    logs: &Path,
) -> Result<()> {
    for name in ["thinwall", "thinwall-oci"] {
        fs::copy(binaries.join(name), Path::new("/usr/local/bin").join(name))?;
    }
    symlink(debian.join("usr/lib/cni"), "/run/cni-plugins")?;
    let shipped = fs::read_to_string(workspace.root.join("examples/kubernetes/containerd.toml"))?;
    fs::create_dir_all(Path::new(FOLDER).join("network"))?;
    for (name, contents) in [
        ("containerd.toml", &*(include_str!("containerd.toml").to_owned() + &shipped)),
        ("kubelet.yaml", include_str!("kubelet.yaml")),
        ("kubeconfig", CLIENT),
        ("network/pods.conflist", NETWORK),
        ("tokens.csv", "test,admin,0,system:masters"),
    ] {
        fs::write(Path::new(FOLDER).join(name), contents)?;
    }
    command("openssl ecparam -genkey -name prime256v1 -noout -out key.pem").run()?;

    let spawn = |line: &str| -> Result<()> {
        let mut daemon = command(line);
        let log = File::create(logs.join(daemon.get_program()).with_extension("log"))?;
        Ok(daemon.stdout(log.try_clone()?).stderr(log).spawn().map(drop)?)
    };
    let wait_for = |what: &str, line: &str| {
        eventually(what, || {
            ensure!(kubectl(line).works(), "`kubectl {line}` fails");
            Ok(())
        })
    };
    println!("==> starting the cluster");
    ["etcd --data-dir=etcd", "containerd --config=containerd.toml", API_SERVER]
        .into_iter()
        .try_for_each(spawn)?;
    wait_for("the API server", "get --raw=/readyz")?;
    for controller in ["kube-controller-manager", "kube-scheduler"] {
        spawn(&format!(
            "{controller} --kubeconfig=kubeconfig --leader-elect=false --secure-port=0"
        ))?;
    }
    spawn("kubelet --config=kubelet.yaml --kubeconfig=kubeconfig --node-ip=10.97.0.1")?;
    wait_for("the node", "wait --for=condition=Ready node/node --timeout=1s")?;
    wait_for("the controllers", "get serviceaccount default")
}
