//! Random accesses and growth under each strategy, against stock Wasmtime.
//!
//! Where none and clamp let an access stray, stock Wasmtime still says what it
//! must do: the instruction runs there on a copy of the bytes where it should land.

#![expect(unsafe_code, reason = "a stray write is checked where it lands")]

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Write;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{TestCaseResult, TestRunner};
use thinwall::memory::Bounds;
use thinwall::wasmtime::{Trap, Val};
use thinwall_tests::seeded;

use crate::accesses::{ACCESSES, Access};
use crate::guest::{Guest, Host, PAGE};

const SIGNATURE: &str = "(param $address i32) (param $value v128) (result v128)";
const TEXT: &str = "thirty-two bytes that aren't nul";

#[derive(Clone, Copy, Debug)]
struct Layout {
    minimum: u64,
    maximum: Option<u64>,
    shared: bool,
}

/// Where an access starts, its offset included.
#[derive(Clone, Copy, Debug)]
enum Target {
    FromEnd(i64),
    At(u64),
}

impl Target {
    /// The operand that gets there. If there is none it wraps, and the access overflows 32 bits.
    fn address(self, size: u64, offset: u32) -> u32 {
        let start = match self {
            Self::FromEnd(distance) => size.wrapping_add_signed(distance),
            Self::At(start) => start,
        };
        u32::try_from(start % (1 << 32)).unwrap().wrapping_sub(offset)
    }
}

#[derive(Clone, Copy, Debug)]
enum Action {
    /// A constant address counts from the initial end, which is all that a compiler knows.
    Access {
        access: &'static Access,
        offset: u32,
        constant: bool,
    },
    Fill {
        length: u32,
    },
    Init {
        length: u32,
    },
    CopyFrom {
        other: usize,
        at: u32,
        length: u32,
    },
    CopyTo {
        other: usize,
        at: u32,
        length: u32,
    },
    Grow {
        pages: u32,
    },
    HostGrow {
        pages: u32,
    },
}

#[derive(Clone, Copy, Debug)]
struct Step {
    memory: usize,
    action: Action,
    target: Target,
    value: u128,
}

fn layout() -> impl Strategy<Value = Layout> {
    (0..3_u64, proptest::option::of(0..6_u64), any::<bool>()).prop_map(|(minimum, room, shared)| {
        let maximum = room.or(shared.then_some(16)).map(|room| minimum + room);
        Layout { minimum, maximum, shared }
    })
}

fn step(memories: usize) -> impl Strategy<Value = Step> {
    let near_a_page = || (1..4_u32, 0..40_u32).prop_map(|(page, by)| (page << 16) - 20 + by);
    let offset = prop_oneof![
        3 => Just(0),
        3 => 0..64_u32,
        3 => near_a_page(),
        1 => any::<u32>(),
        1 => u32::MAX - 32..=u32::MAX,
    ];
    let target = prop_oneof![
        4 => (-24..24_i64).prop_map(Target::FromEnd),
        4 => (-6..3_i64).prop_map(|words| Target::FromEnd(words * 8)),
        2 => (0..8_u64).prop_map(|words| Target::At(words * 8)),
        2 => (0..4 * PAGE).prop_map(Target::At),
        1 => (0..1_u64 << 29).prop_map(|words| Target::At(words * 8)),
        1 => (1..24_u64).prop_map(|by| Target::At((1 << 32) - by)),
    ];
    let length = || prop_oneof![4 => 0..33_u32, 1 => near_a_page(), 1 => any::<u32>()];
    let copy = || (0..memories, prop_oneof![0..64_u32, near_a_page()], length());
    let access = select(ACCESSES.iter().collect::<Vec<_>>());
    let action = prop_oneof![
        20 => (access, offset, proptest::bool::weighted(0.2))
            .prop_map(|(access, offset, constant)| Action::Access { access, offset, constant }),
        1 => length().prop_map(|length| Action::Fill { length }),
        1 => length().prop_map(|length| Action::Init { length }),
        1 => copy().prop_map(|(other, at, length)| Action::CopyFrom { other, at, length }),
        1 => copy().prop_map(|(other, at, length)| Action::CopyTo { other, at, length }),
        2 => (0..3_u32).prop_map(|pages| Action::Grow { pages }),
        1 => (0..3_u32).prop_map(|pages| Action::HostGrow { pages }),
    ];
    (0..memories, action, target, any::<u128>()).prop_map(|(memory, action, target, value)| Step {
        memory,
        action,
        target,
        value,
    })
}

