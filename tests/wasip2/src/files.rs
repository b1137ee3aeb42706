//! Files, in the first preopen.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom, Write};

use wasip2::clocks::wall_clock::Datetime;
use wasip2::filesystem::preopens;
use wasip2::filesystem::types::{
    Advice, Descriptor, DescriptorFlags, DescriptorType, DirectoryEntryStream, ErrorCode,
    NewTimestamp, OpenFlags, PathFlags, filesystem_error_code,
};
use wasip2::io::streams::StreamError;

use crate::pattern;

const FOLLOW: PathFlags = PathFlags::SYMLINK_FOLLOW;
const NO_FOLLOW: PathFlags = PathFlags::empty();
const READ: DescriptorFlags = DescriptorFlags::READ;
const WRITE: DescriptorFlags = DescriptorFlags::WRITE;

pub(crate) fn root() -> Descriptor {
    preopens::get_directories().remove(0).0
}

fn open(path: &str, how: OpenFlags, flags: DescriptorFlags) -> Result<Descriptor, ErrorCode> {
    root().open_at(FOLLOW, path, how, flags)
}

fn create(path: &str) -> Result<Descriptor, ErrorCode> {
    open(path, OpenFlags::CREATE, READ | WRITE)
}

fn text(path: &str) -> Result<String, ErrorCode> {
    Ok(String::from_utf8(open(path, OpenFlags::empty(), READ)?.read(100, 0)?.0).unwrap())
}

fn kind(flags: PathFlags, path: &str) -> Result<(DescriptorType, u64), ErrorCode> {
    root().stat_at(flags, path).map(|stat| (stat.type_, stat.link_count))
}

fn at(seconds: u64) -> NewTimestamp {
    NewTimestamp::Timestamp(Datetime { seconds, nanoseconds: 123_456_789 })
}

pub(crate) fn contents() {
    let file = create("new").unwrap();
    show!(
        file.get_type(),
        file.get_flags(),
        file.write(b"hello", 2),
        file.read(9, 1),
        file.read(9, 7),
        file.read(0, 0).unwrap().0
    );
    show!(file.set_size(4), file.advise(0, 4, Advice::Sequential), file.sync(), file.sync_data());
    show!(file.set_times(at(1000), at(2000)), file.set_times(NewTimestamp::NoChange, at(3000)));
    let stat = file.stat().unwrap();
    show!(stat.size, stat.link_count, stat.data_access_timestamp, stat.data_modification_timestamp);
    show!(file.is_same_object(&create("new").unwrap()), file.is_same_object(&root()));
    let hash = root().metadata_hash_at(FOLLOW, "new").unwrap().lower;
    show!(
        hash == file.metadata_hash().unwrap().lower,
        hash == root().metadata_hash().unwrap().lower
    );

    // Each stream has its own position, and outlives the descriptor.
    let (start, end) = (file.write_via_stream(0).unwrap(), file.append_via_stream().unwrap());
    let input = file.read_via_stream(1).unwrap();
    drop(file);
    for (stream, bytes) in [(&start, b"a"), (&end, b"y"), (&start, b"b"), (&end, b"z")] {
        stream.blocking_write_and_flush(bytes).unwrap();
    }
    show!(end.blocking_write_zeroes_and_flush(2), text("new"), input.subscribe().block());
    show!(input.blocking_skip(2), input.blocking_read(100), input.blocking_read(1), input.read(0));

    // Small reads and large ones take different ways.
    let (large, bytes) = (create("large").unwrap(), pattern(3_000_000));
    assert_eq!(large.write(&bytes, 0), Ok(3_000_000));
    let (input, mut all) = (large.read_via_stream(0).unwrap(), Vec::new());
    for len in [1, 32_768, 32_769, 100_000, u64::MAX].into_iter().cycle() {
        let Ok(piece) = input.blocking_read(len) else { break };
        assert!((1..=len).contains(&(piece.len() as u64)));
        all.extend(piece);
    }
    assert!(all == bytes && large.read(50_000, 7).unwrap().0 == bytes[7..50_007]);

    let unreadable = open("new", OpenFlags::TRUNCATE, WRITE).unwrap();
    show!(unreadable.read(1, 0), unreadable.stat().unwrap().size, root().read_via_stream(0).err());
    show!(open("new", OpenFlags::empty(), READ).unwrap().write(b"x", 0));
    let input = large.read_via_stream(u64::MAX).unwrap();
    let Err(StreamError::LastOperationFailed(error)) = input.blocking_read(1) else { panic!() };
    show!(filesystem_error_code(&error), error.to_debug_string().is_empty(), input.read(1));
}

