//! The examples in docs/standalone.md.

use std::os::unix::fs::symlink;
use std::path::Path;

use crate::folder::Folder;
use crate::packages::{CARGO_RUN, depend_on};

fn blocks(language: &str) -> Vec<&'static str> {
    let page = include_str!("../../../../docs/standalone.md");
    page.split("```").filter_map(|it| it.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn its_package_and_its_object_run() {
    let folder = Folder::new();
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    for name in ["examples", "tests"] {
        symlink(repository.join(name), folder.0.path().join(name)).unwrap();
    }
    folder.write("user.rs", blocks("rust")[0]);
    folder.write("host.c", blocks("c")[0]);
    let commands = blocks("sh")[..2].concat().replace(" && ", "\n");
    let output = String::from_iter(commands.lines().map(|line| folder.succeed(line)));
    assert_eq!(output, "from WASI\n");
    depend_on(&folder, &["shout"]);
    folder.succeed(CARGO_RUN);
}
