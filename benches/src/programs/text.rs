//! Text that compresses about as well as prose does.

const LETTERS: &[u8] = b"eeeeetttaaaooiinnsshhrrdlcumwfgypbvk";
const VOCABULARY_BITS: usize = 13;

/// Returns `len` bytes of sentences, which are the same each time.
pub(super) fn generate(len: usize) -> String {
    let mut state = 1;
    let mut below = |limit: usize| {
        state = state * 48_271 % 2_147_483_647;
        state % limit
    };
    let words: Vec<String> = (0..1 << VOCABULARY_BITS)
        .map(|_| (0..2 + below(8)).map(|_| char::from(LETTERS[below(LETTERS.len())])).collect())
        .collect();

    let mut text = String::new();
    while text.len() < len {
        // A word's frequency falls with its rank, roughly by Zipf's law.
        let commonest = 2 << below(VOCABULARY_BITS);
        text += &words[below(commonest)];
        text += if below(12) == 0 { ".\n" } else { " " };
    }
    text.truncate(len);
    text
}
