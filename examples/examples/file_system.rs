//! Serves a file system of your own: a table of the host's, with a file for each row.
//!
//! ```sh
//! cargo run --example file_system
//! ```

use std::ffi::{OsStr, OsString};

use thinwall::fs::{Contents, FileKind, FileSystem, Inode, Metadata, ROOT_INODE};
use thinwall::{Errno, Isolation, Mount, Runtime};

/// Names and texts. The rows' inodes follow the root's.
struct Table(Vec<(&'static str, &'static str)>);

impl Table {
    fn rows(&self) -> impl Iterator<Item = (Inode, &str, &str)> {
        (ROOT_INODE + 1..).zip(&self.0).map(|(inode, &(name, text))| (inode, name, text))
    }

    fn text(&self, file: Inode) -> Result<&str, Errno> {
        self.rows()
            .find_map(|(inode, _, text)| (inode == file).then_some(text))
            .ok_or(Errno::ENOENT)
    }
}

impl FileSystem for Table {
    fn lookup(&self, _directory: Inode, wanted: &OsStr) -> Result<Inode, Errno> {
        self.rows()
            .find_map(|(inode, name, _)| (name == wanted).then_some(inode))
            .ok_or(Errno::ENOENT)
    }

    fn metadata(&self, inode: Inode) -> Result<Metadata, Errno> {
        Ok(match inode {
            ROOT_INODE => Metadata::new(FileKind::Directory, 0),
            file => Metadata::new(FileKind::File, self.text(file)?.len() as u64),
        })
    }

    fn read_dir(&self, _directory: Inode) -> Result<Vec<(OsString, Inode)>, Errno> {
        Ok(self.rows().map(|(inode, name, _)| (name.into(), inode)).collect())
    }

    fn contents(&self, file: Inode) -> Result<Contents, Errno> {
        Contents::from_bytes(self.text(file)?)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let table = Table(vec![("greeting.txt", "Hello from a table!\n"), ("motd", "No news.\n")]);
    let mount = Mount::file_system(table, "/table");

    let runtime = Runtime::new()?;
    let mut cat = runtime.load_bytes(include_bytes!("../guests/tools.wasm"))?.command();
    cat.linux(Isolation::Thread).args(["cat", "/table/greeting.txt"]);
    // This WASI guest prints the greeting.txt of its first mount.
    let greet = runtime.load_bytes(include_bytes!("../guests/greet.wat"))?.command();

    for (kind, mut command) in [("Linux", cat), ("WASI", greet)] {
        let output = command.mount(mount.clone()).output()?;
        print!("The {kind} guest read: {}", String::from_utf8_lossy(&output.stdout));
        assert_eq!(output.stdout, b"Hello from a table!\n");
    }
    Ok(())
}
