//! Files and folders, where users of other implementations were surprised.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use crate::guest::{Guest, ROOT};
use crate::preview1::*;
use crate::tree::{filestat, folder};

fn sorted_names(entries: Vec<Dirent>) -> Vec<Vec<u8>> {
    let mut names: Vec<_> = entries.into_iter().map(|entry| entry.name).collect();
    names.sort();
    names
}

/// A folder of 300 files with names of many lengths, and what it lists as.
fn crowded() -> (tempfile::TempDir, Vec<Vec<u8>>) {
    let (folder, mut names) = (folder(&[]), vec![b".".to_vec(), b"..".to_vec()]);
    for name in (0..300).map(|n| format!("{n:03}{}", "x".repeat(n % 50))) {
        fs::write(folder.path().join(&name), "").unwrap();
        names.push(name.into());
    }
    (folder, names)
}

#[test]
fn a_listing_has_each_name_once_whatever_the_buffer() {
    let (folder, names) = crowded();
    let mut guest = Guest::in_dir(&folder);
    for room in [76, 128, 129, 4096, 100_000] {
        assert_eq!(sorted_names(guest.list(ROOT, room).unwrap()), names, "{room}");
    }
}

#[test]
fn a_listing_fills_its_buffer_to_the_end_and_resumes_at_any_cookie() {
    let (folder, _) = crowded();
    let mut guest = Guest::in_dir(&folder);
    let whole = guest.readdir(ROOT, 100_000, 0).unwrap();
    for room in (0..100).chain([whole.len() - 1, whole.len()]) {
        assert_eq!(guest.readdir(ROOT, room, 0).unwrap(), whole[..room], "{room}");
    }
    let entries = guest.list(ROOT, 4096).unwrap();
    for index in [200, 3, 3, 301, 150, 0] {
        let rest = guest.readdir(ROOT, 128, entries[index].next).unwrap();
        assert_eq!(Dirent::decode(&mut &rest[..]).as_ref(), entries.get(index + 1));
    }
    for entry in entries.iter().filter(|entry| entry.name != b"..") {
        let stat = guest.stat(ROOT, 0, &entry.name[..]).unwrap();
        assert_eq!((entry.ino, entry.filetype), (stat.ino, stat.filetype));
    }
}

#[test]
fn a_cookie_leads_to_the_same_entry_after_others_have_been_removed() {
    let (folder, _) = crowded();
    let mut guest = Guest::in_dir(&folder);
    let entries = guest.list(ROOT, 4096).unwrap();
    let files = entries.iter().enumerate().filter(|(_, it)| it.filetype == filetype::REGULAR_FILE);
    for (_, entry) in files.filter(|(index, _)| index % 3 == 2) {
        fs::remove_file(folder.path().join(OsStr::from_bytes(&entry.name))).unwrap();
    }
    for index in [210, 3, 6, 297, 150, 213] {
        let rest = guest.readdir(ROOT, 1024, entries[index].next).unwrap();
        let mut rest = &rest[..];
        let [first, second] = [(); 2].map(|()| Dirent::decode(&mut rest).unwrap());
        assert_eq!([&first.name, &second.name], [1, 3].map(|n| &entries[index + n].name));
        // So do the cookies of this second reading.
        let again = guest.readdir(ROOT, 128, first.next).unwrap();
        assert_eq!(Dirent::decode(&mut &again[..]).unwrap().name, second.name);
    }
}

