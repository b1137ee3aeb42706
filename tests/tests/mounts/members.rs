//! Archives that other programs write, header by header, beside what GNU tar extracts from them.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use thinwall::{Mount, Tar};
use thinwall_tests::{alone, has_program};

use crate::actors::{Actor, Kind};
use crate::archives::pack;
use crate::guest::command;
use crate::preview1::filetype;
use crate::tree::folder;

const END: [u8; 1024] = [0; _];

/// A header that states `size`, whatever follows it.
fn header(kind: u8, name: &str, target: &str, size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_ustar();
    let fields = header.as_old_mut();
    fields.name[..name.len()].copy_from_slice(name.as_bytes());
    fields.linkname[..target.len()].copy_from_slice(target.as_bytes());
    fields.linkflag = [kind];
    header.set_mode(0o755);
    header.set_mtime(1_000_000);
    header.set_size(size);
    header.set_cksum();
    header.as_bytes().to_vec()
}

fn patched(block: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    let mut header = tar::Header::from_byte_slice(&block).clone();
    header.as_mut_bytes()[at..][..bytes.len()].copy_from_slice(bytes);
    header.set_cksum();
    header.as_bytes().to_vec()
}

fn padded(data: impl AsRef<[u8]>) -> Vec<u8> {
    let mut data = data.as_ref().to_vec();
    data.resize(data.len().next_multiple_of(512), 0);
    data
}

fn member(kind: u8, name: &str, data: impl AsRef<[u8]>) -> Vec<u8> {
    [header(kind, name, "", data.as_ref().len() as u64), padded(data)].concat()
}

fn file(name: &str) -> Vec<u8> {
    member(b'0', name, format!("this is {name}"))
}

fn directory(name: &str) -> Vec<u8> {
    header(b'5', name, "", 0)
}

fn symlink(name: &str, target: &str) -> Vec<u8> {
    header(b'2', name, target, 0)
}

fn pax(kind: u8, records: &[&str]) -> Vec<u8> {
    let record = |text: &&str| {
        let with_len = |len: usize| format!("{len} {text}\n");
        (text.len()..).find(|len| with_len(*len).len() == *len).map(with_len).unwrap()
    };
    member(kind, "pax", records.iter().map(record).collect::<String>())
}

fn mounted(archive: &[u8]) -> Actor {
    let tar = Tar::from_reader(archive).unwrap();
    Kind::Wasi.start(Kind::Wasi.command().mount(Mount::tar(&tar, "/")), "/")
}

fn refusal(archive: &[u8]) -> String {
    Tar::from_reader(archive).unwrap_err().to_string()
}

/// Directories that no header lists get the time of extraction, so only files' times are compared.
fn assert_same(guest: &mut Actor, root: &Path, name: &str) {
    let path = root.join(name);
    let (native, found) = (path.symlink_metadata().unwrap(), guest.stat(name, false).unwrap());
    if native.is_dir() {
        let names = fs::read_dir(path).unwrap().map(|it| it.unwrap().file_name());
        let mut names = Vec::from_iter(names.map(|it| it.into_string().unwrap()));
        names.iter().for_each(|inner| assert_same(guest, root, &format!("{name}/{inner}")));
        names.extend([".", ".."].map(Into::into));
        names.sort();
        assert_eq!(guest.list(name).unwrap(), Vec::from_iter(names.iter().map(String::as_bytes)));
    } else if native.is_symlink() {
        let target = path.read_link().unwrap();
        assert_eq!(guest.readlink(name).unwrap(), target.as_os_str().as_encoded_bytes());
    } else if native.is_file() {
        assert_eq!(guest.cat(name).unwrap(), fs::read(path).unwrap(), "{name}");
        assert_eq!((found.links, found.modified), (native.nlink(), native.mtime().unsigned_abs()));
    } else {
        assert_ne!(found.filetype, filetype::REGULAR_FILE, "{name}");
    }
}

#[track_caller]
fn assert_as_gnu_tar(members: &[Vec<u8>]) {
    if !has_program("tar") {
        return;
    }
    let (folder, archive) = (folder(&["out/"]), members.concat());
    fs::write(folder.path().join("a.tar"), &archive).unwrap();
    let mut tar = Command::new("tar");
    let tar = tar.args(["--no-same-owner", "-xf", "a.tar", "-C", "out"]).current_dir(&folder);
    let output = tar.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_same(&mut mounted(&archive), &folder.path().join("out"), ".");
}

