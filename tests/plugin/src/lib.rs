//! The component of `wit/plugin.wit`. wit-bindgen lays its values out, so they test the host's.
#![cfg(target_arch = "wasm32")]
#![allow(missing_docs, unsafe_code, reason = "for the generated code, and for the allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use exports::test::plugin::{pages, values};
use test::plugin::host::{self, Counter, Token};
use test::plugin::types::{Access, Color, Everything, Numbers, Point, Shape, User};
use wasip2::http::outgoing_handler;
use wasip2::http::types::{Fields, Method, OutgoingBody, OutgoingRequest, Scheme};

wit_bindgen::generate!("plugin");

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);
static LIVE_PAGES: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

// SAFETY: it passes each call on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        ALLOCATED.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

struct Plugin;

impl Guest for Plugin {
    fn nothing() {}

    fn allocated() -> u32 {
        ALLOCATED.load(Relaxed).try_into().unwrap()
    }

    fn fetch() -> String {
        let headers = Fields::from_list(&[("accept".into(), b"*/*".into())]).unwrap();
        let request = OutgoingRequest::new(headers);
        request.set_method(&Method::Post).unwrap();
        request.set_scheme(Some(&Scheme::Http)).unwrap();
        request.set_authority(Some("127.0.0.1:0")).unwrap();
        OutgoingBody::finish(request.body().unwrap(), None).unwrap();
        format!("{:?}", outgoing_handler::handle(request, None).err().unwrap())
    }

    fn list_headers() {
        Fields::new().entries();
    }
}

impl values::Guest for Plugin {
    fn show(value: Everything) -> String {
        format!("{value:?}")
    }

    fn sample() -> Everything {
        let [start, end] = [Point { x: -1, y: 2 }, Point { x: 3, y: i32::MIN }];
        Everything {
            is_on: true,
            numbers: Numbers {
                a: 255,
                b: i64::MIN,
                c: -128,
                d: 1.5,
                e: 65535,
                f: u64::MAX,
                g: -2,
                h: -0.25,
                i: u32::MAX,
                j: -3,
            },
            letter: '🦀',
            text: "grüß".into(),
            bytes: vec![0, 128, 255],
            color: Color::RgbBlue,
            access: Access::READ | Access::SET_UID,
            shapes: vec![
                Shape::Nothing,
                Shape::Circle(0.5),
                Shape::Line((start, end)),
                Shape::At(start),
                Shape::LongName("x".into()),
                Shape::Big(1 << 40),
            ],
            maybe: Some(Some(7)),
            outcome: Ok(vec!["a".into(), String::new()]),
            done: Err(()),
            pairs: vec![("e".into(), 2.75), ("pi".into(), 3.25)],
            samples: vec![-1, 300],
        }
    }

    fn relay(value: Everything) -> Everything {
        host::change(&value)
    }

    fn same_shape(shape: Shape) -> Shape {
        shape
    }

    fn same_access(access: Access) -> Access {
        access
    }

    fn same_user(user: User) -> User {
        user
    }

    fn same_bytes(bytes: Vec<u8>) -> Vec<u8> {
        bytes
    }

    fn same_text(text: String) -> String {
        text
    }

    fn log_often(count: u32) {
        (0..count).for_each(|_| assert_eq!(host::log("hello, world"), 12));
    }

    fn version() -> u32 {
        1
    }
}

struct Page(String);

impl pages::GuestPage for Page {
    fn new(title: String) -> Self {
        LIVE_PAGES.fetch_add(1, Relaxed);
        Self(title)
    }

    fn title(&self) -> String {
        self.0.clone()
    }

    fn join_all(all: Vec<pages::Page>, last: pages::PageBorrow<'_>) -> pages::Page {
        let titles = all.iter().map(pages::Page::get::<Self>).chain([last.get()]);
        pages::Page::new(Self::new(titles.map(Self::title).collect()))
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        LIVE_PAGES.fetch_sub(1, Relaxed);
    }
}

impl pages::Guest for Plugin {
    type Page = Page;

    fn covers(count: u32) -> Vec<pages::Cover> {
        let page = |number: u32| <Page as pages::GuestPage>::new(number.to_string());
        (0..count)
            .map(|number| pages::Cover { page: pages::Page::new(page(number)), number })
            .collect()
    }

    fn live_pages() -> u32 {
        LIVE_PAGES.load(Relaxed).try_into().unwrap()
    }

    fn count() -> Counter {
        let other = Counter::new(10);
        other.add(5);
        Counter::merge(Counter::new(100), &other)
    }

    fn add_to(counter: &Counter, amount: u32) -> u32 {
        counter.add(amount)
    }

    fn consume(_: Counter) {}

    fn same_token(token: Token) -> Token {
        token
    }

    fn drop_token(_: Token) {}

    fn version() -> u32 {
        2
    }
}

export!(Plugin);
