//! Serves functions over HTTP, with a fresh sandbox for each call.
//!
//! ```sh
//! cargo run --release --example faas -- [ADDRESS]
//! curl http://127.0.0.1:8080/square --data '1 2 3 4'
//! curl http://127.0.0.1:8080/fourth --data '1 2 3 4; 2'
//! ```
//!
//! A request has square matrices, with `;` between them.

use std::convert::Infallible;
use std::env;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use thinwall::functions::{Composition, Dispatcher, Input, Item, Set};
use thinwall::{Error, Runtime};
use tokio::net::TcpListener;

type AnyError = Box<dyn std::error::Error + Send + Sync>;

const MAX_REQUEST: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(1);

/// A step of the host's, which could as well ask a database.
async fn parse(inputs: Vec<Set>) -> Result<Vec<Set>, AnyError> {
    let mut matrices = Vec::new();
    for text in str::from_utf8(inputs[0].items()[0].data())?.split(';') {
        let mut cells = text.split_whitespace().map(str::parse).collect::<Result<Vec<i64>, _>>()?;
        cells.insert(0, cells.len().isqrt().try_into()?);
        matrices.push(Item::new("", Vec::from_iter(cells.into_iter().flat_map(i64::to_le_bytes))));
    }
    Ok(vec![Set::new("matrices", matrices)])
}

fn print(matrix: &Item) -> String {
    let cells = matrix.data().as_chunks().0.iter().skip(1);
    Vec::from_iter(cells.map(|cell| i64::from_le_bytes(*cell).to_string())).join(" ") + "\n"
}

fn dispatcher() -> Result<Dispatcher, Error> {
    let program = Runtime::new()?.load_bytes(include_bytes!("../function/matmul.wasm"))?;
    let dispatcher = Dispatcher::new()?;
    dispatcher.register("matmul", move || program.command().max_memory(16 << 20).function(["out"]));

    // Each matrix has a call of its own, so they are multiplied on all cores.
    let square =
        |output: &str| {
            Composition::new(["body"], [output])
                .host(parse, [Input::all("body")], ["matrices"])
                .call("matmul", [Input::each("matrices")], ["squares"])
        };
    dispatcher.register_composition("/square", square("squares"))?;
    let fourth = square("fourths").call("matmul", [Input::each("squares")], ["fourths"]);
    dispatcher.register_composition("/fourth", fourth)?;
    Ok(dispatcher)
}

async fn answer(dispatcher: &Dispatcher, request: Request<Incoming>) -> (StatusCode, String) {
    let (head, body) = request.into_parts();
    let Ok(body) = Limited::new(body, MAX_REQUEST).collect().await else {
        return (StatusCode::PAYLOAD_TOO_LARGE, "the request is too large, or cut off\n".into());
    };
    let inputs = [Set::new("body", [Item::new("", body.to_bytes())])];
    match dispatcher.invoke(head.uri.path(), inputs, TIMEOUT).await {
        Ok(outputs) => (StatusCode::OK, outputs[0].items().iter().map(print).collect()),
        Err(Error::Step { source, .. }) => (StatusCode::BAD_REQUEST, format!("{source}\n")),
        Err(error) => {
            let status = match &error {
                Error::Unregistered { .. } => StatusCode::NOT_FOUND,
                Error::Busy => StatusCode::SERVICE_UNAVAILABLE,
                Error::Ended(status) if status.timed_out() => StatusCode::GATEWAY_TIMEOUT,
                _ => StatusCode::UNPROCESSABLE_ENTITY,
            };
            (status, format!("{error}\n"))
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), AnyError> {
    let (dispatcher, address) = (dispatcher()?, env::args().nth(1));
    let listener = TcpListener::bind(address.as_deref().unwrap_or("127.0.0.1:8080")).await?;
    eprintln!("listening on {}", listener.local_addr()?);
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, until a client leaves.
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let dispatcher = dispatcher.clone();
        let service = service_fn(move |request| {
            let dispatcher = dispatcher.clone();
            async move {
                let (status, text) = answer(&dispatcher, request).await;
                let mut response = Response::new(text);
                *response.status_mut() = status;
                Ok::<_, Infallible>(response)
            }
        });
        tokio::spawn(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}
