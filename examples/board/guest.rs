//! An ordinary Rust program, for wasm32-wasip1. It prints statistics of the words on its standard
//! input. Given only `stray` or `recurse`, it does that instead.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::io;

fn recurse(depth: u64) -> u64 {
    if black_box(false) { depth } else { black_box(recurse(depth + 1)) }
}

fn main() -> io::Result<()> {
    let text = io::read_to_string(io::stdin())?;
    match text.trim() {
        // SAFETY: none. The access is outside the memory, and so traps.
        "stray" => println!("{}", unsafe { (0xffff_fff0 as *const u64).read_volatile() }),
        "recurse" => println!("{}", recurse(0)),
        _ => {}
    }

    let mut counts = BTreeMap::<String, u32>::new();
    for word in text.split(|it: char| !it.is_alphabetic()).filter(|it| !it.is_empty()) {
        *counts.entry(word.to_lowercase()).or_default() += 1;
    }
    let total = f64::from(counts.values().sum::<u32>());
    let shares = || counts.values().map(|count| f64::from(*count) / total);
    println!("{total} words, of which {} differ", counts.len());
    println!("entropy: {} bits", -shares().map(|it| it * it.log2()).sum::<f64>());
    println!("norm: {}", shares().map(|it| it * it).sum::<f64>().sqrt());

    let mut by_count = Vec::from_iter(counts.iter().map(|(word, count)| (count, word)));
    by_count.sort();
    for (count, word) in by_count.iter().rev().take(3) {
        println!("{count:>6} {word}");
    }
    Ok(())
}
