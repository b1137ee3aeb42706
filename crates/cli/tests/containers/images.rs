//! `thinwall pack`. GNU tar and sha256sum read what it writes.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::STEPS;
use crate::folder::Folder;

impl Folder {
    pub(crate) fn sh(&self, script: &str) -> String {
        let output = self.command("sh -euc").arg(script).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub(crate) fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// The path of a blob, which must be as its descriptor says.
    fn blob(&self, descriptor: &Value, kind: &str) -> String {
        let hash = descriptor["digest"].as_str().unwrap().strip_prefix("sha256:").unwrap();
        let path = format!("image/blobs/sha256/{hash}");
        assert_eq!(self.sh(&format!("sha256sum < {path}")), format!("{hash}  -\n"));
        assert_eq!(descriptor["size"], fs::metadata(self.0.path().join(&path)).unwrap().len());
        assert_eq!(descriptor["mediaType"], format!("application/vnd.oci.image.{kind}"));
        path
    }

    /// Unpacks `image.tar` into `root`, and returns the image's name and its settings.
    fn unpack(&self) -> (Value, Value) {
        self.sh("mkdir image root; tar -xf image.tar -C image");
        assert_eq!(self.json("image/oci-layout"), json!({ "imageLayoutVersion": "1.0.0" }));
        let image = &self.json("image/index.json")["manifests"][0];
        let index = self.json(&self.blob(image, "index.v1+json"));
        let mut settings = Value::Null;
        for (position, architecture) in ["amd64", "arm64", "riscv64"].into_iter().enumerate() {
            let descriptor = &index["manifests"][position];
            assert_eq!(
                descriptor["platform"],
                json!({ "os": "linux", "architecture": architecture })
            );
            let manifest = self.json(&self.blob(descriptor, "manifest.v1+json"));
            let config = self.json(&self.blob(&manifest["config"], "config.v1+json"));
            assert_eq!(config["architecture"], architecture);
            for (number, layer) in manifest["layers"].as_array().unwrap().iter().enumerate() {
                assert_eq!(config["rootfs"]["diff_ids"][number], layer["digest"]);
                self.sh(&format!("tar -xpf {} -C root", self.blob(layer, "layer.v1.tar")));
            }
            settings = config["config"].clone();
        }
        let docker = &self.json("image/manifest.json")[0];
        assert_eq!(
            self.json(&format!("image/{}", docker["Config"].as_str().unwrap()))["config"],
            settings
        );
        (image["annotations"]["io.containerd.image.name"].clone(), settings)
    }
}

#[test]
fn an_image_has_the_module_and_its_files_and_is_the_same_each_time() {
    let folder = Folder::new();
    folder.write("Steps.wasm", STEPS);
    let long = "n".repeat(200);
    folder.sh(&format!(
        "mkdir -p site/{long} inner; cd site; echo one > {long}/{long}; echo outer > shared
        echo two > private; chmod 4700 private; touch -d @1000 private; ln private twin
        ln -s {long}/{long} link; mkfifo pipe; echo inner > ../inner/shared
        tar -czf ../site.tgz .; tar -cf ../inner.tar -C ../inner shared; tar -cf ../outer.tar -C .. site/shared"
    ));
    let line = "thinwall pack --tar site.tgz::/www --tar inner.tar::site/ --tar outer.tar::/ -o image.tar Steps.wasm -x y";
    let first = folder.run(line);
    assert_eq!(first.code, Some(0), "{}", first.stderr);
    folder.sh("mv image.tar first.tar; touch -d @5 Steps.wasm site.tgz");
    assert_eq!(folder.run(line).stderr, first.stderr);
    folder.sh("cmp first.tar image.tar");

    let (name, settings) = folder.unpack();
    assert_eq!(name, "localhost/steps:latest");
    let digest = folder.json("image/index.json")["manifests"][0]["digest"].take();
    assert!(
        first.stderr.ends_with(&format!("localhost/steps:latest@{}\n", digest.as_str().unwrap()))
    );
    let expected = json!({ "User": "65534:65534", "Env": [], "Entrypoint": ["/Steps.wasm"], "Cmd": ["-x", "y"] });
    assert_eq!(settings, expected);
    let files = folder.sh("cd root; cmp Steps.wasm ../Steps.wasm; test ! -e www/pipe; cat www/link www/twin site/shared");
    assert_eq!(files, "one\ntwo\ninner\n");
    let private = fs::metadata(folder.0.path().join("root/www/private")).unwrap();
    assert_eq!((private.mode() & 0o7777, private.mtime(), private.nlink()), (0o744, 1000, 2));
}

#[test]
fn text_becomes_binary_and_linux_is_asked_for() {
    let folder = Folder::new();
    let run = folder.run("thinwall pack --linux --tag shop/greet:1 -o image.tar greet.wat");
    assert_eq!(run.code, Some(0), "{}", run.stderr);
    let (name, settings) = folder.unpack();
    assert_eq!(name, "docker.io/shop/greet:1");
    assert_eq!(
        [&settings["Entrypoint"], &settings["Env"]],
        [&json!(["/greet.wasm"]), &json!(["THINWALL_LINUX=1"])]
    );
    assert!(fs::read(folder.0.path().join("root/greet.wasm")).unwrap().starts_with(b"\0asm"));
}

#[test]
fn what_could_not_run_is_not_packed() {
    let folder = Folder::new();
    folder.write("library.wat", "(module)");
    folder.write("lacking.wat", r#"(module (import "env" "f" (func)) (func (export "_start")))"#);
    folder.write("a+b.wasm", STEPS);
    folder.write("image.tar", "earlier");
    folder.sh("touch .wh.x; tar -cf whiteout.tar .wh.x; tar -cf data.tar data");
    for (rest, message) in [
        ("tools.wasm", "--linux"),
        ("library.wat", "no entry point"),
        ("lacking.wat", "would not start"),
        ("missing.wasm", "missing.wasm"),
        ("a+b.wasm", "pass --tag"),
        ("--tag Shop greet.wat", "lower case"),
        ("--tar whiteout.tar::/ greet.wat", "deleted file"),
        ("--tar data.tar::/../x greet.wat", "`..`"),
        ("--tar image.tar::/ greet.wat", "will not write"),
        (".wh.x", "deleted file"),
    ] {
        folder.fail(&format!("thinwall pack -o image.tar {rest}"), message);
        assert_eq!(folder.read("image.tar"), "earlier");
    }
}
