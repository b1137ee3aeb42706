//! The file system in memory, against a scratch or an archive on Linux.

use crate::puppet::{Arg, Arg::*, BULK, Puppet, buffer, bulk, number, text};
use crate::*;

const EFAULT: u64 = 21;
const EINVAL: u64 = 28;
const EISDIR: u64 = 31;
const ENOSPC: u64 = 51;

#[test]
fn a_component_finds_the_same_files() {
    let Some(folder) = Folder::new() else { return };
    folder.shell("mkdir -p root/sub; printf text > root/file; ln -s .. root/out; ln -s /etc root/absolute; tar -cf root.tar -C root .");
    for name in ["contents", "names", "listings", "escapes", "std-files", "list", "changes"] {
        let on_linux = {
            folder.shell("rm -rf copy; cp -a root copy");
            texts(folder.output(RUN, &format!("--dir copy::/ scenarios.wasm {name}"), b""))
        };
        let booted =
            texts(folder.output(BOOT, &format!("--overlay root::/ scenarios.wasm {name}"), b""));
        let sorted =
            |text: &str| std::collections::BTreeSet::from_iter(text.lines().map(String::from));
        assert_eq!(
            (booted.0, sorted(&booted.1)),
            (Some(0), sorted(&on_linux.1)),
            "{name}: {}",
            booted.2
        );
    }
    assert_eq!(folder.same("--tar root.tar::/ scenarios.wasm changes", "").1, "read-only false\n");
    assert_eq!(
        folder.same("--tar site.tar::/site scenarios.wasm print /site/index.html", "").1,
        PAGE
    );
}

/// Two puppets that get the same calls, and must give the same answers.
struct Twins([Puppet; 2]);

impl Twins {
    fn new(folder: &Folder, options: &str) -> Self {
        Self([BOOT, RUN].map(|how| Puppet::new(folder, how, options)))
    }

    fn create(&mut self, directory: u64, path: &str) {
        let [booted, on_linux] = self.0.each_mut().map(|it| it.create(directory, path).unwrap());
        assert_eq!(booted, on_linux);
    }

    /// Returns the error, or 0.
    #[track_caller]
    fn call(&mut self, name: &str, args: &[Arg]) -> u64 {
        let [booted, on_linux] = self.0.each_mut().map(|puppet| {
            let (errno, results) = puppet.call(name, args);
            // After a listing, ext4 has an offset at which no read is valid.
            let errno = if (name, errno) == ("fd_read", EINVAL) { EISDIR } else { errno };
            (errno, if errno == 0 { comparable(name, results) } else { Vec::new() })
        });
        assert_eq!(booted, on_linux, "{name}{args:?}");
        booted.0
    }
}

/// Leaves out what file systems are free to choose.
fn comparable(name: &str, mut results: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    const DIRECTORY: u8 = 3;

    if name.ends_with("filestat_get") {
        let stat = &results[0];
        return vec![stat[16..if stat[16] == DIRECTORY { 17 } else { 40 }].into()];
    } else if name == "fd_readdir" {
        let used = number(&results[1]).try_into().unwrap();
        let listing = std::mem::take(&mut results).remove(0);
        let mut rest = &listing[..used];
        while let Some(header) = rest.split_off(..24) {
            let name = rest.split_off(..usize::from(header[16])).unwrap();
            results.push([name, &header[20..21]].concat());
        }
        results.sort();
    }
    results
}

fn random_path(random: &mut Random) -> Arg {
    let parent =
        random.pick(&["", "", "", "", "a/", "a/", "b/", "a/b/", "./", "a//", "a/../", "../", "c/"]);
    let name = random.pick(&["a", "a", "b", "b", "c", "c", "d", "d", "e", "e", ".", ".."]);
    let end = random.pick(&["", "", "", "", "", "", "", "", "/", "/."]);
    text(&[parent, name, end].concat())
}