#[test]
fn a_folder_can_be_emptied_while_it_is_listed() {
    let (folder, _) = crowded();
    let (mut guest, mut cookie) = (Guest::in_dir(&folder), 0);
    let other = guest.open(".", DIRECTORY, READ).unwrap();
    while let mut bytes @ [_, ..] = &guest.readdir(ROOT, 128, cookie).unwrap()[..] {
        while let Some(entry) = Dirent::decode(&mut bytes) {
            cookie = entry.next;
            if entry.filetype == filetype::REGULAR_FILE {
                guest.call("path_unlink_file", &[&ROOT, &&entry.name[..]]).unwrap();
            }
        }
        // As in a recursive removal, other listings come in between.
        if cookie % 3 == 0 {
            guest.readdir(other, 128, 0).unwrap();
        }
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_name_that_is_not_utf8_round_trips() {
    let (folder, name) = (folder(&["a = ", "z = "]), &b"caf\xe9\n\xff"[..]);
    let mut guest = Guest::in_dir(&folder);
    guest.open(name, CREAT, WRITE).unwrap();
    assert!(folder.path().join(OsStr::from_bytes(name)).is_file());
    let names = sorted_names(guest.list(ROOT, 40).unwrap());
    assert_eq!(names, [b".", &b".."[..], b"a", name, b"z"]);
    guest.call("path_symlink", &[&name, &ROOT, &"link"]).unwrap();
    assert_eq!(guest.readlink(ROOT, "link", 99).unwrap(), name);
}

#[test]
fn appending_moves_the_offset_whenever_the_flag_was_set() {
    let folder = folder(&[]);
    let mut guest = Guest::in_dir(&folder);
    let at_open = guest.get("path_open", &[&ROOT, &0, &"a", &CREAT, &WRITE, &0, &APPEND]).unwrap();
    let later = guest.open("b", CREAT, WRITE).unwrap();
    guest.call("fd_fdstat_set_flags", &[&later, &APPEND]).unwrap();
    for (fd, name) in [(at_open, "a"), (later, "b")] {
        guest.write(fd, "abc").unwrap();
        assert_eq!(guest.get("fd_tell", &[&fd]), Ok(3));
        // Linux appends here too, and leaves the offset.
        assert_eq!(guest.gather("fd_pwrite", fd, &["de"], &[&0]), Ok(2));
        assert_eq!(guest.get("fd_tell", &[&fd]), Ok(3));
        assert_eq!(fs::read(folder.path().join(name)).unwrap(), b"abcde");
    }
}

#[test]
fn a_stat_has_every_field_as_linux_has_it() {
    let folder = folder(&["dir/", "dir/file = 12345", "link -> dir/file"]);
    let mut guest = Guest::in_dir(&folder);
    guest.call("path_link", &[&ROOT, &FOLLOW, &"link", &ROOT, &"twin"]).unwrap();
    for path in [".", "dir", "dir/file", "link"] {
        let native = filestat(rustix::fs::lstat(folder.path().join(path)).unwrap());
        assert_eq!(guest.stat(ROOT, 0, path), Ok(native), "{path}");
    }
    assert_eq!(guest.stat(ROOT, FOLLOW, "link").unwrap().nlink, 2);
}

#[test]
fn offsets_sizes_and_times_have_64_bits() {
    const FAR: u64 = 5 << 30;
    const IN_2100: u64 = 4_102_444_800_123_456_789;
    let folder = folder(&[]);
    let mut guest = Guest::in_dir(&folder);
    let file = guest.open("sparse", CREAT, READ | WRITE).unwrap();
    guest.gather("fd_pwrite", file, &["far"], &[&FAR]).unwrap();
    assert_eq!(guest.get("fd_seek", &[&file, &-2, &2]), Ok(FAR + 1));
    assert_eq!(guest.read(file).unwrap(), "ar");
    guest.call("fd_filestat_set_size", &[&file, &(FAR + 1)]).unwrap();
    assert_eq!(guest.scatter("fd_pread", file, &[9], &[&FAR]).unwrap(), b"f");
    guest.call("fd_filestat_set_times", &[&file, &0, &IN_2100, &MTIM]).unwrap();
    assert_eq!(guest.fstat(file).map(|stat| (stat.size, stat.mtim)), Ok((FAR + 1, IN_2100)));
    assert_eq!(fs::metadata(folder.path().join("sparse")).unwrap().mtime(), 4_102_444_800);
}

#[test]
fn a_path_may_be_as_long_as_linux_allows_but_has_no_nul() {
    let folder = folder(&["file = "]);
    let mut guest = Guest::in_dir(&folder);
    let padded = |len: usize| format!(".{}file", "/".repeat(len - 5));
    let cases = [
        (padded(4095), Ok(())),
        (padded(4096), Err("ENAMETOOLONG")),
        (padded(100_000), Err("ENAMETOOLONG")),
        ("file\0".into(), Err("EINVAL")),
        ("file\0/more".into(), Err("EINVAL")),
        (String::new(), Err("ENOENT")),
    ];
    for (path, expected) in cases {
        assert_eq!(guest.stat(ROOT, 0, &*path).map(drop), expected, "{}", path.len());
        assert_eq!(guest.open(&*path, 0, READ).map(drop), expected, "{}", path.len());
        assert_eq!(guest.call("path_rename", &[&ROOT, &path, &ROOT, &path]), expected);
    }
    assert_eq!(guest.call("path_symlink", &[&"a\0b", &ROOT, &"link"]), Err("EINVAL"));
}

#[test]
fn values_that_wasi_does_not_define_are_einval() {
    let folder = folder(&["file = "]);
    let mut guest = Guest::in_dir(&folder);
    let file = guest.open("file", 0, READ | WRITE).unwrap();
    // To Linux, 3 is `SEEK_DATA`.
    assert_eq!(guest.get("fd_seek", &[&file, &0, &3]), Err("EINVAL"));
    for advice in 0..7 {
        let expected = if advice < 6 { Ok(()) } else { Err("EINVAL") };
        assert_eq!(guest.call("fd_advise", &[&file, &0, &10, &advice]), expected);
    }
    for both in [ATIM | ATIM_NOW, MTIM | MTIM_NOW] {
        assert_eq!(guest.call("fd_filestat_set_times", &[&file, &1, &1, &both]), Err("EINVAL"));
        let by_path = guest.call("path_filestat_set_times", &[&ROOT, &0, &"file", &1, &1, &both]);
        assert_eq!(by_path, Err("EINVAL"));
    }
}

#[test]
fn a_call_takes_as_many_iovecs_as_linux_does() {
    let folder = folder(&[]);
    let mut guest = Guest::in_dir(&folder);
    let file = guest.open("file", CREAT, WRITE).unwrap();
    assert_eq!(guest.gather("fd_write", file, &["x"; 1024], &[]), Ok(1024));
    assert_eq!(guest.gather("fd_write", file, &["x"; 1025], &[]), Err("EINVAL"));
}

#[test]
fn a_directory_that_was_removed_lists_as_empty() {
    let folder = folder(&[]);
    fs::create_dir(folder.path().join("gone")).unwrap();
    let mut guest = Guest::in_dir(&folder);
    let gone = guest.open("gone", 0, READ).unwrap();
    guest.call("path_remove_directory", &[&ROOT, &"gone"]).unwrap();
    assert_eq!(guest.readdir(gone, 128, 0), Ok(vec![]));
}