/// A module whose function `i` takes step `i`.
fn module(layouts: &[Layout], steps: &[Step]) -> String {
    let mut wat = format!("(module (data $text \"{TEXT}\")");
    for (index, Layout { minimum, maximum, shared }) in layouts.iter().enumerate() {
        let maximum = maximum.map_or(String::new(), |pages| pages.to_string());
        let shared = if *shared { "shared" } else { "" };
        write!(wat, "(memory (export \"m{index}\") {minimum} {maximum} {shared})").unwrap();
        if let Some(start) = (minimum * PAGE).checked_sub(TEXT.len() as u64) {
            write!(wat, "(data (memory {index}) (i32.const {start}) \"{TEXT}\")").unwrap();
        }
    }
    for (index, &Step { memory: own, action, target, .. }) in steps.iter().enumerate() {
        let bulk = |operands: String, length: u32, instruction: String| {
            format!("{operands} i32.const {length} memory.{instruction} local.get $value")
        };
        let code = match action {
            Action::Access { access, offset, constant: true } => {
                let address = target.address(layouts[own].minimum * PAGE, offset);
                format!("i32.const {address} {}", access.code(own, offset))
            }
            Action::Access { access, offset, constant: false } => {
                format!("local.get $address {}", access.code(own, offset))
            }
            Action::Fill { length } => {
                bulk("local.get $address i32.const 0xa5".into(), length, format!("fill {own}"))
            }
            Action::Init { length } => {
                bulk("local.get $address i32.const 0".into(), length, format!("init {own} $text"))
            }
            Action::CopyFrom { other, at, length } => {
                let operands = format!("local.get $address i32.const {at}");
                bulk(operands, length, format!("copy {own} {other}"))
            }
            Action::CopyTo { other, at, length } => {
                let operands = format!("i32.const {at} local.get $address");
                bulk(operands, length, format!("copy {other} {own}"))
            }
            Action::Grow { pages } => format!("i32.const {pages} memory.grow {own} i32x4.splat"),
            Action::HostGrow { .. } => continue,
        };
        write!(wat, "(func (export \"{index}\") {SIGNATURE} {code})").unwrap();
    }
    wat + ")"
}

/// A module with each instruction under its own name, without an offset.
fn scratch_module() -> String {
    let functions = ACCESSES.iter().map(|access| {
        let code = access.code(0, 0);
        format!("(func (export \"{}\") {SIGNATURE} local.get $address {code})", access.name)
    });
    format!("(module (memory (export \"m0\") 1) {})", functions.collect::<String>())
}

fn call(guest: &mut Guest, name: &str, address: u32, value: u128) -> Result<u128, Trap> {
    let result = guest.call(name, &[Val::I32(address.cast_signed()), Val::V128(value.into())])?;
    Ok(result.unwrap_v128().as_u128())
}

fn index(address: u64) -> usize {
    address.try_into().unwrap()
}

/// One case in progress.
struct Twins<'a> {
    bounds: Bounds,
    layouts: &'a [Layout],
    subject: Guest,
    stock: Guest,
    scratch: &'a mut Guest,
    /// What stray writes should have left beyond the end of each memory.
    beyond: Vec<BTreeMap<u64, u8>>,
    strays: u32,
}

