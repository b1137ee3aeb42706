//! The CMOS clock, which has the date to the second.

use core::time::Duration;

use x86_64::instructions::port::Port;

const STATUS: u8 = 0x0a;
const IS_UPDATING: u8 = 0x80;

/// Seconds, minutes, hours, the day, the month and the year of the century.
const FIELDS: [u8; 6] = [0, 2, 4, 7, 8, 9];

#[expect(unsafe_code, reason = "accesses ports")]
fn register(index: u8) -> u8 {
    // SAFETY: reading the clock has no effect on memory.
    unsafe {
        Port::new(0x70).write(index);
        Port::new(0x71).read()
    }
}

/// The time since 1970, unless the machine has no such clock. It has to keep UTC, in BCD.
pub(crate) fn read() -> Option<Duration> {
    let fields = loop {
        let (status, fields) = (register(STATUS), FIELDS.map(register));
        if status == u8::MAX {
            return None;
        } else if status & IS_UPDATING == 0 && fields == FIELDS.map(register) {
            break fields;
        }
    };
    let [second, minute, hour, day, month @ 1..=12, year] =
        fields.map(|it| u64::from(it >> 4) * 10 + u64::from(it & 15))
    else {
        return None;
    };
    // In years that start in March, a leap day comes last.
    let (year, month) = (2000 + year - u64::from(month < 3), (month + 9) % 12);
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day;
    let days = days - 719_469;
    Some(Duration::from_secs(((days * 24 + hour) * 60 + minute) * 60 + second))
}
