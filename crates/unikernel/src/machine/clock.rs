//! Monotonic time, the timer, and halting.
//!
//! Time comes from the processor's counter. Its rate is measured against the APIC's timer, which
//! QEMU and KVM run at 1 GHz.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use x86_64::instructions::interrupts;

use super::interrupts::{Register, VECTOR};

/// How long the rate is measured for, in nanoseconds.
const CALIBRATION: u32 = 5_000_000;

const DIVIDE_BY_ONE: u32 = 0b1011;
const MASKED: u32 = 1 << 16;

/// The counter at time 0.
static ORIGIN: AtomicU64 = AtomicU64::new(0);
/// The nanoseconds in 2^32 ticks of the counter.
static RATE: AtomicU64 = AtomicU64::new(0);
/// When the timer will next interrupt, in nanoseconds.
static ALARM: AtomicU64 = AtomicU64::new(u64::MAX);
/// How long the processor has been halted, in nanoseconds.
static IDLE: AtomicU64 = AtomicU64::new(0);

#[expect(unsafe_code, reason = "reads the counter")]
fn ticks() -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: these change nothing.
    unsafe { core::arch::asm!("lfence", "rdtsc", out("eax") low, out("edx") high) };
    u64::from(high) << 32 | u64::from(low)
}

/// The counter and the timer at one moment. Of several readings this takes the quickest, since the
/// hypervisor may pause the machine during any.
fn sample() -> (u64, u32) {
    let readings = (0..32).map(|_| (ticks(), Register::CurrentCount.read(), ticks()));
    let (before, left, after) = readings.min_by_key(|it| it.2 - it.0).expect("there are some");
    (before.midpoint(after), left)
}

pub(crate) fn init() {
    Register::Divider.write(DIVIDE_BY_ONE);
    Register::Timer.write(MASKED);
    let ((start, first), (end, last)) = loop {
        Register::InitialCount.write(u32::MAX);
        let start = sample();
        while Register::CurrentCount.read() > start.1.saturating_sub(CALIBRATION) {}
        // The timer runs out if the machine is paused for seconds.
        if let end @ (_, 1..) = sample() {
            break (start, end);
        }
    };
    RATE.store((u64::from(first - last) << 32) / (end - start), Relaxed);
    ORIGIN.store(start, Relaxed);
    Register::InitialCount.write(0);
    Register::Timer.write(VECTOR.into());
}

fn nanoseconds() -> u64 {
    let elapsed = ticks().saturating_sub(ORIGIN.load(Relaxed));
    ((u128::from(elapsed) * u128::from(RATE.load(Relaxed))) >> 32) as u64
}

/// The time since the machine started.
pub(crate) fn now() -> Duration {
    Duration::from_nanos(nanoseconds())
}

/// How much of that the processor was not halted for.
pub(crate) fn busy() -> Duration {
    Duration::from_nanos(nanoseconds().saturating_sub(IDLE.load(Relaxed)))
}

/// Makes sure of an interrupt by this time. Each interrupt cancels all such wishes.
pub(crate) fn wake_at(time: Duration) {
    let time = u64::try_from(time.as_nanos()).unwrap_or(u64::MAX - 1);
    if ALARM.fetch_min(time, Relaxed) > time {
        let delay = time.saturating_sub(nanoseconds()).clamp(1, u32::MAX.into());
        Register::InitialCount.write(delay as u32);
    }
}

/// To be called at the start of each interrupt.
pub(crate) fn forget_alarm() {
    ALARM.store(u64::MAX, Relaxed);
}

/// Halts until `poll` has a result, which it is asked for after each interrupt. Gives up at
/// `deadline`. Interrupts must be off, and the caller must hold nothing that their handler uses.
pub(crate) fn wait<T>(
    deadline: Option<Duration>,
    mut poll: impl FnMut() -> Option<T>,
) -> Option<T> {
    loop {
        let result = poll();
        if result.is_some() || deadline.is_some_and(|deadline| now() >= deadline) {
            return result;
        }
        deadline.into_iter().for_each(wake_at);
        let start = nanoseconds();
        interrupts::enable_and_hlt();
        interrupts::disable();
        IDLE.fetch_add(nanoseconds() - start, Relaxed);
    }
}
