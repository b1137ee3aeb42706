//! A program that depends on packages from `--emit rust`, and panics if one misbehaves.

use std::thread;

use my_guest::{Instance, Trap};

const PAGE: usize = 1 << 16;

#[derive(Default)]
struct Host {
    lines: Vec<String>,
}

impl my_guest::Imports for Host {
    fn log(&mut self, memory: &mut [u8], at: i32, len: i32) -> Result<(), Trap> {
        let text = memory.get(at as usize..).and_then(|rest| rest.get(..len as usize));
        self.lines.push(String::from_utf8_lossy(text.ok_or(Trap::Stopped)?).into());
        Ok(())
    }

    fn swap(&mut self, _: &mut [u8], a: i64, b: [u8; 16]) -> Result<([u8; 16], i64), Trap> {
        Ok((b, a))
    }
}

fn calls(guest: &mut Instance<Host>) {
    guest.memory()[1024..1029].copy_from_slice(b"hello");
    assert_eq!(guest.say(guest.__heap_base(), 5), Ok(()));
    assert_eq!(guest.say(PAGE as i32, 1), Err(Trap::Stopped));
    assert_eq!(guest.imports().lines, ["started", "hello"]);
    assert_eq!(guest.calls(), 2);
    assert_eq!(guest.double_swapped(-1, [200; 16]), Ok(([144; 16], -1)));
    assert_eq!(guest.wrap(i32::MIN, -1), Ok((i32::MAX, i32::MIN, 0, 0)));
    assert_eq!(guest.call(0), Ok(5));
    assert_eq!(guest.depth(1000), Ok(1000));
}

fn traps(guest: &mut Instance<Host>) {
    assert_eq!(guest.divide(1, 0), Err(Trap::IntegerDivisionByZero));
    assert_eq!(guest.divide(i32::MIN, -1), Err(Trap::IntegerOverflow));
    assert_eq!(guest.truncate(f64::NAN), Err(Trap::BadConversionToInteger));
    assert_eq!(guest.load(PAGE as i32 - 7), Err(Trap::MemoryOutOfBounds));
    assert_eq!(guest.load(-4), Err(Trap::MemoryOutOfBounds));
    assert_eq!(guest.fill(1, -1), Err(Trap::MemoryOutOfBounds));
    assert_eq!(guest.call(1), Err(Trap::IndirectCallToNull));
    assert_eq!(guest.call(-1), Err(Trap::TableOutOfBounds));
    assert_eq!(guest.halt(), Err(Trap::Unreachable));
    assert_eq!(guest.depth(-1), Err(Trap::StackOverflow));
    assert_eq!(guest.divide(-7, 2), Ok(-3));
}

/// The buffer has four pages, and is not zero.
fn growth(guest: &mut Instance<Host>) {
    assert_eq!(guest.load(PAGE as i32 - 8), Ok(0));
    assert_eq!([guest.grow(4), guest.grow(-1), guest.grow(2)], [Ok(-1), Ok(-1), Ok(1)]);
    assert_eq!([guest.grow_memory(2), guest.grow_memory(1)], [None, Some(3)]);
    assert_eq!(guest.memory()[PAGE..], [0; 3 * PAGE]);
    assert_eq!(guest.load(4 * PAGE as i32 - 8), Ok(0));
}

fn square_roots(guest: &mut Instance<Host>) {
    macro_rules! compare {
        ($method:ident, $value:expr) => {{
            let (value, root) = ($value, guest.$method($value).unwrap());
            let is_right = root.to_bits() == value.sqrt().to_bits();
            assert!(is_right || root.is_nan() && value.sqrt().is_nan(), "{value:e}: {root:e}");
        }};
    }
    for value in [0.0, 1.0, 5e-324, f64::MIN_POSITIVE, f64::MAX, f64::INFINITY, f64::NAN] {
        compare!(sqrt64, value);
        compare!(sqrt64, -value);
        compare!(sqrt32, -value as f32);
    }
    let mut bits = 0x2545_f491_4f6c_dd1d_u64;
    for _ in 0..50_000 {
        bits ^= bits << 13;
        bits ^= bits >> 7;
        bits ^= bits << 17;
        // Beside a square, and beside a power of two, rounding is closest.
        let square = f64::from_bits(bits >> 1).powi(2);
        let power = f64::from_bits(bits >> 53 << 52);
        for value in [f64::from_bits(bits), f64::from_bits(bits >> (bits % 64)), square, power] {
            for value in [value.next_down(), value, value.next_up()] {
                compare!(sqrt64, value);
            }
        }
        compare!(sqrt32, f32::from_bits((bits >> 32) as u32));
    }
}

fn limits() {
    let mut buffer = vec![0; 9 * PAGE];
    let too_small = Instance::new(&mut buffer[..PAGE - 1], Host::default());
    assert_eq!(too_small.err(), Some(Trap::OutOfMemory));
    let on_a_small_stack = thread::Builder::new().stack_size(128 << 10).spawn(move || {
        let mut guest = Instance::with_max_stack(&mut buffer, Host::default(), 32 << 10).unwrap();
        assert_eq!(guest.depth(-1), Err(Trap::StackOverflow));
        // The module's own maximum is eight pages.
        assert_eq!([guest.grow_memory(8), guest.grow_memory(7)], [None, Some(1)]);
    });
    on_a_small_stack.unwrap().join().unwrap();
}

fn largest_functions() {
    let mut buffer = vec![0; PAGE];
    let mut guest = large::Instance::new(&mut buffer, ()).unwrap();
    assert_eq!(guest.wide(20), Ok(()));
    assert_eq!([guest.deep(0), guest.deep(499), guest.long(1)], [Ok(499), Ok(0), Ok(3001)]);
    assert_eq!(guest.grow_table(), Ok(5900));
}

fn main() {
    // Of Rust's default size, which is less than the main thread's.
    let thread = thread::spawn(|| {
        let mut buffer = vec![0xff; 4 * PAGE];
        let mut guest = Instance::new(&mut buffer, Host::default()).unwrap();
        for check in [calls, traps, growth, square_roots] {
            check(&mut guest);
        }
        limits();
        largest_functions();
    });
    thread.join().unwrap();
    println!("done");
}