fn random_call(random: &mut Random) -> (&'static str, Vec<Arg>) {
    let [path, other] = [(); 2].map(|()| random_path(random));
    let [at, fd] = [&[3, 3, 3, 3, 3, 4][..], &[4, 5, 6, 7]].map(|it| N(random.pick(it)));
    let [offset, len] =
        [(); 2].map(|()| random.pick(&[0, 1, 100, 4090, 4096, 8191, 70_000, 260_000]));
    let follows = N(random.pick(&[0, 1]));
    let parts = Vec::from_iter((0..random.below(4)).map(|_| random.pick(&[0, 3, 500])));
    let (data, count) =
        (Buffers(parts.iter().map(|len| random.bytes(*len)).collect()), N(parts.len() as u64));
    match random.below(24) {
        0..4 => {
            let flags = N(random.pick(&[0, 0, 1, 1, 1, 2, 5, 8, 9]));
            let (rights, appends) =
                (N(random.pick(&[2, 0x40, 0x42, 0x42])), N(random.pick(&[0, 0, 1])));
            ("path_open", vec![at, follows, path, flags, rights, N(0), appends, Out(4)])
        }
        4 | 5 => ("fd_close", vec![N(random.pick(&[4, 5, 6, 7]))]),
        6 => ("path_create_directory", vec![at, path]),
        7 => ("path_remove_directory", vec![at, path]),
        8 => ("path_unlink_file", vec![at, path]),
        9 | 10 => ("path_rename", vec![at, path, N(3), other]),
        11 => ("path_link", vec![at, follows, path, N(3), other]),
        12 => ("path_symlink", vec![other, at, path]),
        13 => ("path_readlink", vec![at, path, Out(5), N(5), Out(4)]),
        14 => ("path_filestat_get", vec![at, follows, path, Out(64)]),
        15 => ("fd_filestat_get", vec![fd, Out(64)]),
        16 => ("fd_readdir", vec![at, Out(1000), N(1000), N(0), Out(4)]),
        17 => ("fd_write", vec![fd, data, count, Out(4)]),
        18 => ("fd_pwrite", vec![fd, data, count, N(offset), Out(4)]),
        19 => ("fd_read", vec![fd, data, count, Out(4)]),
        20 | 21 => ("fd_pread", vec![fd, data, count, N(offset), Out(4)]),
        22 => ("fd_filestat_set_size", vec![fd, N(offset)]),
        _ => ("fd_allocate", vec![fd, N(offset), N(len)]),
    }
}

#[test]
fn random_calls_get_linuxs_answers() {
    let Some(folder) = Folder::new() else { return };
    for seed in 0..4 {
        let (mut twins, mut random) = (Twins::new(&folder, "--scratch 64MiB::/"), Random(seed));
        let calls = (0..2500).map(|_| random_call(&mut random));
        let successes = calls.filter(|(name, args)| twins.call(name, args) == 0).count();
        assert!(successes > 250, "only {successes} calls have succeeded");
    }
}

#[test]
fn an_archive_is_read_only_and_mounts_nest() {
    let Some(folder) = Folder::new() else { return };
    folder.shell("mkdir -p t/a/b; seq 30000 > t/c; ln t/c t/a/d; ln -s a t/b; ln -s ../c t/a/e; tar -czf t.tgz -C t .");
    let mut random = Random(7);
    let mut twins = Twins::new(&folder, "--tar t.tgz::/");
    for (name, args) in (0..2000).map(|_| random_call(&mut random)) {
        // Reading nothing from a directory fails in an archive on Linux, and works on a disk.
        if matches!(args.get(1), Some(Buffers(all)) if all.concat().is_empty()) {
            continue;
        }
        // Which of several errors a change gets is not the point.
        if name.contains("read") || name.contains("_get") || name == "fd_close" {
            twins.call(name, &args);
        } else {
            let [booted, on_linux] = twins.0.each_mut().map(|it| it.call(name, &args).0 == 0);
            assert_eq!(booted, on_linux, "{name}{args:?}");
        }
    }

    let mut twins = Twins::new(&folder, "--tar t.tgz::/ --scratch 1MiB::/b/new/tmp");
    let create = |at, path| [N(at), N(1), text(path), N(1), N(0x42), N(0), N(0), Out(4)];
    assert_eq!(twins.call("path_open", &create(3, "a/new/tmp/file")), 0);
    assert_eq!(twins.call("path_filestat_get", &[N(4), N(0), text("file"), Out(64)]), 0);
    assert_ne!(twins.call("path_filestat_get", &[N(4), N(0), text("../tmp"), Out(64)]), 0);
    assert_ne!(twins.call("path_link", &[N(3), N(0), text("c"), N(4), text("c")]), 0);
}

