//! From a request to its response.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use crate::os::{self, Fd};

/// How many bytes of responses are kept.
const MAX_KEPT: usize = 32 << 20;

const TYPES: [(&str, &str); 7] = [
    (".css", "text/css"),
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript"),
    (".png", "image/png"),
    (".svg", "image/svg+xml"),
    (".txt", "text/plain; charset=utf-8"),
    (".wasm", "application/wasm"),
];

#[derive(Clone)]
pub(crate) struct Response {
    whole: Rc<[u8]>,
    /// How much of that is to be sent.
    len: usize,
    head_len: usize,
    /// Whether the connection ends after it.
    pub(crate) is_last: bool,
}

impl Response {
    fn new(status: &str, content_type: &str, body: &[u8]) -> Self {
        let len = body.len();
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {len}\r\n\r\n"
        );
        let whole = [head.as_bytes(), body].concat().into();
        Self { whole, len: head.len() + len, head_len: head.len(), is_last: false }
    }

    fn error(status: &str) -> Self {
        Self::new(status, "text/plain", format!("{status}\n").as_bytes())
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.whole[..self.len]
    }
}

/// A file is read once, unless a request says `Cache-Control: no-cache`.
pub(crate) struct Site {
    root: Fd,
    kept: BTreeMap<String, Response>,
    kept_bytes: usize,
}

impl Site {
    pub(crate) fn new(root: Fd) -> Self {
        Self { root, kept: BTreeMap::new(), kept_bytes: 0 }
    }

    pub(crate) fn answer(&mut self, request: &[u8]) -> Response {
        let mut lines = str::from_utf8(request).unwrap_or_default().lines();
        let mut words = lines.next().unwrap_or_default().split(' ');
        let has = |header: &str| lines.clone().any(|line| line.eq_ignore_ascii_case(header));
        let (Some(method @ ("GET" | "HEAD")), Some(target), Some(version)) =
            (words.next(), words.next(), words.next())
        else {
            return Response { is_last: true, ..Response::error("400 Bad Request") };
        };
        let target = target.split('?').next().unwrap_or_default();
        let mut response = match self.kept.get(target) {
            Some(response) if !has("cache-control: no-cache") => response.clone(),
            _ => self.load(target).unwrap_or_else(|| Response::error("404 Not Found")),
        };
        response.is_last = version != "HTTP/1.1" || has("connection: close");
        if method == "HEAD" {
            response.len = response.head_len;
        }
        response
    }

    fn load(&mut self, target: &str) -> Option<Response> {
        let path = path_of(target)?;
        let known = TYPES.iter().find(|(ending, _)| path.ends_with(ending));
        let content_type = known.map_or("application/octet-stream", |(_, name)| name);
        let response = Response::new("200 OK", content_type, &self.read(&path).ok()?);
        let size = target.len() + response.len;
        if let Some(old) = self.kept.remove(target) {
            self.kept_bytes -= target.len() + old.len;
        }
        if self.kept_bytes + size <= MAX_KEPT {
            self.kept_bytes += size;
            self.kept.insert(target.into(), response.clone());
        }
        Some(response)
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let (file, mut contents, mut buffer) =
            (os::open(&self.root, path)?, Vec::new(), [0; 16384]);
        loop {
            let len = os::read(&file, &mut buffer)?;
            contents.extend(&buffer[..len]);
            if len < buffer.len() {
                return Ok(contents);
            }
        }
    }
}

/// Decodes `%20` and its like. The guest could not leave its mount anyway, but the native build could.
fn path_of(target: &str) -> Option<String> {
    let mut parts = target.strip_prefix('/')?.split('%');
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        let (hex, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(hex, 16).ok()?);
        bytes.extend(rest.as_bytes());
    }
    let path =
        String::from_utf8(bytes).ok()? + if target.ends_with('/') { "index.html" } else { "" };
    path.split('/').all(|name| !matches!(name, "" | "." | "..")).then_some(path)
}
