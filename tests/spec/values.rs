//! The arguments and expected results of a script, as Wasmtime's values.
//!
//! References are numbers, since only [adapted](thinwall_test_translated::adapt) modules pass any.

use thinwall::wasmtime::{Result, Val, bail};
use thinwall_test_translated::reference;
use wast::core::{NanPattern, V128Const, V128Pattern, WastArgCore, WastRetCore};
use wast::token::{F32, F64};
use wast::{WastArg, WastRet};

pub(crate) fn argument(argument: &WastArg<'_>) -> Result<Val> {
    Ok(match argument {
        WastArg::Core(WastArgCore::I32(value)) => Val::I32(*value),
        WastArg::Core(WastArgCore::I64(value)) => Val::I64(*value),
        WastArg::Core(WastArgCore::F32(value)) => Val::F32(value.bits),
        WastArg::Core(WastArgCore::F64(value)) => Val::F64(value.bits),
        WastArg::Core(WastArgCore::V128(value)) => Val::V128(bits(value).into()),
        WastArg::Core(WastArgCore::RefNull(_)) => Val::I32(reference(None)),
        WastArg::Core(WastArgCore::RefExtern(number)) => Val::I32(reference(Some(*number))),
        _ => bail!("the argument {argument:?} is not supported"),
    })
}

pub(crate) fn matches(actual: &Val, expected: &WastRet<'_>) -> bool {
    let WastRet::Core(expected) = expected else { return false };
    match (actual, expected) {
        (Val::I32(actual), WastRetCore::I32(expected)) => actual == expected,
        (Val::I64(actual), WastRetCore::I64(expected)) => actual == expected,
        (Val::F32(actual), WastRetCore::F32(expected)) => f32_matches(*actual, expected),
        (Val::F64(actual), WastRetCore::F64(expected)) => f64_matches(*actual, expected),
        (Val::V128(actual), WastRetCore::V128(expected)) => {
            v128_matches(actual.as_u128(), expected)
        }
        (Val::I32(actual), WastRetCore::RefNull(_)) => *actual == reference(None),
        (Val::I32(actual), WastRetCore::RefExtern(number)) => *actual == reference(*number),
        (Val::I32(actual), WastRetCore::RefFunc(_)) => *actual != reference(None),
        _ => false,
    }
}

fn bits(vector: &V128Const) -> u128 {
    u128::from_le_bytes(vector.to_le_bytes())
}

fn f32_matches(actual: u32, expected: &NanPattern<F32>) -> bool {
    const QUIET_NAN: u32 = 0x7fc0_0000;
    match expected {
        NanPattern::Value(expected) => actual == expected.bits,
        NanPattern::CanonicalNan => actual << 1 == QUIET_NAN << 1,
        NanPattern::ArithmeticNan => actual & QUIET_NAN == QUIET_NAN,
    }
}

fn f64_matches(actual: u64, expected: &NanPattern<F64>) -> bool {
    const QUIET_NAN: u64 = 0x7ff8 << 48;
    match expected {
        NanPattern::Value(expected) => actual == expected.bits,
        NanPattern::CanonicalNan => actual << 1 == QUIET_NAN << 1,
        NanPattern::ArithmeticNan => actual & QUIET_NAN == QUIET_NAN,
    }
}

fn v128_matches(actual: u128, expected: &V128Pattern) -> bool {
    let bytes = actual.to_le_bytes();
    match expected {
        V128Pattern::I8x16(lanes) => actual == bits(&V128Const::I8x16(*lanes)),
        V128Pattern::I16x8(lanes) => actual == bits(&V128Const::I16x8(*lanes)),
        V128Pattern::I32x4(lanes) => actual == bits(&V128Const::I32x4(*lanes)),
        V128Pattern::I64x2(lanes) => actual == bits(&V128Const::I64x2(*lanes)),
        V128Pattern::F32x4(lanes) => (bytes.as_chunks().0.iter().zip(lanes))
            .all(|(lane, expected)| f32_matches(u32::from_le_bytes(*lane), expected)),
        V128Pattern::F64x2(lanes) => (bytes.as_chunks().0.iter().zip(lanes))
            .all(|(lane, expected)| f64_matches(u64::from_le_bytes(*lane), expected)),
    }
}
