//! Sizes in bytes, as people write them.

use anyhow::{Context, Result, bail, ensure};

const WASM_PAGE: u64 = 64 << 10;

/// Parses a cap on memory. A cap below a page is refused: it is surely a forgotten unit, or a 0
/// meant as "no cap".
pub(crate) fn memory(text: &str) -> Result<u64> {
    let bytes = parse(text)?;
    ensure!(
        bytes >= WASM_PAGE,
        "{bytes} bytes is less than a page of WebAssembly memory, which is 64KiB; \
         write a size with its unit, such as 64MiB, or leave the option out for its default"
    );
    Ok(bytes)
}

/// Parses the size of a native stack. A tiny size is refused: it is surely a forgotten unit.
pub(crate) fn stack(text: &str) -> Result<usize> {
    let bytes = parse(text)?;
    ensure!(
        (16 << 10..=1 << 30).contains(&bytes),
        "a stack has from 16KiB to 1GiB; write a size with its unit, such as 32MiB"
    );
    Ok(bytes.try_into()?)
}

/// Parses a size. Units are those of GNU's tools, in upper or lower case: M and MiB are 2^20, and
/// MB is 10^6.
pub(crate) fn parse(text: &str) -> Result<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number = number.trim().replace('_', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    let digits = [whole, fraction].concat();
    ensure!(
        !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()),
        "expected a size such as 64MiB or 1.5GiB"
    );
    let unit = multiplier(unit.trim())?;
    let bytes = || {
        let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
        u64::try_from(digits.parse::<u128>().ok()?.checked_mul(unit)? / divisor).ok()
    };
    bytes().context("the number has too many digits for a size in 64 bits")
}

fn multiplier(unit: &str) -> Result<u128> {
    let lower = unit.to_ascii_lowercase();
    let power =
        (1..).zip(['k', 'm', 'g', 't']).find_map(|(n, c)| Some((n, lower.strip_prefix(c)?)));
    Ok(match power {
        Some((power, "" | "i" | "ib")) => 1024_u128.pow(power),
        Some((power, "b")) => 1000_u128.pow(power),
        None if matches!(&*lower, "" | "b") => 1,
        _ => bail!("{unit:?} is not a unit; use KiB, MiB, GiB or TiB, or kB, MB, GB or TB"),
    })
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn the_usual_spellings_are_understood() {
        for text in ["64MiB", "64mib", "64M", "64m", "64Mi", " 64 MiB ", "65536K", "67_108_864B"] {
            assert_eq!(parse(text).unwrap(), 64 << 20, "{text}");
        }
        let others = ["64MB", "1.5GiB", ".5k", "100000"].map(|text| parse(text).unwrap());
        assert_eq!(others, [64_000_000, 3 << 29, 512, 100_000]);
    }

    #[test]
    fn a_bad_size_says_what_is_wrong() {
        let cases = [
            ("expected a size", &["", "MiB", "-1M", "1,5G", "1.2.3", ".", "6 4M"][..]),
            ("not a unit", &["64X", "64MiBs", "1e9", "0x10", "64é"]),
            ("too many digits", &["16777216TiB", &"9".repeat(50)]),
        ];
        for (cause, texts) in cases {
            for text in texts {
                assert!(parse(text).unwrap_err().to_string().contains(cause), "{text}");
            }
        }
    }
}