#[test]
fn a_size_on_a_member_without_data_hides_no_other() {
    let odd =
        [(b'5', "d/"), (b'5', "d"), (b'0', "d/"), (0, "d/"), (b'1', "l"), (b'2', "l"), (b'6', "p")];
    for (kind, name) in odd {
        for size in [1, 1024, 4096, 1 << 32] {
            let odd = header(kind, name, "first", size);
            assert_as_gnu_tar(&[file("first"), odd, file("a"), file("b"), END.into()]);
        }
    }
    assert_as_gnu_tar(&[pax(b'x', &["size=1024"]), directory("d/"), file("a"), END.into()]);
    // Only root could extract these.
    for kind in *b"34" {
        let mut guest = mounted(&[header(kind, "device", "", 1024), file("a")].concat());
        assert_eq!(guest.cat("a").unwrap(), b"this is a");
    }
}

#[test]
fn the_other_kinds_of_header_read_as_in_gnu_tar() {
    let long = |name: &str| member(b'L', "././@LongLink", format!("{name}\0"));
    assert_as_gnu_tar(&[
        member(b'7', "contiguous", "text"),
        member(b'Z', "unknown", "text"),
        member(b'V', "a label", "text"),
        member(b'D', "dumped/", "Yname\0\0"),
        pax(b'X', &["path=solaris"]),
        file("short"),
        pax(b'x', &["comment=a\nb", "size=4", "path=first", "path=last", "mtime=77.5"]),
        header(b'0', "short", "", 0),
        padded("four"),
        long("ignored"),
        pax(b'x', &["path=pax wins"]),
        file("short"),
        pax(b'g', &["mtime=5000"]),
        long("superseded"),
        long("long"),
        file("short"),
        pax(b'x', &["path=superseded"]),
        pax(b'x', &["mtime=9"]),
        file("own name"),
        // Another version with a prefix, and a blank mode.
        patched(patched(header(b'0', "n", "", 0), 263, b"  "), 345, b"p/q"),
        patched(header(b'0', "blank", "", 0), 100, &[0; 8]),
        directory("replaced/"),
        file("replaced"),
        END.into(),
    ]);
}

#[test]
fn the_closing_blocks_can_be_missing() {
    for zeroes in [0, 512, 1024] {
        assert_as_gnu_tar(&[directory("d/"), file("d/a"), vec![0; zeroes]]);
        assert_as_gnu_tar(&[file("a"), directory("d/"), vec![0; zeroes]]);
    }
    assert_as_gnu_tar(&[file("a"), END.into(), padded([b'#'; 2000])]);

    let whole = [pax(b'x', &["path=long"]), member(b'0', "short", [b'x'; 700])].concat();
    (1..whole.len()).for_each(|len| _ = refusal(&whole[..len]));
}

#[test]
fn a_path_leads_through_an_earlier_symlink() {
    assert_as_gnu_tar(&[
        directory("usr/lib/"),
        symlink("lib", "usr/lib"),
        symlink("lib64", "./lib/"),
        file("lib/x"),
        file("lib64/new/y"),
        directory("lib/new/"),
        header(b'1', "lib/twin", "lib64/x", 0),
        symlink("lib/z", "x"),
        // Only the last name is not followed.
        file("lib/z"),
        directory("lib64/"),
        file("lib64/own"),
    ]);
    // GNU tar refuses these, which could lead out of its directory. Here there is no outside.
    let links = [symlink("var/run", "../../run"), symlink("var/tmp", "/tmp")];
    let mut guest = mounted(&[links.concat(), file("var/run/a"), file("var/tmp/b")].concat());
    assert!(guest.cat("run/a").is_ok() && guest.cat("tmp/b").is_ok());
    assert!(refusal(&[symlink("a", "a"), file("a/b")].concat()).contains("too many symlinks"));
}

#[test]
fn deep_paths_cannot_take_far_more_memory_than_the_archive_has_bytes() {
    let deep = |top: usize, depth: usize| {
        [pax(b'x', &[&format!("path={top}/{}f", "d/".repeat(depth))]), file("short")].concat()
    };
    let error = refusal(&deep(0, 2_000_000));
    assert!(error.ends_with("longer than 16 KiB") && error.len() < 500, "{error:.600}");
    let many = |count, depth| Vec::from_iter((0..count).flat_map(|top| deep(top, depth)));
    assert!(refusal(&many(500, 4000)).contains("too many directories"));
    Tar::from_reader(&many(5000, 15)[..]).unwrap();
}