pub(crate) fn names() {
    let (root, sub) = (root(), open("sub", OpenFlags::DIRECTORY, READ).unwrap());
    show!(root.create_directory_at("sub/größer"), root.create_directory_at("sub"), sub.get_type());
    show!(
        root.remove_directory_at("sub"),
        root.remove_directory_at("file"),
        root.unlink_file_at("sub")
    );
    show!(root.link_at(NO_FOLLOW, "file", &sub, "hard"), kind(FOLLOW, "file"), text("sub/hard"));
    show!(
        root.rename_at("sub/hard", &sub, "größer/moved"),
        text("sub/größer/moved"),
        text("sub/hard")
    );
    show!(
        sub.symlink_at("größer/moved", "soft"),
        root.readlink_at("sub/soft"),
        root.readlink_at("file")
    );
    show!(
        kind(FOLLOW, "sub/soft"),
        kind(NO_FOLLOW, "sub/soft"),
        kind(FOLLOW, "file/x"),
        kind(FOLLOW, "")
    );
    show!(sub.open_at(NO_FOLLOW, "soft", OpenFlags::empty(), READ).err(), text(&"x".repeat(5000)));
    show!(
        root.set_times_at(FOLLOW, "sub/soft", at(5), at(6)),
        sub.set_times_at(NO_FOLLOW, "soft", at(7), at(8))
    );
    show!(
        [FOLLOW, NO_FOLLOW].map(|it| sub.stat_at(it, "soft").unwrap().data_modification_timestamp)
    );
    show!(
        open("file", OpenFlags::CREATE | OpenFlags::EXCLUSIVE, WRITE).err(),
        open("file", OpenFlags::DIRECTORY, READ).err()
    );
    show!(
        open("new", OpenFlags::CREATE | OpenFlags::DIRECTORY, READ).err(),
        open("sub", OpenFlags::empty(), WRITE).err()
    );
    show!(
        create("file").unwrap().create_directory_at("x"),
        create("file").unwrap().read_directory().err()
    );
    show!(sub.unlink_file_at("größer/moved"), sub.remove_directory_at("größer"), text("sub/soft"));
}

fn next(entries: &DirectoryEntryStream) -> Option<String> {
    match entries.read_directory_entry() {
        Ok(entry) => entry.map(|entry| format!("{} {:?}", entry.name, entry.type_)),
        Err(error) => Some(error.name().into()),
    }
}

/// Two listings of one descriptor take turns, and each needs several syscalls.
pub(crate) fn listings() {
    let root = root();
    (0..600).for_each(|number| drop(create(&format!("{number:040}")).unwrap()));
    let listings = [(); 2].map(|()| root.read_directory().unwrap());
    drop(root);
    let (mut first, mut second) = (Vec::new(), Vec::new());
    while let Some(entry) = next(&listings[0]) {
        first.push(entry);
        second.extend(next(&listings[1]));
    }
    assert!(first == second && next(&listings[1]).is_none());
    first.sort();
    show!(first.len(), first[599..].to_vec());
}

pub(crate) fn list() {
    let entries = root().read_directory().unwrap();
    let mut all = Vec::from_iter(std::iter::from_fn(|| next(&entries)));
    all.sort();
    let preopens = Vec::from_iter(preopens::get_directories().into_iter().map(|it| it.1));
    println!("{}; {}", all.join(", "), preopens.join(" "));
}

