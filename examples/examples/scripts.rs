//! Runs each request's script in a fresh copy of an interpreter that has already started, and streams
//! what it prints.
//!
//! ```sh
//! cargo run --release --example scripts -- [ADDRESS [SNAPSHOT]]
//! curl http://127.0.0.1:8080 --data-binary '++++++++[>++++++++<-]>+.+.+.'
//! ```
//!
//! SNAPSHOT is from `thinwall snapshot`, of an interpreter that reads its script from standard input.
//! Without it, the example captures the small one in `guests/tape.wat`.

use std::convert::Infallible;
use std::time::Duration;
use std::{env, io};

use anyhow::{Result, ensure};
use http_body_util::channel::{Channel, Sender};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use thinwall::{Program, Runtime, Stdio};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::net::unix::pipe::Receiver;
use tokio::time::{sleep, timeout};

const MAX_SCRIPT: usize = 1 << 20;
const MAX_OUTPUT: usize = 1 << 20;
const MAX_MEMORY: u64 = 128 << 20;
const MAX_CONCURRENT: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(2);

/// How long a request may take in all, since a client can be slow too.
const PATIENCE: Duration = Duration::from_secs(30);

/// Runs a script, and sends its output as it comes. Returning or being dropped kills the guest.
async fn run(snapshot: &Program, script: Incoming, client: &mut Sender<Bytes>) -> Result<()> {
    let script = Limited::new(script, MAX_SCRIPT).collect().await.map_err(anyhow::Error::msg)?;
    // With one pipe, errors keep their place in the output.
    let (reader, writer) = io::pipe()?;
    let starting = snapshot
        .command()
        .stdin(Stdio::bytes(script.to_bytes()))
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .max_memory(MAX_MEMORY)
        .timeout(TIMEOUT)
        .spawn_async();
    let mut guest = starting.await?;

    let mut output = Receiver::from_owned_fd(reader.into())?;
    let (mut buffer, mut total) = (vec![0; 16 << 10], 0);
    while let len @ 1.. = output.read(&mut buffer).await? {
        total += len;
        ensure!(total <= MAX_OUTPUT, "the script has printed more than {MAX_OUTPUT} bytes");
        client.send_data(Bytes::copy_from_slice(&buffer[..len])).await?;
    }
    let status = guest.wait().await?;
    ensure!(status.success(), "the script {status}");
    Ok(())
}

/// The status has been sent by the time a script fails, so the last line says why.
fn answer(snapshot: Program, request: Request<Incoming>) -> Response<Channel<Bytes>> {
    let (mut client, body) = Channel::new(1);
    tokio::spawn(timeout(PATIENCE, async move {
        if let Err(error) = run(&snapshot, request.into_body(), &mut client).await {
            let _ = client.send_data(format!("\nerror: {error}\n").into()).await;
        }
    }));
    Response::builder().header("Content-Type", "text/plain; charset=utf-8").body(body).unwrap()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let runtime = Runtime::builder().max_concurrent(MAX_CONCURRENT).build()?;
    let snapshot = match env::args_os().nth(2) {
        Some(file) => runtime.load(file)?,
        None => runtime.load_bytes(include_str!("../guests/tape.wat"))?.command().snapshot()?,
    };
    let listener = TcpListener::bind(env::args().nth(1).unwrap_or("127.0.0.1:8080".into())).await?;
    eprintln!("listening on {}", listener.local_addr()?);
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, until a client leaves.
            sleep(Duration::from_millis(10)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let snapshot = snapshot.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(snapshot.clone(), request)))
        });
        let mut http = http1::Builder::new();
        tokio::spawn(http.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
    }
}
