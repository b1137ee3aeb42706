//! What threads do through `std`.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpListener;
use std::os::fd::FromRawFd;
use std::sync::{Barrier, Mutex, mpsc};
use std::time::Duration;
use std::{iter, thread};

use crate::races;

pub(crate) fn run(name: &str) {
    match name {
        "sum" => sum(),
        "files" => files(),
        "blocked" => blocked(),
        "serve" => serve(),
        "threads" => threads(),
        "descriptors" => descriptors(),
        "memory" => memory(),
        "output" => _ = in_threads(|| while io::stdout().write_all(&[b'x'; 4096]).is_ok() {}),
        "panic" => elsewhere(|| panic!("in a thread")),
        "close" => races::close_against_write(),
        "renumber" => races::renumber_against_write(),
        "mounts" => races::renumber_against_paths(),
        "seek" => races::seek_against_write(),
        "open" => races::open_against_open(),
        _ => panic!("no scenario is named {name}"),
    }
}

/// Calls `f` on a new thread.
fn elsewhere<R: Send>(f: impl FnOnce() -> R + Send) -> R {
    thread::scope(|scope| scope.spawn(f).join().unwrap())
}

/// Calls `f` on four threads at once.
pub(crate) fn in_threads<R: Send>(f: impl Fn() -> R + Sync) -> [R; 4] {
    thread::scope(|scope| [(); 4].map(|()| scope.spawn(&f)).map(|it| it.join().unwrap()))
}

fn sum() {
    thread_local!(static OWN: Cell<u64> = const { Cell::new(0) });
    let (total, barrier) = (Mutex::new(0), Barrier::new(4));
    let own = in_threads(|| {
        barrier.wait();
        for number in 1..=1000 {
            *total.lock().unwrap() += number;
            OWN.set(OWN.get() + 1);
        }
        OWN.get()
    });
    assert_eq!((own, OWN.get()), ([1000; 4], 0));
    elsewhere(|| println!("{}", total.lock().unwrap()));
}

/// Each step is another thread's.
fn files() {
    let mut file = elsewhere(|| File::create("/rw/shared").unwrap());
    for text in ["one ", "two"] {
        elsewhere(|| file.write_all(text.as_bytes()).unwrap());
    }
    elsewhere(|| drop(file));
    elsewhere(|| println!("{}", fs::read_to_string("/rw/shared").unwrap()));

    // More than one buffer holds, and the listing must not skip any for those that have gone.
    fs::create_dir("/rw/many").unwrap();
    (0..200).for_each(|n| drop(File::create(format!("/rw/many/{n:0200}")).unwrap()));
    let mut listing = fs::read_dir("/rw/many").unwrap();
    while elsewhere(|| listing.next().map(|it| fs::remove_file(it.unwrap().path()).unwrap()))
        .is_some()
    {}
    fs::remove_dir("/rw/many").unwrap();
}

/// Other threads go on while one reads and one sleeps, and the end of `main` ends those two.
fn blocked() {
    thread::spawn(|| _ = io::stdin().read(&mut [0]).map(|_| panic!("there is no input")));
    thread::spawn(|| thread::sleep(Duration::from_secs(3600)));
    thread::sleep(Duration::from_millis(20));
    // The read keeps its file, though the number goes to another.
    races::close(0);
    fs::write("/rw/note", "went on").unwrap();
    let note = File::open("/rw/note").unwrap();
    assert_eq!(races::number(&note), 0);
    println!("{}", io::read_to_string(note).unwrap());
}

/// Echoes for two clients at once, while it waits for a third.
#[expect(unsafe_code, reason = "takes the listener that the host has given")]
fn serve() {
    // SAFETY: nothing else owns this descriptor.
    let listener = unsafe { TcpListener::from_raw_fd(3) };
    let (done, finished) = mpsc::channel();
    thread::spawn(move || {
        for client in listener.incoming() {
            let (client, done) = (client.unwrap(), done.clone());
            thread::spawn(move || done.send(io::copy(&mut &client, &mut &client).unwrap()));
        }
    });
    println!("{}", finished.iter().take(2).sum::<u64>());
}

/// Prints how many threads it can start. Those that have ended must not count.
fn threads() {
    (0..100).for_each(|_| {
        // A thread counts until it has left the guest, which is a little after a join returns.
        let thread = iter::repeat_with(|| thread::Builder::new().spawn(|| ())).flatten().next();
        thread.unwrap().join().unwrap();
    });
    let (mut started, mut refusals) = (0, 0);
    while refusals < 20 {
        let builder = thread::Builder::new().stack_size(1 << 16);
        match builder.spawn(|| thread::sleep(Duration::MAX)) {
            Ok(_) => started += 1,
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::WouldBlock);
                refusals += 1;
                thread::sleep(Duration::from_millis(5));
            }
        }
    }
    println!("{started}");
}

/// Prints how many files its threads can open together.
fn descriptors() {
    let files = in_threads(|| Vec::from_iter(iter::from_fn(|| File::open("/rw").ok())));
    println!("{}", files.iter().flatten().count());
}

/// Prints how many MiB its threads can allocate together. Each goes to a call in another thread.
fn memory() {
    let barrier = Barrier::new(4);
    let allocate = || {
        let mut block = Vec::new();
        block.try_reserve_exact(1 << 20).ok()?;
        block.resize(1 << 20, 1);
        Some(block)
    };
    let blocks = in_threads(|| {
        let mut blocks = Vec::with_capacity(1000);
        barrier.wait();
        blocks.extend(iter::from_fn(allocate));
        blocks
    });
    let mut zero = File::open("/dev/zero").unwrap();
    let mut count = 0;
    for mut block in blocks.into_iter().flatten() {
        zero.read_exact(&mut block).unwrap();
        assert_eq!(block.last(), Some(&0));
        count += 1;
    }
    println!("{count}");
}
