//! Prints a transcript, which has to be the same natively and as a guest.

use std::collections::HashMap;
use std::ffi::{c_char, c_long};
use std::io::{Read, Seek, SeekFrom, Write};
use std::process::{Command, Stdio};
use std::sync::{Arc, Barrier, mpsc};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, io, net, panic, thread};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};

unsafe extern "C" {
    fn sum(first: c_long, text: *const c_char) -> c_long;
    fn parse_or(text: *const c_char, fallback: c_long) -> c_long;
}

fn files() -> io::Result<()> {
    fs::create_dir_all("a/b")?;
    let mut file = fs::File::create("a/b/file")?;
    file.try_clone()?.write_all(b"text")?;
    fs::copy("a/b/file", "a/copy")?;
    println!("{:?} {}", fs::read_to_string("a/copy")?, file.seek(SeekFrom::Start(5 << 30))?);
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::new(1 << 32, 7))?;
    println!("{:?} {}", file.metadata()?.modified()?, fs::read_dir("a")?.count());
    fs::remove_dir_all("a")?;
    println!("{:?}", fs::metadata("a").unwrap_err().kind());
    Ok(())
}

fn threads() {
    let (sender, receiver) = mpsc::channel();
    thread::scope(|scope| {
        for number in 0..4 {
            let sender = sender.clone();
            let thread = thread::Builder::new().name(format!("worker {number}"));
            let report = move || sender.send((number, thread::current().name().map(String::from)));
            thread.spawn_scoped(scope, report).unwrap();
        }
    });
    let names: HashMap<_, _> = receiver.try_iter().collect();
    println!("{:?} {}", names[&3], names.len());
    let start = Instant::now();
    let waited = receiver.recv_timeout(Duration::from_millis(20));
    println!("{waited:?} {}", start.elapsed() >= Duration::from_millis(20));
    let panicked = thread::spawn(|| panic::resume_unwind(Box::new(7))).join();
    println!("{:?}", panicked.map(|()| ()).unwrap_err().downcast::<i32>().ok());
}

fn sockets_and_children() -> io::Result<()> {
    let listener = net::TcpListener::bind("127.0.0.1:0")?;
    net::TcpStream::connect(("localhost", listener.local_addr()?.port()))?.write_all(b"sent")?;
    let mut text = String::new();
    listener.accept()?.0.read_to_string(&mut text)?;
    println!("{text}");
    println!("{:?}", Command::new("sh").args(["-c", "echo $A; exit 4"]).env("A", "b").output()?);
    println!("{:?}", Command::new(env::current_exe()?).arg("again").stdin(Stdio::null()).output()?);
    println!("{:?}", Command::new("./missing").spawn().unwrap_err().kind());
    Ok(())
}

async fn with_tokio() -> io::Result<()> {
    // Each task blocks its worker, so this ends only if there are several.
    let barrier = Arc::new(Barrier::new(2));
    let meet = |barrier: Arc<Barrier>| tokio::spawn(async move { barrier.wait().is_leader() });
    let (first, second) = (meet(barrier.clone()), meet(barrier));
    println!("{}", first.await? != second.await?);

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                let number = stream.read_u32().await?;
                tokio::time::sleep(Duration::from_millis(5)).await;
                stream.write_u32(number * 2).await
            });
        }
    });
    let mut clients = tokio::task::JoinSet::new();
    for number in 0..100 {
        clients.spawn(async move {
            let mut stream = tokio::net::TcpStream::connect(address).await?;
            stream.write_u32(number).await?;
            stream.read_u32().await
        });
    }
    println!("{}", clients.join_all().await.into_iter().sum::<io::Result<u32>>()?);

    let mut signals = signal(SignalKind::user_defined1())?;
    let mut shell = tokio::process::Command::new("sh");
    println!("{}", shell.args(["-c", "kill -USR1 $PPID"]).status().await?);
    println!("{:?}", signals.recv().await);
    tokio::fs::write("file", "async").await?;
    println!("{}", tokio::fs::read_to_string("file").await?);
    println!("{}", tokio::spawn(async { panic!("in a task") }).await.is_err());
    Ok(())
}

fn main() -> io::Result<()> {
    let args: Vec<_> = env::args().skip(1).collect();
    println!("{args:?} {:?}", env::var("TEXT"));
    if args == ["again"] {
        return Ok(());
    }
    // SAFETY: each text ends in a NUL.
    println!("{}", unsafe { sum(parse_or(c"none".as_ptr(), 1 << 40), c"5".as_ptr()) });
    files()?;
    threads();
    sockets_and_children()?;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(4).enable_all().build()?.block_on(with_tokio())?;
    panic!("the status is 101")
}