#[test]
fn a_changed_file_of_an_overlay_keeps_its_other_bytes() {
    let Some(folder) = Folder::new() else { return };
    folder.shell("seq 30000 > site/long; tar -cf long.tar -C site long");
    let (mut twins, mut random) = (Twins::new(&folder, "--overlay long.tar::/"), Random(3));
    twins.create(3, "long");
    for _ in 0..1500 {
        let (name, mut args) = random_call(&mut random);
        if name.starts_with("fd_p") || name == "fd_filestat_set_size" && random.below(8) == 0 {
            args[0] = N(4);
            twins.call(name, &args);
        }
    }
}

#[test]
fn a_scratch_is_full_where_it_is_on_linux() {
    let Some(folder) = Folder::new() else { return };
    let mut twins = Twins::new(&folder, "--scratch 600000::/");
    twins.create(3, "file");
    let errors = [(); 4].map(|()| twins.call("fd_write", &[N(4), bulk(BULK), N(1), Out(4)]));
    assert_eq!(errors, [0, 0, 0, ENOSPC]);
    assert_eq!(twins.call("fd_filestat_set_size", &[N(4), N(1 << 40)]), ENOSPC);
    twins.call("path_unlink_file", &[N(3), text("file")]);
    twins.call("fd_close", &[N(4)]);
    twins.create(3, "next");
    assert_eq!(twins.call("fd_write", &[N(4), bulk(BULK), N(1), Out(4)]), 0);
    let mut names = (0..2000).map(|it| {
        twins.call("path_link", &[N(3), N(0), text("next"), N(3), text(&it.to_string())])
    });
    assert_eq!(names.position(|errno| errno == ENOSPC), Some(1023));
}

#[test]
fn dev_has_its_five_devices() {
    let Some(folder) = Folder::new() else { return };
    let mut twins = Twins::new(&folder, "--tar site.tar::/site");
    twins.call("fd_readdir", &[N(4), Out(1000), N(1000), N(0), Out(4)]);
    for (fd, name) in (5..).zip(["null", "zero", "full"]) {
        twins.create(4, name);
        twins.call("fd_read", &[N(fd), buffer("abc"), N(1), Out(4)]);
        twins.call("fd_write", &[N(fd), buffer("abc"), N(1), Out(4)]);
    }
    let fd = twins.0[0].create(4, "urandom").unwrap();
    assert_ne!(twins.0[0].ok("fd_read", &[N(fd), buffer([0; 16]), N(1), Out(4)])[0], [0; 16]);
}

#[test]
fn a_pointer_outside_the_memory_is_efault_and_no_argument_hurts_the_kernel() {
    const END: u64 = 4 << 16;

    let Some(folder) = Folder::new() else { return };
    let mut puppet = Puppet::new(&folder, BOOT, "--memory 32MiB --scratch 1GiB::/");
    puppet.create(3, "file").unwrap();
    puppet.ok("fd_write", &[N(4), bulk(BULK), N(1), Out(4)]);
    for (at, len) in [(END - 1, 2_u64), (END, 1), (0xffff_ffff, 2), (8192, 0xffff_ffff)] {
        let iovec = (at | len << 32).to_le_bytes();
        for (iovecs, count) in
            [(In(iovec.into()), 1), (In([[0; 8], iovec].concat()), 2), (N(END - 8), 2)]
        {
            for name in ["fd_pread", "fd_pwrite"] {
                assert_eq!(puppet.get(name, &[N(4), iovecs.clone(), N(count), N(0)]), Err(EFAULT));
            }
        }
    }

    let edges =
        [0, 1, 4095, 8192, END - 4, 1 << 31, (1 << 32) - 1, (1 << 63) - 2, 1 << 63, u64::MAX];
    let mut random = Random(11);
    for _ in 0..5000 {
        let (name, mut args) = random_call(&mut random);
        let at = random.below(args.len());
        // The standard streams are the puppet's strings, and so is the start of its memory.
        if let (1.., N(_)) = (at, &args[at]) {
            args[at] = N(random.pick(&edges));
        }
        if !matches!(name, "fd_readdir" | "path_readlink")
            && !matches!(args.get(2), Some(N(4095 | 8192)))
        {
            puppet.call(name, &args);
        }
    }
    assert_eq!(puppet.finish(), Some(0));
}

#[test]
fn the_copy_of_a_directory_has_its_files_and_leaves_sockets_out() {
    let Some(folder) = Folder::new() else { return };
    std::os::unix::net::UnixListener::bind(folder.0.path().join("site/sub/socket")).unwrap();
    folder.shell("mkfifo site/fifo; ln -s site link");
    assert_eq!(
        folder.same("--overlay link::/site scenarios.wasm print /site/index.html", "").1,
        PAGE
    );
}