impl Twins<'_> {
    fn take(&mut self, name: &str, step: Step) -> TestCaseResult {
        let Step { memory, action, target, value } = step;
        let size = self.stock.size(memory);
        let address = match action {
            Action::Access { offset, constant: true, .. } => {
                target.address(self.layouts[memory].minimum * PAGE, offset)
            }
            Action::Access { offset, .. } => target.address(size, offset),
            _ => target.address(size, 0),
        };

        if let Action::HostGrow { pages } = action {
            prop_assert_eq!(self.subject.grow(memory, pages), self.stock.grow(memory, pages));
        } else {
            let actual = call(&mut self.subject, name, address, value);
            let mut expected = call(&mut self.stock, name, address, value);
            if let Action::Access { access, offset, .. } = action
                && let start = u64::from(address) + u64::from(offset)
                && start + access.width > size
            {
                prop_assert!(expected.is_err());
                self.strays += 1;
                // An access that no address or growth could put in bounds compiles to a trap.
                let largest = self.layouts[memory].maximum.map_or(1 << 32, |pages| pages * PAGE);
                expected = match self.bounds {
                    Bounds::None if u64::from(offset) + access.width <= largest => {
                        self.stray(memory, access, start, value)
                    }
                    Bounds::Clamp if largest == 0 => Err(Trap::MemoryOutOfBounds),
                    Bounds::Clamp => self.stray(memory, access, start.min(size), value),
                    _ => expected,
                };
            }
            prop_assert_eq!(actual, expected, "the result of step {}", name);
        }

        if self.stock.size(memory) > size {
            self.absorb(memory);
        }
        self.compare(name)
    }

    /// Applies a stray access to the expected state, and returns its expected result.
    fn stray(
        &mut self,
        memory: usize,
        access: &Access,
        at: u64,
        value: u128,
    ) -> Result<u128, Trap> {
        let (inside, beyond) = (self.stock.bytes(memory), &mut self.beyond[memory]);
        // An atomic must find the same alignment.
        let address = at % 16;
        let window = || (at..at + access.width).zip(index(address)..);
        for (real, copy) in window() {
            let byte = inside.get(index(real)).or(beyond.get(&real));
            self.scratch.bytes(0)[copy] = byte.copied().unwrap_or(0);
        }
        let result = call(self.scratch, &access.name, address.try_into().unwrap(), value)?;
        for (real, copy) in window() {
            let byte =
                inside.get_mut(index(real)).unwrap_or_else(|| beyond.entry(real).or_default());
            *byte = self.scratch.bytes(0)[copy];
        }
        Ok(result)
    }

    /// After growth the sink reads as zero, whereas under none stray writes come into view.
    fn absorb(&mut self, memory: usize) {
        let (inside, beyond) = (self.stock.bytes(memory), &mut self.beyond[memory]);
        if self.bounds == Bounds::Clamp {
            beyond.clear();
        }
        beyond.retain(|at, byte| inside.get_mut(index(*at)).map(|own| *own = *byte).is_none());
    }

    fn compare(&mut self, step: &str) -> TestCaseResult {
        for (memory, beyond) in self.beyond.iter().enumerate() {
            let (actual, expected) = (self.subject.bytes(memory), self.stock.bytes(memory));
            prop_assert!(
                actual == expected,
                "after step {step}, memory {memory} has {} bytes for {}, and differs at {:?}",
                actual.len(),
                expected.len(),
                actual.iter().zip(&*expected).position(|(a, b)| a != b),
            );
            for (&at, &expected) in beyond {
                // SAFETY: only none and clamp stray, and they keep these bytes accessible.
                let actual = unsafe { self.subject.peek(memory, at) };
                prop_assert_eq!(actual, expected, "after step {}, stray byte {}", step, at);
            }
        }
        Ok(())
    }
}

fn agrees_with_stock(bounds: Bounds) {
    let (host, stock) = (Host::new(bounds), Host::stock());
    let scratch = RefCell::new(stock.guest(&scratch_module()));
    let (taken, strays) = (Cell::new(0), Cell::new(0));
    let cases = (1..4_usize).prop_flat_map(|count| (vec(layout(), count), vec(step(count), 1..32)));
    let outcome = TestRunner::new(seeded(96)).run(&cases, |(mut layouts, steps)| {
        // Under trap, a shared memory that starts empty cannot grow.
        for layout in layouts.iter_mut().filter(|layout| layout.shared && bounds == Bounds::Trap) {
            layout.minimum = layout.minimum.max(1);
            layout.maximum = layout.maximum.max(Some(1));
        }
        let wat = module(&layouts, &steps);
        let mut twins = Twins {
            bounds,
            layouts: &layouts,
            subject: host.guest(&wat),
            stock: stock.guest(&wat),
            scratch: &mut scratch.borrow_mut(),
            beyond: vec![BTreeMap::new(); layouts.len()],
            strays: 0,
        };
        for (name, step) in steps.iter().enumerate() {
            twins.take(&name.to_string(), *step)?;
            taken.set(taken.get() + 1);
        }
        strays.set(strays.get() + twins.strays);

        // Growth uncovers whatever was written near the end and should not have been.
        for memory in 0..layouts.len() {
            let action = Action::HostGrow { pages: 1 };
            twins.take("last", Step { memory, action, target: Target::At(0), value: 0 })?;
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    let (taken, strays) = (taken.get(), strays.get());
    assert!((taken / 4..taken * 3 / 4).contains(&strays), "{strays} of {taken} steps strayed");
}

#[test]
fn trap_agrees_with_stock_wasmtime() {
    agrees_with_stock(Bounds::Trap);
}

#[test]
fn mprotect_agrees_with_stock_wasmtime() {
    agrees_with_stock(Bounds::Mprotect);
}

#[test]
fn uffd_agrees_with_stock_wasmtime() {
    agrees_with_stock(Bounds::Uffd);
}

#[test]
fn none_agrees_in_bounds_and_strays_into_its_own_arena() {
    agrees_with_stock(Bounds::None);
}

#[test]
fn clamp_agrees_in_bounds_and_strays_only_into_its_sink() {
    agrees_with_stock(Bounds::Clamp);
}
