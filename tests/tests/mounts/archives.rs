//! Loading archives that GNU tar and BSD tar have written, whole and damaged.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::Path;
use std::process::Command;

use proptest::prelude::*;
use tempfile::TempDir;
use thinwall::{Mount, Tar};
use thinwall_tests::{has_program, seeded};

use crate::actors::{Actor, Facts, KINDS};
use crate::preview1::filetype;
use crate::tree::folder;

/// A tree with whatever formats differ on.
fn awkward_tree() -> TempDir {
    let long = "n".repeat(200);
    let folder = folder(&[
        "empty/",
        "zero = ",
        "naïve 日本語.txt = text",
        &format!("{long}/"),
        &format!("{long}/{long}/"),
        &format!("{long}/{long}/{long} = deep"),
        &format!("far -> {long}/{long}/{long}"),
        &format!("{long}\nA = one"),
        &format!("{long}\nB = other"),
        &format!("broken -> {long}\nA"),
        "dangling -> nowhere",
        "many/",
    ]);
    let at = |name: &[u8]| folder.path().join(OsStr::from_bytes(name));
    (0..100).for_each(|n| fs::write(at(format!("many/{n}").as_bytes()), [n; 700]).unwrap());
    fs::write(at(b"not \xff utf-8"), "bytes").unwrap();
    symlink("zero", at(b"link \xfe")).unwrap();
    fs::hard_link(at(b"many/7"), at(b"twin")).unwrap();
    let sparse = File::create(at(b"sparse")).unwrap();
    // More runs than two of GNU's headers hold.
    (0..30)
        .map(|run| 5 + run * 30_001)
        .for_each(|offset| sparse.write_all_at(b"island", offset).unwrap());
    sparse.set_len(1 << 20).unwrap();
    folder
}