/// `out` and `absolute` are symlinks to the parent, which has the file `secret`.
pub(crate) fn escapes() {
    let root = root();
    for path in ["../secret", "sub/../../secret", "out/secret", "absolute/secret", "/secret"] {
        let outcomes = [
            text(path).map(drop),
            create(path).map(drop),
            kind(FOLLOW, path).map(drop),
            root.metadata_hash_at(FOLLOW, path).map(drop),
            root.set_times_at(FOLLOW, path, at(1), at(1)),
            root.readlink_at(path).map(drop),
            root.create_directory_at(path),
            root.remove_directory_at(path),
            root.unlink_file_at(path),
            root.symlink_at("file", path),
            root.rename_at(path, &root, "taken"),
            root.rename_at("file", &root, path),
            root.link_at(NO_FOLLOW, path, &root, "taken"),
            root.link_at(NO_FOLLOW, "file", &root, path),
        ];
        assert_eq!(outcomes, [Err(ErrorCode::NotPermitted); _], "{path}");
    }
    show!(root.readlink_at("absolute"), root.readlink_at("out"));
    let sub = open("sub", OpenFlags::DIRECTORY, READ).unwrap();
    show!(sub.stat_at(FOLLOW, "../file").err(), root.symlink_at("/", "new"), text("sub/../file"));
}

/// Prints the error of each kind of change.
pub(crate) fn changes() {
    let (root, file) = (root(), open("file", OpenFlags::empty(), READ).unwrap());
    let outcomes = [
        create("new").map(drop),
        open("file", OpenFlags::empty(), WRITE).map(drop),
        open("file", OpenFlags::TRUNCATE, READ).map(drop),
        file.set_times(at(1), at(1)),
        root.set_times_at(FOLLOW, "file", at(1), at(1)),
        root.create_directory_at("directory"),
        root.symlink_at("file", "soft"),
        root.link_at(NO_FOLLOW, "file", &root, "hard"),
        root.rename_at("file", &root, "moved"),
        root.unlink_file_at("sub/inner"),
        root.remove_directory_at("sub"),
    ];
    let mut names = Vec::from(outcomes.map(|it| it.err().map_or("ok", |error| error.name())));
    names.dedup();
    let mutates = root.get_flags().unwrap().contains(DescriptorFlags::MUTATE_DIRECTORY);
    println!("{} {mutates}", names.join(" "));
    assert_eq!(file.write_via_stream(0).err(), Some(ErrorCode::BadDescriptor));
}

pub(crate) fn through_std() {
    fs::create_dir_all("/a/b").unwrap();
    fs::write("/a/b/c", pattern(200_000)).unwrap();
    assert!(fs::read("/a/b/c").unwrap() == pattern(200_000));
    let mut file = fs::File::options().read(true).append(true).open("/file").unwrap();
    show!(file.write(b"+more"), file.seek(SeekFrom::Start(2)), io::read_to_string(&file));
    show!(file.read(&mut [0]), fs::copy("/a/b/c", "/a/d"), fs::read_dir("/a").unwrap().count());
    show!(fs::read("/a"), open("a", OpenFlags::empty(), READ).unwrap().read_via_stream(0).err());
    show!(fs::remove_dir_all("/a"), fs::exists("/a"), fs::File::open("/a").map(drop));
}

pub(crate) fn print(path: &str) {
    io::stdout().write_all(&fs::read(path).unwrap()).unwrap();
}

/// Fills a named pipe that nobody reads, without blocking.
pub(crate) fn fill(path: &str) {
    let pipe = open(path, OpenFlags::empty(), READ | WRITE).unwrap();
    assert!(!pipe.read_via_stream(0).unwrap().subscribe().ready());
    let output = pipe.write_via_stream(0).unwrap();
    while let len @ 1.. = output.check_write().unwrap() {
        output.write_zeroes(len).unwrap();
    }
    output.blocking_flush().unwrap();
}

/// Prints how many files can be open at once: at first, while only their streams are left, and after.
pub(crate) fn open_all() {
    let all = || Vec::from_iter(std::iter::from_fn(|| create("file").ok()));
    let streams = Vec::from_iter(all().iter().map(|file| file.read_via_stream(0).unwrap()));
    print!("{} {} ", streams.len(), all().len());
    drop(streams);
    println!("{}", all().len());
}