#[test]
fn a_stream_need_not_end_with_its_archive() {
    /// Stands for a pipe whose writer stays.
    struct Open<'a>(&'a [u8]);

    impl Read for Open<'_> {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            assert!(!self.0.is_empty(), "this would block");
            self.0.read(into)
        }
    }

    for blocks in 2..400 {
        Tar::from_reader(Open(&[file("a"), vec![0; blocks * 512]].concat())).unwrap();
    }
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(&[file("a"), END.into()].concat()).unwrap();
    Tar::from_reader(reader).unwrap();
    let endless = File::open("/dev/zero").unwrap();
    Tar::builder().max_size(1 << 20).archive(endless).build().unwrap();
}

#[test]
fn a_wiped_header_is_found_behind_any_number_of_zeroes() {
    let folder = folder(&[]);
    let wiped = [vec![0; 512 + (5 << 20)], padded("data")].concat();
    for rest in [file("after"), END.into()] {
        let archive = [file("before"), wiped.clone(), rest].concat();
        assert!(refusal(&archive).contains("a header is blank"));
        fs::write(folder.path().join("a.tar"), archive).unwrap();
        let error = Tar::open(folder.path().join("a.tar")).unwrap_err().to_string();
        assert!(error.contains("a header is blank"), "{error}");
    }
}

/// The bytes that each open file of this length occupies.
fn held_by_files_of(len: u64) -> Vec<u64> {
    let open = fs::read_dir("/proc/self/fd").unwrap();
    let open = open.filter_map(|it| fs::metadata(it.ok()?.path()).ok());
    open.filter(|it| it.len() == len).map(|it| it.blocks() * 512).collect()
}

#[test]
fn holes_take_no_memory_when_a_file_is_opened() {
    const LEN: u64 = 400_000_123;

    let folder = folder(&["other = text"]);
    let sparse = File::create(folder.path().join("sparse")).unwrap();
    sparse.write_all_at(b"island", LEN / 2).and_then(|()| sparse.set_len(LEN)).unwrap();
    drop(sparse);
    for format in ["--format=gnu", "--format=pax"] {
        let mut guest = mounted(&pack("tar", &["--sparse", format], folder.path()));
        let file = guest.open("sparse").unwrap();
        guest.seek(file, LEN / 2 - 1).unwrap();
        assert_eq!(guest.read(file, 8).unwrap(), b"\0island\0");
        assert!(held_by_files_of(LEN).into_iter().max().unwrap() < 16 << 20);
    }
}

#[test]
fn a_timeout_ends_the_copying_of_a_large_file() {
    alone(|| {
        const LEN: u64 = 400_000_321;

        let archive = header(b'0', "large", "", LEN);
        let data = io::repeat(1).take(LEN.next_multiple_of(512));
        let tar = Tar::from_reader(archive.chain(data)).unwrap();
        let mut command = command(
            r#"(memory (export "memory") 1) (data (i32.const 16) "large")
            (func (export "_start")
                (drop (call $path_open (i32.const 3) (i32.const 0) (i32.const 16) (i32.const 5)
                    (i32.const 0) (i64.const 2) (i64.const 0) (i32.const 0) (i32.const 0)))
                (loop (br 0)))"#,
        );
        command.mount(Mount::tar(&tar, "/")).timeout(Duration::from_millis(5));
        let status = command.status().unwrap();
        assert!(status.timed_out(), "{status}");
        // A copy that was finished would be kept for the next guest.
        assert_eq!(held_by_files_of(LEN).len(), 1, "only the tar's own data");
    });
}

#[test]
fn a_limit_on_the_size_of_files_is_an_error_and_no_signal() {
    alone(|| {
        let archive = [member(b'0', "large", vec![1; 2 << 20]), file("small")].concat();
        let mut guest = mounted(&archive);
        let limit = Rlimit { current: Some(1 << 20), ..getrlimit(Resource::Fsize) };
        setrlimit(Resource::Fsize, limit).unwrap();
        assert_eq!(guest.open("large"), Err("EOVERFLOW"));
        assert_eq!(guest.cat("small").unwrap(), b"this is small");
        let error = Tar::from_reader(&archive[..]).unwrap_err();
        assert!(std::error::Error::source(&error).unwrap().to_string().contains("ulimit -f"));
    });
}