pub(crate) fn pack(program: &str, options: &[&str], folder: &Path) -> Vec<u8> {
    let mut command = Command::new(program);
    let output = command
        .env("LC_ALL", "C.UTF-8")
        .args(options)
        .args(["-cf", "-", "-C"])
        .arg(folder)
        .arg(".")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn assert_same(guest: &mut Actor, root: &Path, name: &Path) {
    let (path, bytes) = (root.join(name), name.as_os_str().as_bytes());
    let (native, found) = (path.symlink_metadata().unwrap(), guest.stat(bytes, false).unwrap());
    let (size, links, modified) = (native.len(), native.nlink(), native.mtime().unsigned_abs());
    if native.is_dir() {
        assert_eq!((found.filetype, found.modified), (filetype::DIRECTORY, modified), "{name:?}");
        let mut names: Vec<_> =
            fs::read_dir(path).unwrap().map(|it| it.unwrap().file_name()).collect();
        names.iter().for_each(|inner| assert_same(guest, root, &name.join(inner)));
        names.extend([".", ".."].map(Into::into));
        names.sort();
        assert!(
            guest.list(bytes).unwrap().iter().eq(names.iter().map(|it| it.as_bytes())),
            "{name:?}"
        );
    } else if native.is_symlink() {
        assert_eq!(
            found,
            Facts { filetype: filetype::SYMBOLIC_LINK, size, links, modified },
            "{name:?}"
        );
        assert_eq!(
            guest.readlink(bytes).unwrap(),
            path.read_link().unwrap().as_os_str().as_bytes()
        );
    } else {
        assert_eq!(
            found,
            Facts { filetype: filetype::REGULAR_FILE, size, links, modified },
            "{name:?}"
        );
        assert!(guest.cat(bytes).unwrap() == fs::read(path).unwrap(), "{name:?}");
    }
}

#[test]
fn each_format_shows_the_tree_that_was_packed() {
    let (folder, snapshot) = (awkward_tree(), tempfile::NamedTempFile::new().unwrap());
    let incremental = format!("--listed-incremental={}", snapshot.path().display());
    let formats: [(&str, &[&str]); 11] = [
        ("tar", &["--format=gnu"]),
        ("tar", &["--format=gnu", "--sparse", "--label=a label"]),
        ("tar", &["--format=pax", "--sparse", "--pax-option=comment=global"]),
        ("tar", &["--format=pax", "--pax-option=comment:=a\n13 path=evil\nb"]),
        ("tar", &["--format=pax", "--sparse", "--sparse-version=0.0"]),
        ("tar", &["--format=pax", "--sparse", "--sparse-version=0.1"]),
        ("tar", &["--format=oldgnu", "--sparse"]),
        ("tar", &["--format=gnu", &incremental]),
        ("bsdtar", &[]),
        ("bsdtar", &["--format=pax"]),
        ("bsdtar", &["--format=gnutar"]),
    ];
    for (index, (program, options)) in
        formats.into_iter().enumerate().filter(|(_, it)| has_program(it.0))
    {
        println!("{program} {options:?}");
        let tar = Tar::from_reader(&pack(program, options, folder.path())[..]).unwrap();
        let kind = KINDS[index % 3];
        let mut guest = kind.start(kind.command().mount(Mount::tar(&tar, "/data")), "/data");
        assert_same(&mut guest, folder.path(), Path::new("."));
    }
}

#[test]
fn a_bad_archive_is_refused_with_the_cause() {
    let folder = folder(&[&format!("file = {}", "x".repeat(2000))]);
    let good = pack("tar", &["--format=gnu"], folder.path());
    let mut flipped = good.clone();
    flipped[512 + 3] ^= 1;
    let mut wiped = good.clone();
    wiped[512..1024].fill(0);
    let mut page_wiped = [&good[..3072], &good].concat();
    page_wiped[512..3072].fill(0);
    let cases = [
        (page_wiped, "is blank"),
        (wiped, r#"after "./": it is damaged: a header is blank"#),
        (vec![], "it is empty"),
        (b"just some text".to_vec(), "not a tar archive"),
        (vec![b'x'; 4096], "not a tar archive"),
        (b"BZh91AY&SY".to_vec(), "compressed with bzip2; use gzip"),
        (good[..1500].to_vec(), r#""./file": it is cut off"#),
        (good[..3050].to_vec(), r#""./file": it is cut off"#),
        (good[..900].to_vec(), r#"after "./": it is cut off"#),
        (pack("tar", &["--format=pax"], folder.path())[..1024].to_vec(), "it is cut off"),
        (flipped, r#"after "./": it is damaged: a header has the wrong checksum"#),
        (pack("tar", &["-P", "--transform=s,file,../out,"], folder.path()), "has `..` in its path"),
    ];
    for (bytes, cause) in cases {
        let error = Tar::from_reader(&bytes[..]).unwrap_err().to_string();
        assert!(error.starts_with("cannot load the archive: ") && error.contains(cause), "{error}");
    }
    let error = Tar::open(folder.path().join("file")).unwrap_err().to_string();
    assert!(error.contains("/file: it is not a tar archive"), "{error}");
    let error = Tar::builder().file("a", "").file("a/b", "").build().unwrap_err().to_string();
    assert_eq!(error, r#""a/b": its path leads through something that is not a directory"#);
}

#[test]
fn a_wiped_header_is_found_behind_any_buffer() {
    let folder = folder(&["after = text"]);
    fs::write(folder.path().join("wiped"), vec![0; 300_000]).unwrap();
    let script = "tar -cf a.tar after wiped after && dd if=/dev/zero of=a.tar seek=2 count=1 conv=notrunc status=none
        gzip -k a.tar";
    assert!(
        Command::new("sh").args(["-c", script]).current_dir(&folder).status().unwrap().success()
    );
    for name in ["a.tar", "a.tar.gz"] {
        let error = Tar::open(folder.path().join(name)).unwrap_err().to_string();
        assert!(error.contains("a header is blank"), "{error}");
    }
}

#[test]
fn data_holes_and_names_all_count_against_the_limit() {
    let folder = folder(&[]);
    File::create(folder.path().join("hole")).unwrap().set_len(1 << 40).unwrap();
    let builder = || Tar::builder().max_size(10_000);
    let too_large = [
        builder().file("a", [0; 5000]).file("b", [0; 5000]),
        (0..100).fold(builder(), |it, n| it.dir(n.to_string())),
        builder().dir("a/".repeat(100)),
        builder().archive(&pack("tar", &["--sparse", "--format=gnu"], folder.path())[..]),
        builder().archive(&pack("tar", &["--sparse", "--format=pax"], folder.path())[..]),
    ];
    for builder in too_large {
        assert!(
            builder.build().unwrap_err().to_string().contains("more than the limit of 10000 bytes")
        );
    }
    (0..20).fold(builder(), |it, n| it.file(format!("a/b/c/{n}"), "")).build().unwrap();
}

#[test]
fn no_damage_to_a_header_panics_or_takes_much_memory() {
    let folder =
        folder(&["dir/", "dir/file = text", "link -> dir", &format!("{} = long", "n".repeat(150))]);
    let archives =
        ["gnu", "pax"].map(|it| pack("tar", &[&format!("--format={it}")], folder.path()));
    proptest!(seeded(2000), |(which in 0..2_usize, block in 0..12_usize, at in 0..512_usize, byte in prop::sample::select(&b"\0 017/.LKxgSV\x80\xff"[..]))| {
        let mut bytes = archives[which].clone();
        let header = &mut bytes[block * 512..][..512];
        header[if at % 2 == 0 { 124 + at % 33 } else { at }] = byte;
        if &header[257..262] == b"ustar" {
            header[148..156].fill(b' ');
            let sum: u32 = header.iter().copied().map(u32::from).sum();
            header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
        }
        if let Err(error) = Tar::builder().max_size(1 << 20).archive(&bytes[..]).build() {
            prop_assert!(!error.to_string().contains(char::is_control));
        }
    });
}

/// The tree in each compressed format, as the usual programs write it.
fn compressed(folder: &Path) -> Vec<Vec<u8>> {
    let scripts = [
        "tar -cz .",
        "tar -c . | zstd",
        // BSD tar pads what it writes to a pipe.
        "bsdtar -czf - .",
        "bsdtar -c --zstd -f - .",
        "tar -c . | (dd bs=512 count=1 2>/dev/null | gzip; gzip)",
        "tar -c . | (dd bs=512 count=1 2>/dev/null | zstd; zstd)",
        "zip -qry $0/a.zip . && cat $0/a.zip",
        "zip -qry -0 $0/b.zip . && cat $0/b.zip",
    ];
    let aside = tempfile::tempdir().unwrap();
    let run = |script| {
        let output = Command::new("sh")
            .args(["-c", script])
            .arg(aside.path())
            .current_dir(folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}");
        output.stdout
    };
    let has_all = ["bsdtar", "zip", "zstd"].into_iter().all(has_program);
    scripts.into_iter().filter(|_| has_all).map(run).collect()
}

#[test]
fn each_compressed_format_gives_the_same_tree() {
    let folder = awkward_tree();
    // A zip file has no hard links.
    fs::remove_file(folder.path().join("twin")).unwrap();
    for (index, bytes) in compressed(folder.path()).iter().enumerate() {
        let (kind, tar) = (KINDS[index % 3], Tar::from_reader(&bytes[..]).unwrap());
        let mut guest = kind.start(kind.command().mount(Mount::tar(&tar, "/data")), "/data");
        for entry in fs::read_dir(&folder).unwrap() {
            assert_same(&mut guest, folder.path(), entry.unwrap().file_name().as_ref());
        }
    }
}

#[test]
fn a_compressed_archive_counts_unpacked_and_must_be_whole() {
    let noise: String = (0..4000_u32).map(|it| (it * it % 7919).to_string()).collect();
    let folder = folder(&[&format!("file = {noise}{}", "x".repeat(1 << 20))]);
    for bytes in compressed(folder.path()) {
        let load = |bytes: &[u8], limit| {
            Tar::builder().max_size(limit).archive(bytes).build().map_err(|it| it.to_string())
        };
        assert!(
            load(&bytes, 1 << 20).unwrap_err().contains("--max-archive-size")
                && load(&bytes, 2 << 20).is_ok()
        );
        let mut flipped = bytes.clone();
        flipped[2000] ^= 0x55;
        // BSD tar gives a zstd frame no checksum.
        let has_checksum = !bytes.starts_with(b"\x28\xb5\x2f\xfd\0");
        for bad in [&bytes[..2000]].into_iter().chain(has_checksum.then_some(&flipped[..])) {
            let error = load(bad, 2 << 20).unwrap_err();
            assert!(error.contains("damaged") || error.contains("cut off"), "{error}");
        }
    }
}
